"""What `ulna run` makes of boxes, masks and key points. The models give prepared outputs."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from support import SHAPES, STAR
from test_cli import identity, onnx_model, refusal, saved, ulna

pytestmark = pytest.mark.usefixtures("scratch_folder")

CELLS = 8 * 8 + 4 * 4 + 2 * 2
NAMES = {"names": """{0: 'cat', 1: "it's a \\"dog\\""}"""}


def giving(*outputs, metadata=None):
    """The arguments that run a 64x64 model with these outputs on a black 256x128 picture."""
    arrays = {f"c{i}": np.float32(a) if a.dtype.kind == "f" else a for i, a in enumerate(outputs)}
    ports = ", ".join(
        f"{'float' if a.dtype.kind == 'f' else a.dtype}{list(a.shape)} y{i}"
        for i, a in enumerate(outputs)
    )
    layers = " ".join(f"y{i} = Identity(c{i})" for i in range(len(outputs)))
    path = onnx_model(f"g (float[1, 3, 64, 64] x) => ({ports}) {{ {layers} }}", metadata, **arrays)
    return "run", path, saved("p.png", Image.new("RGB", (256, 128)))


def result(*arguments):
    return json.loads(ulna(*arguments, "--json").stdout)


def corners(found):
    return [found["box"][side] for side in ("left", "top", "right", "bottom")]


def coordinates(found):
    return np.array([(point["x"], point["y"]) for point in found["points"]])


def table(count, *rows):
    return np.float32([*rows, *[np.zeros(len(rows[0]))] * (count - len(rows))])[None]


def anchor_free(*rows):
    return table(CELLS, *rows).transpose(0, 2, 1)


ROWS = [32, 32, 16, 8, 0.1, 0.9], [33, 32, 16, 8, 0, 0.8], [33, 32, 16, 8, 0.5, 0]


@pytest.mark.parametrize(
    "output",
    [
        anchor_free(*ROWS),
        anchor_free(*np.divide(ROWS, [64, 64, 64, 64, 1, 1])),
        table(3 * CELLS, *np.insert(np.multiply(ROWS, [1, 1, 1, 1, 2, 2]), 4, 0.5, 1)),
        table(300, [24, 28, 40, 36, 0.9, 1], [25, 28, 41, 36, 0.5, 0]),
    ],
    ids=["v8", "fractions", "v5", "end to end"],
)
def test_yolo_boxes_are_in_the_pictures_pixels(output):
    arguments = giving(output, metadata=NAMES)
    dog, cat = result(*arguments)["objects"]
    assert (dog["label"], cat["label"]) == ('it\'s a "dog"', "cat")
    assert [dog["score"], *corners(dog)] == pytest.approx([0.9, 96, 48, 160, 80])
    done = ulna(*arguments, "--threshold", 0.6)
    assert done.stdout.splitlines()[-1].split()[:6] == [
        "0.9000",
        "1",
        "48.0",
        "96.0",
        "80.0",
        "160.0",
    ]
    assert "letterboxed" in done.stderr and "--std 255" in done.stderr and "--kind" in done.stderr
    assert corners(result(*arguments, "--fit", "stretch")["objects"][0]) == [96, 56, 160, 72]
    assert "min 0" in ulna(*arguments, "--kind", "values").stdout


def test_yolo_points_angles_and_masks():
    box = [32, 32, 16, 8, 0.9]
    [pose] = result(*giving(anchor_free(box + [8, 20, 0.5] * 17)))["objects"]
    assert pose["points"] == [{"x": 32, "y": 16, "score": 0.5}] * 17
    turned = result(
        *giving(anchor_free([*box, np.pi / 2]), metadata={"author": "Ultralytics", "task": "obb"})
    )
    assert (
        corners(turned["objects"][0]) == pytest.approx([112, 32, 144, 96]) and not turned["guessed"]
    )
    masks = np.zeros((1, 32, 16, 16))
    masks[0, 5, :, :8] = 1
    found = result(*giving(anchor_free([*box, *np.eye(32)[5]]), masks))
    assert found["shares"] == [{"class": 0, "label": None, "share": 32 * 32 / (256 * 128)}]
    # The model's last columns cannot be both mask weights and key points.
    row = [*box, *np.zeros(20), *np.eye(32)[5]]
    both = result(*giving(anchor_free(row), masks, metadata={"kpt_shape": "[17, 3]"}))
    assert both["shares"] == found["shares"] and not both["objects"][0].get("points")


def test_boxes_with_a_score_for_each_class():
    boxes = table(5, [0.25, 0.5, 0.5, 1], [0.26, 0.5, 0.5, 1])
    [face] = result(*giving(table(5, [0.1, 0.9], [0.2, 0.8]), boxes))["objects"]
    assert corners(face) == [64, 64, 128, 128] and face["class"] == 1


def test_tensorflows_detections_are_mapped_and_drawn():
    outputs = table(2, [0.25, 0.5, 0.75, 1]), np.zeros((1, 2)), np.array([[0.9, 0]]), np.ones(1)
    arguments = giving(*outputs)
    [found] = result(*arguments, "--draw", "out.png")["objects"]
    assert corners(found) == [128, 32, 256, 96]
    drawn = np.asarray(Image.open("out.png")).any(-1)
    assert (
        drawn[95:97, 130:250].any(0).all()
        and not drawn[40:90, 132:250].any()
        and not drawn[:, :120].any()
    )
    assert "the picture itself" in refusal(*arguments, "--draw", "p.png", status=2)


CLASSES = np.repeat([0, 0, 0, 4], 8 * 32).reshape(32, 32)
ONE_HOT = np.eye(5)[CLASSES][None]


@pytest.mark.parametrize(
    ("output", "number"),
    [(ONE_HOT, 4), (ONE_HOT.transpose(0, 3, 1, 2), 4), (CLASSES[None], 4), (ONE_HOT[..., 4:], 1)],
)
def test_a_segmentation_map_gives_shares(output, number):
    shares = result(*giving(output), "--draw", "out.png")["shares"]
    assert [(each["class"], each["share"]) for each in shares] == [(0, 0.75), (number, 0.25)]
    drawn = np.asarray(Image.open("out.png")).any(-1)
    assert drawn[96:].all() and not drawn[:96].any()
    assert "25.00%" in ulna(*giving(output)).stdout


def test_key_points():
    heat = np.zeros((1, 17, 16, 16))
    heat[0, :, 3, 7] = 1
    for outputs, more in [
        ([np.tile([14 / 64, 30 / 64, 0.9], (1, 1, 17, 1))], []),
        ([np.tile([30.0, 14, 0], (1, 21)), np.ones((1, 1))], []),
        ([heat], []),
        ([np.tile([30.0, 14], (1, 5, 1))], ["--kind", "points"]),
    ]:
        [found] = result(*giving(*outputs), *more, "--draw", "out.png")["objects"]
        assert (coordinates(found) == [120, 28]).all()
        assert Image.open("out.png").getpixel((120, 28)) == (255, 255, 255)


def test_outputs_of_no_known_form():
    for output in np.ones((1, 3, 64, 64)), np.full((1, 1, 64, 64), 7.0), np.ones((1, 512, 2, 2)):
        assert result(*giving(output))["kind"] == "values"
    assert "--kind yolo" in refusal(*giving(np.ones(3)), "--kind", "yolo")
    assert "finds no classes" in refusal(*giving(np.ones(1)), "--draw", "out.png")
    assert "needs a picture" in refusal(
        "run", identity([1]), saved("x.npy", [1]), "--draw", "o", status=2
    )


@pytest.mark.parametrize(
    "text", ['["a", "b"]', '{"1": "b", "0": "a"}', "['a', 'b']", "a, b", "a\nb"]
)
def test_labels_come_from_onnx_metadata(text):
    [output] = result(*giving(np.array([[1.0, 2]]), metadata={"labels": text}))["outputs"]
    assert [each["label"] for each in output["classes"][0]] == ["b", "a"]


def test_json_has_exact_integers_and_no_nan():
    for values, dtype, expected in ([2**62 + 1], "int64", 2**62 + 1), ([np.nan], "float32", None):
        assert result("run", identity([1], dtype), saved("x.npy", values))["outputs"][0][
            "values"
        ] == [expected]


def test_a_folder_gives_a_line_and_a_drawing_for_each_file():
    os.mkdir("in")
    for name in "ab":
        saved(f"in/{name}", STAR.read_bytes())
    lines = ulna("run", SHAPES, "in", "--json", "--draw", "drawn").stdout.splitlines()
    assert [json.loads(line)["file"] for line in lines] == ["in/a", "in/b"]
    assert Path("drawn/a.png").read_bytes() == Path("drawn/b.png").read_bytes()


def test_the_selfie_model_gets_its_scaling(models):
    arguments = "run", models / "selfie_seg_f16.tflite", models / "photo_cat.png"
    assert result(*arguments) == result(*arguments, "--std", 255)
