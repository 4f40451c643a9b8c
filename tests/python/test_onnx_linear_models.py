"""The operators of ai.onnx.ml, against ONNX Runtime."""

import numpy as np
import pytest

import ulna
from onnx_writer import check, floats, load, single

SAMPLES = [floats(6, 5), floats(5), (floats(6, 5) * 9).astype("int64"), floats(6, 5).astype(float)]
each_sample = pytest.mark.parametrize("x", SAMPLES)
each_transform = pytest.mark.parametrize("transform", ["NONE", "LOGISTIC", "SOFTMAX"])


def weights(rows):
    return {"coefficients": floats(rows * 5).tolist(), "intercepts": floats(rows).tolist()}


@each_sample
@pytest.mark.parametrize("count", [1, 5])
def test_scaler(x, count):
    offset, scale = floats(2, count).tolist()
    check(*single("ai.onnx.ml.Scaler", [x], offset=offset, scale=scale))


@pytest.mark.parametrize("x", [*SAMPLES, np.float32([[0, 0], [-1, -2], [-3, 0]])])
@pytest.mark.parametrize("norm", ["MAX", "L1", "L2"])
def test_normalizer(x, norm):
    check(*single("ai.onnx.ml.Normalizer", [x], norm=norm))


@each_transform
@pytest.mark.parametrize("x", SAMPLES[:2])
def test_linear_regressor(x, transform):
    operator = "ai.onnx.ml.LinearRegressor"
    check(*single(operator, [x], targets=3, post_transform=transform, **weights(3)))
    check(*single(operator, [x], **weights(1)))


@each_sample
@each_transform
@pytest.mark.parametrize("labels", [[0, 1], [7, 3, 9]])
def test_linear_classifier(x, transform, labels):
    attributes = {"classlabels_ints": labels, "post_transform": transform, **weights(len(labels))}
    check(*single("ai.onnx.ml.LinearClassifier", [x], outputs=2, **attributes))


@each_sample
@pytest.mark.parametrize("picks", [[4, 0, 4], [[1], [2]], 3])
def test_array_feature_extractor(x, picks):
    check(*single("ai.onnx.ml.ArrayFeatureExtractor", [x, np.int64(picks)], variable=2))


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"classlabels_strings": ["a", "b"], **weights(2)}, "strings"),
        ({"classlabels_ints": [0, 1], **weights(1)}, "a row of coefficients for each"),
        ({"classlabels_ints": [0, 1], "post_transform": "PROBIT", **weights(2)}, "PROBIT"),
    ],
)
def test_other_classifiers_are_refused(attributes, message):
    with pytest.raises(ulna.UnsupportedError, match=message):
        load(single("ai.onnx.ml.LinearClassifier", SAMPLES[:1], outputs=2, **attributes)[0])
