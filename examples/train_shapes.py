"""Trains shapes.tflite, the int8 classifier that `make demo` runs, on pictures that it draws.

Needs tensorflow-cpu and pillow, and takes a few minutes. Also writes the sample, star.png.
"""

import io
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path

import flatbuffers
import keras
import numpy as np
import tensorflow as tf
from keras import layers
from numpy.typing import NDArray
from PIL import Image, ImageDraw
from tensorflow.lite.python import schema_py_generated as schema
from tensorflow.lite.tools import flatbuffer_utils

HERE = Path(__file__).parent
SIDE = 48
MEAN = STD = 127.5

# Each outline is its corners' distances from the centre, at even angles.
OUTLINES = {
    "circle": [1.0] * 48,
    "triangle": [1.0] * 3,
    "square": [1.0] * 4,
    "star": [1.0, 0.4] * 5,
    "cross": [1.0, 1.0, 0.38] * 4,
}


def draw(rng: np.random.Generator, name: str, side: int) -> Image.Image:
    """The shape at a random place, size and angle, in a colour that stands out."""
    paper, ink = rng.integers(0, 256, (2, 3))
    while np.abs(paper - ink).max() < 90:
        ink = rng.integers(0, 256, 3)
    radii = np.array(OUTLINES[name]) * rng.uniform(0.25, 0.47)
    angles = 2 * np.pi * (np.arange(len(radii)) / len(radii) + rng.random())
    centre = rng.uniform(radii.max(), 1 - radii.max(), 2)
    corners = centre + radii[:, None] * np.stack([np.cos(angles), np.sin(angles)], 1) * rng.uniform(
        0.8, 1, 2
    )
    large = Image.new("RGB", (3 * side, 3 * side), tuple(paper))
    ImageDraw.Draw(large).polygon((3 * side * corners).ravel().tolist(), tuple(ink))
    return large.reduce(3)


def dataset(rng: np.random.Generator, count: int) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    classes = rng.integers(0, len(OUTLINES), count)
    pixels = np.stack([np.asarray(draw(rng, list(OUTLINES)[c], SIDE)) for c in classes])
    noisy = pixels + rng.normal(0, 1, pixels.shape) * rng.uniform(0, 12, (count, 1, 1, 1))
    return ((noisy.clip(0, 255) - MEAN) / STD).astype(np.float32), classes


def classifier() -> keras.Model:
    stack = [keras.Input((SIDE, SIDE, 3))]
    for channels, stride in (16, 2), (24, 2), (32, 2), (32, 1):
        stack += [
            layers.Conv2D(channels, 3, stride, "same", use_bias=False),
            layers.BatchNormalization(momentum=0.9),
            layers.ReLU(),
        ]
    stack += [layers.GlobalAveragePooling2D(), layers.Dense(len(OUTLINES), "softmax")]
    return keras.Sequential(stack)


def to_int8(model: keras.Model, samples: NDArray[np.float32]) -> bytes:
    picture = keras.Input((SIDE, SIDE, 3), batch_size=1, name="picture")
    converter = tf.lite.TFLiteConverter.from_keras_model(keras.Model(picture, model(picture)))
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: ([sample[None]] for sample in samples)
    converter.inference_input_type = converter.inference_output_type = tf.int8
    return bytes(converter.convert())


def metadata() -> bytes:
    """The pixel scaling and the labels' file name, by the slots of TFLite's metadata schema."""
    builder = flatbuffers.Builder()
    normalization_options, tensor_axis_labels = 1, 2

    def vector(prepend: Callable[[float], None], items: Sequence[float]) -> int:
        builder.StartVector(4, len(items), 4)
        for item in reversed(items):
            prepend(item)
        return int(builder.EndVector())

    def table(offsets: dict[int, int], enums: dict[int, int] | None = None) -> int:
        builder.StartObject(8)
        for slot, offset in offsets.items():
            builder.PrependUOffsetTRelativeSlot(slot, offset, 0)
        for slot, value in (enums or {}).items():
            builder.PrependUint8Slot(slot, value, 0)
        return int(builder.EndObject())

    def list_of(item: int) -> int:
        return vector(builder.PrependUOffsetTRelative, [item])

    mean, std = (vector(builder.PrependFloat32, [value]) for value in (MEAN, STD))
    scaling = table({1: table({0: mean, 1: std})}, {0: normalization_options})
    labels = table({0: builder.CreateString("labels.txt")}, {2: tensor_axis_labels})
    picture = table({0: builder.CreateString("picture"), 4: list_of(scaling)})
    scores = table({0: builder.CreateString("scores"), 6: list_of(labels)})
    graph = table({2: list_of(picture), 3: list_of(scores)})
    builder.Finish(table({0: builder.CreateString("shapes"), 3: list_of(graph)}), b"M001")
    return bytes(builder.Output())


def with_metadata(flatbuffer: bytes) -> bytes:
    model = flatbuffer_utils.convert_bytearray_to_object(flatbuffer)
    (signature,) = model.signatureDefs
    signature.inputs[0].name, signature.outputs[0].name = "picture", "scores"
    model.metadata.append(schema.MetadataT("TFLITE_METADATA", len(model.buffers)))
    model.buffers.append(schema.BufferT(np.frombuffer(metadata(), np.uint8)))
    file = io.BytesIO(flatbuffer_utils.convert_object_to_bytearray(model))
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr(zipfile.ZipInfo("labels.txt"), "\n".join(OUTLINES) + "\n")
    return file.getvalue()


def main() -> None:
    keras.utils.set_random_seed(0)
    rng = np.random.default_rng(0)
    pictures, classes = dataset(rng, 12000)
    epochs, batch = 20, 32
    model = classifier()
    rate = keras.optimizers.schedules.CosineDecay(4e-3, epochs * len(classes) // batch)
    model.compile(keras.optimizers.Adam(rate), "sparse_categorical_crossentropy", metrics=["acc"])
    model.fit(pictures, classes, batch, epochs, verbose=2, validation_data=dataset(rng, 500))
    (HERE / "shapes.tflite").write_bytes(with_metadata(to_int8(model, pictures[:200])))
    draw(np.random.default_rng(1), "star", 160).save(HERE / "star.png", optimize=True)


if __name__ == "__main__":
    main()
