"""The TFLite networks of unseen_models.py."""

from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers, ops
from tensorflow.compiler.tf2xla.python import xla

from .convert import converter_of, to_tflite
from .inputs import random_array
from .unseen_models import VOCABULARY


def reals(batch: int, *shape: int, name: str = "input") -> Any:
    return keras.Input(shape, batch, name=name)


def tokens(batch: int, length: int) -> Any:
    return keras.Input((length,), batch, "int32", name="tokens")


def conv(x: Any, channels: int, size: Any, strides: int = 1, **options: Any) -> Any:
    options = {"activation": "relu", "kernel_initializer": "he_normal"} | options
    return layers.Conv2D(channels, size, strides, "same", **options)(x)


def embed(words: Any, width: int) -> Any:
    return layers.Embedding(VOCABULARY, width, keras.initializers.RandomNormal(0, 1))(words)


def segmenter(batch: int) -> keras.Model:
    image = reals(batch, 172, 228, 3)
    skip = conv(conv(image, 19, 3, 2), 27, 3)
    x = conv(conv(skip, 45, 3, 2), 45, 3, dilation_rate=2)
    x = layers.concatenate([conv(x, 23, 3, dilation_rate=rate) for rate in (1, 3, 6, 9)])
    x = layers.Conv2DTranspose(27, 4, 2, "same", activation="relu")(conv(x, 51, 1))
    x = conv(layers.concatenate([x, skip]), 21, 3)
    return keras.Model(image, layers.Conv2DTranspose(11, 3, 2, "same", activation="softmax")(x))


def upscaler(batch: int) -> keras.Model:
    """Gives 1920 by 1080 pixels."""
    image = reals(batch, 360, 640, 3)
    x = layers.PReLU(keras.initializers.Constant(0.2), shared_axes=[1, 2])(
        conv(image, 14, 5, activation=None)
    )
    x = conv(conv(x, 10, 3), 27, 3, activation=None)
    x = layers.Lambda(lambda t: tf.nn.depth_to_space(t, 3))(x)
    return keras.Model(image, x + layers.UpSampling2D(3, interpolation="bilinear")(image))


def branches(batch: int) -> keras.Model:
    """Dense blocks, each followed by an Inception block."""
    image = reals(batch, 67, 67, 3)
    x = conv(image, 22, 3, 2)
    for _ in range(3):
        for _ in range(3):
            normal = layers.BatchNormalization(beta_initializer="random_normal")(x)
            x = layers.concatenate([x, conv(conv(ops.relu(normal), 35, 1), 13, 3)])
        pooled = conv(layers.AveragePooling2D(3, 1, "same")(x), 9, 1)
        crossed = conv(conv(conv(x, 15, 1), 15, (1, 7)), 17, (7, 1))
        x = layers.MaxPool2D(3, 2)(layers.concatenate([conv(x, 19, 1), crossed, pooled]))
    return keras.Model(image, layers.Dense(37)(layers.GlobalAveragePooling2D()(x)))


def large_kernels(batch: int) -> keras.Model:
    x = image = reals(batch, 156, 156, 3)
    for width, stride, size in (42, 4, 13), (90, 2, 9), (174, 2, 7):
        x = conv(x, width, stride, stride, activation=None)
        y = layers.LayerNormalization()(layers.DepthwiseConv2D(size, padding="same")(x))
        x = x + layers.Dense(width)(layers.Dense(3 * width, "gelu")(y))
        x = x + conv(x, width, 5, groups=6)
    return keras.Model(image, layers.Dense(101)(layers.GlobalAveragePooling2D()(x)))


def wavenet(batch: int) -> keras.Model:
    sound = reals(batch, 7999, 1)
    x = layers.Conv1D(29, 9, 4, "same")(sound)
    for rate in 1, 2, 4, 8, 16, 32:
        a, b = ops.split(layers.Conv1D(58, 3, padding="causal", dilation_rate=rate)(x), 2, -1)
        x = x + layers.Conv1D(29, 1)(ops.tanh(a) * ops.sigmoid(b))
    return keras.Model(sound, layers.Conv1DTranspose(1, 8, 4, "same")(x))


def tagger(batch: int) -> keras.Model:
    words = tokens(batch, 53)
    x = layers.Bidirectional(layers.LSTM(101, return_sequences=True))(embed(words, 75))
    return keras.Model(words, layers.Dense(17, "softmax")(layers.GRU(67, return_sequences=True)(x)))


def ranker(batch: int) -> keras.Model:
    """Attends from the last item to a user's history, and crosses the features."""
    items, context = tokens(batch, 51), reals(batch, 13, name="context")
    x = embed(items, 37)
    history, item = x[:, :-1], x[:, -1:]
    interest = ops.sum(ops.softmax(ops.sum(history * item, -1, True) / 6, 1) * history, 1)
    x = first = layers.concatenate([interest, ops.mean(history, 1), item[:, 0], context])
    for _ in range(2):
        x = x + first * layers.Dense(first.shape[-1])(x)
    x = layers.Dense(83, "relu")(layers.Dense(201, "relu")(x))
    return keras.Model([items, context], layers.Dense(3)(x))


def encoder(length: int) -> keras.Model:
    words = tokens(1, length)
    x = embed(words, 156)
    for _ in range(3):
        x = layers.LayerNormalization()(x + layers.MultiHeadAttention(6, 26)(x, x))
        x = layers.LayerNormalization()(x + layers.Dense(156)(layers.Dense(601, "gelu")(x)))
    return keras.Model(words, x)


def decoder(length: int) -> keras.Model:
    """One token, written at a given position into caches of a fixed length."""

    def normalise(x: Any) -> Any:
        return x * ops.rsqrt(ops.mean(ops.square(x), -1, True) + 1e-6)

    def update(parts: list[Any]) -> Any:
        cache, entry, at = parts
        return xla.dynamic_update_slice(cache, entry, tf.stack([0, 0, at[0], 0]))

    word, position = tokens(1, 1), keras.Input((), 1, "int32", name="position")
    mask = ops.where(position + length - 10 >= np.arange(length, dtype="int32"), 0.0, -1e9)
    x, given, updated = embed(word, 360), [], []
    for block in range(3):
        y = normalise(x)
        for kind in "keys", "values":
            given.append(reals(1, 3, length, 40, name=f"{kind}{block}"))
            entry = ops.reshape(layers.Dense(120)(y), (1, 3, 1, 40))
            updated.append(layers.Lambda(update, (3, length, 40))([given[-1], entry, position]))
        query = ops.reshape(layers.Dense(360)(y), (1, 3, 3, 40))
        scores = ops.matmul(query, ops.swapaxes(updated[-2], 2, 3)) * 40**-0.5 + mask
        attended = ops.matmul(ops.softmax(scores), updated[-1])
        x = x + layers.Dense(360)(ops.reshape(attended, (1, 1, 360)))
        y = normalise(x)
        x = x + layers.Dense(360)(layers.Dense(950, "silu")(y) * layers.Dense(950)(y))
    logits = layers.Dense(VOCABULARY)(normalise(x))
    return keras.Model([word, position, *given], [logits, *updated])


def mixer(batch: int) -> keras.Model:
    image = reals(batch, 182, 154, 3)
    x = layers.Reshape((143, 118))(conv(image, 118, 14, 14, activation=None))
    for _ in range(4):
        y = ops.swapaxes(layers.LayerNormalization()(x), 1, 2)
        x = x + ops.swapaxes(layers.Dense(143)(layers.Dense(91, "gelu")(y)), 1, 2)
        x = x + layers.Dense(118)(layers.Dense(355, "gelu")(layers.LayerNormalization()(x)))
    return keras.Model(image, layers.Dense(73)(ops.mean(x, 1)))


def write(name: str, size: int, paths: dict[str, Path]) -> None:
    """Takes a path for each form."""
    keras.utils.set_random_seed(0)
    model, rng = globals()[name](size), np.random.default_rng(0)
    ports = [tf.TensorSpec(port.shape, port.dtype, port.name) for port in model.inputs]
    bounds = {"tokens": (1, VOCABULARY - 1)}
    sample = [random_array(rng, x.shape, x.dtype, bounds.get(x.name)) for x in model.inputs]
    for form, path in paths.items():
        path.write_bytes(to_tflite(converter_of(model, ports), form, [sample]))
