"""Converts small Keras networks of many kinds, each in the forms that the converter offers.

    python -m bench.more_models FOLDER      (needs TensorFlow)
    ULNA_MODELS=FOLDER pytest tests/python/test_tflite_models.py

The weights are random. These files show what today's converter emits, and are not for timing.
"""

import argparse
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers, ops

from .convert import to_tflite
from .inputs import random_array

TOKENS = 10  # the tests feed integer inputs with 0 to 9


def picture(*shape: int) -> Any:
    return keras.Input(shape, batch_size=1)


def tokens(length: int) -> Any:
    return keras.Input((length,), batch_size=1, dtype="int32")


def unet() -> keras.Model:
    x = image = picture(32, 32, 3)
    skips = []
    for width in (8, 16):
        skips.append(layers.Conv2D(width, 3, padding="same", activation="elu")(x))
        x = layers.MaxPool2D()(skips[-1])
    x = layers.Conv2DTranspose(16, 3, 2, "same", activation="relu")(x)
    x = layers.Conv2D(8, 3, padding="same", dilation_rate=2)(layers.concatenate([x, skips[1]]))
    x = layers.concatenate([layers.UpSampling2D(interpolation="bilinear")(x), skips[0]])
    return keras.Model(image, layers.Conv2D(3, 1, activation="softmax")(x))


def super_resolution() -> keras.Model:
    image = picture(20, 24, 3)
    x = layers.Conv2D(16, 5)(ops.pad(image, [(0, 0), (2, 2), (2, 2), (0, 0)], "reflect"))
    x = layers.PReLU(keras.initializers.RandomUniform(0, 0.5), shared_axes=[1, 2])(x)
    x = layers.LeakyReLU(0.2)(layers.Conv2D(27, 3, padding="same")(x))
    x = layers.Lambda(lambda t: tf.nn.depth_to_space(t, 3))(x)
    return keras.Model(image, ops.clip(x + layers.UpSampling2D(3)(image), -1, 1))


def densenet() -> keras.Model:
    image = picture(32, 32, 3)
    x = layers.Conv2D(16, 7, 2)(layers.ZeroPadding2D(3)(image))
    for _ in range(2):
        for _ in range(3):
            normal = layers.BatchNormalization(beta_initializer="random_normal")(x)
            x = layers.concatenate([x, layers.Conv2D(12, 3, padding="same")(ops.relu(normal))])
        x = layers.AveragePooling2D(2)(layers.Conv2D(24, 1)(x))
    return keras.Model(image, layers.Dense(20)(layers.GlobalMaxPool2D()(x)))


def convnext() -> keras.Model:
    image = picture(32, 32, 3)
    x = layers.GroupNormalization(4)(layers.Conv2D(32, 4, 4)(image))
    for groups in (32, 4):
        y = layers.LayerNormalization()(layers.Conv2D(32, 7, padding="same", groups=groups)(x))
        x = x + layers.Dense(32)(layers.Dense(64, "gelu")(y))
    return keras.Model(image, layers.Dense(20)(layers.GlobalAveragePooling2D()(x)))


def wavenet() -> keras.Model:
    sound = picture(256, 1)
    x = layers.Conv1D(16, 8, 2, "same")(sound)
    for rate in (1, 2, 8):
        a, b = ops.split(layers.Conv1D(32, 3, padding="causal", dilation_rate=rate)(x), 2, -1)
        x = x + layers.SeparableConv1D(16, 3, padding="same")(ops.tanh(a) * ops.sigmoid(b))
    return keras.Model(sound, layers.Conv1DTranspose(1, 8, 4, "same")(layers.MaxPool1D()(x)))


def spectrogram() -> keras.Model:
    sound = picture(1024)
    x = layers.Lambda(lambda t: tf.abs(tf.signal.stft(t, 100, 50, 128)))(sound)
    x = layers.Conv1D(24, 3, activation="softplus")(ops.log(x + 1))
    return keras.Model(sound, layers.Dense(12, "log_softmax")(ops.std(x, 1)))


def video() -> keras.Model:
    clip = picture(6, 16, 16, 3)
    x = layers.Conv3D(8, 3, (1, 2, 2), "same", activation="swish")(clip)
    x = layers.Conv3DTranspose(8, 2, 2)(layers.Conv3D(16, (3, 1, 1), 2)(x))
    x = layers.TimeDistributed(layers.Conv2D(8, 3))(x)
    return keras.Model(clip, layers.Dense(10)(ops.mean(x, (1, 2, 3))))


def bidirectional_lstm() -> keras.Model:
    words = tokens(12)
    x = layers.Embedding(TOKENS, 32, mask_zero=True)(words)
    x = layers.Bidirectional(layers.LSTM(32, return_sequences=True))(x)
    return keras.Model(words, layers.Dense(8)(layers.GRU(16)(x)))


def recommender() -> keras.Model:
    history, items = tokens(8), tokens(20)
    table = layers.Embedding(200, 32)
    user = layers.UnitNormalization()(layers.Dense(32, "selu")(ops.mean(table(history), 1)))
    scores = ops.einsum("bd,bnd->bn", user, table(items * 7 % 200))
    return keras.Model([history, items], [ops.top_k(scores, 5)[0], ops.cumsum(scores, 1)])


def text_encoder() -> keras.Model:
    words = tokens(16)
    x = layers.Embedding(TOKENS, 48, "random_normal")(words) * 20
    mask = ops.expand_dims(ops.not_equal(words, 0), 1)
    for _ in range(2):
        attended = layers.MultiHeadAttention(4, 12)(x, x, attention_mask=mask)
        x = layers.LayerNormalization()(x + attended)
        x = layers.LayerNormalization()(x + layers.Dense(48)(layers.Dense(96, "gelu")(x)))
    return keras.Model(words, layers.Dense(16, "tanh")(x[:, 0]))


def decoder() -> keras.Model:
    def normalise(x: Any) -> Any:
        return x * ops.rsqrt(ops.mean(ops.square(x), -1, True) + 1e-6)

    words, cache = tokens(4), picture(12, 64)
    x = normalise(layers.Embedding(TOKENS, 64)(words))
    angles = np.outer(np.arange(4), 0.8 ** np.arange(64)).astype("float32")[None]
    turned = x * np.cos(angles) + ops.concatenate([-x[..., 32:], x[..., :32]], -1) * np.sin(angles)
    memory = ops.concatenate([cache, turned], 1)
    x = x + layers.GroupQueryAttention(16, 4, 2)(turned, memory, use_causal_mask=True)
    gated = layers.Dense(96, "silu")(normalise(x)) * layers.Dense(96)(x)
    return keras.Model([words, cache], [layers.Dense(40)(gated), memory[:, 4:]])


NETWORKS: list[Callable[[], keras.Model]] = [
    unet,
    super_resolution,
    densenet,
    convnext,
    wavenet,
    spectrogram,
    video,
    bidirectional_lstm,
    recommender,
    text_encoder,
    decoder,
]
FORMS = ["f32", "f16", "dyn", "i8", "16x8"]
# The converter's calibration fails on loops and, for 16x8, on integer inputs.
LACKING = {"bidirectional_lstm": ["i8", "16x8"]} | {
    name: ["16x8"] for name in ("recommender", "text_encoder", "decoder")
}


def write(name: str, model: keras.Model, folder: Path) -> None:
    """Goes through a SavedModel, so that the files have signatures."""
    rng, inputs = np.random.default_rng(0), model.inputs
    samples = [{x.name: random_array(rng, x.shape, x.dtype) for x in inputs} for _ in range(8)]
    ports = [tf.TensorSpec(x.shape, x.dtype, x.name) for x in inputs]
    with tempfile.TemporaryDirectory() as saved:
        model.export(saved, verbose=False, input_signature=ports if len(ports) == 1 else [ports])
        for form in (form for form in FORMS if form not in LACKING.get(name, [])):
            converter = tf.lite.TFLiteConverter.from_saved_model(saved, ["serving_default"])
            content = to_tflite(converter, form, samples, int8_ports=False)
            (folder / f"{name}_{form}.tflite").write_bytes(content)


def main() -> None:
    makers = {make.__name__: make for make in NETWORKS}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--networks", nargs="+", choices=makers, default=list(makers))
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for name in arguments.networks:
        keras.utils.set_random_seed(0)
        write(name, makers[name](), arguments.folder)


if __name__ == "__main__":
    main()
