"""Pointwise convolutions go where the picture is smallest, and the results stay."""

import numpy as np
import pytest

from test_optimizer import INT8, conv, integer_conv, names, optimized, relu, weights

HALVING = {"strides": (2, 2)}


def pointwise(net, x, outputs=4, **options):
    return net.conv(x, weights(outputs, 1, 1, x.shape[-1]), weights(outputs), **options)


def strides(layers):
    return [layer.parameters["strides"][0] for layer in layers if layer.type in ("Conv", "Pool")]


@pytest.mark.parametrize("shape", [(1, 6, 6, 4), (2, 7, 1, 4), (None, None, None, 4)])
@pytest.mark.parametrize(
    "window",
    [
        {"padding": "same"},
        {"padding": "same", "dilations": (2, 3)},
        {"pad_before": (2, 0), "pad_after": (0, 2)},
    ],
)
def test_a_block_skips_the_pixels_that_the_next_stage_skips(shape, window):
    def define(net, x):
        block = relu(net, net.add(x, pointwise(net, net.tanh(conv(net, x, **window)))))
        return [pointwise(net, block, 5, **HALVING), pointwise(net, block, 3, **HALVING)]

    assert strides(optimized(define, shape)) == [2, 2, 1, 1, 1]


@pytest.mark.parametrize("padding", ["same", "same_lower"])
def test_an_even_window_keeps_its_padding(padding):
    def define(net, x):
        return pointwise(net, net.conv(x, weights(4, 2, 4, 4), padding=padding), **HALVING)

    assert strides(optimized(define, (1, 6, 7, 4))) == [2, 1]


def test_halving_earlier_keeps_an_integer_models_bits():
    def define(net, x):
        total = net.add(
            integer_conv(net, x, padding="same"), x, dtype="int8", quantization=(0.5, 1)
        )
        return net.pool(total, op="max", size=(1, 1), **HALVING)

    assert strides(optimized(define, ((1, 5, 6, 4), *INT8), tolerance=0))[:2] == [2, 2]


@pytest.mark.parametrize("other", ["output", "window", "padded"])
def test_pixels_that_anything_reads_are_all_made(other):
    def define(net, x):
        y = conv(net, x)
        reader = {
            "output": lambda: y,
            "window": lambda: conv(net, y, **HALVING),
            "padded": lambda: pointwise(net, y, 3, pad_before=(1, 1), **HALVING),
        }
        return [pointwise(net, y, **HALVING), reader[other]()]

    assert strides(optimized(define, (1, 8, 8, 4)))[:2] == [1, 2]


@pytest.mark.parametrize(
    ("product", "pool", "expected"),
    [
        ({}, {"op": "average", "min": 0}, "Pool Conv"),
        ({"min": 0}, {"op": "average"}, "Conv Pool"),
        ({}, {"op": "max"}, "Conv Pool"),
        ({}, {"op": "average", "pad_before": (1, 1), "count_padding": True}, "Conv Pool"),
    ],
)
def test_an_average_goes_before_a_pointwise_product(product, pool, expected):
    def define(net, x):
        return net.pool(pointwise(net, x, 3, **product), size=(2, 2), **HALVING, **pool)

    assert names(define, (1, 6, 7, 4)) == expected


@pytest.mark.parametrize("filter", ["nearest", "linear", "cubic"])
def test_a_pointwise_product_goes_before_a_resize(filter):
    def define(net, x):
        return pointwise(net, net.resize(x, [7, 9], filter=filter), min=-1, max=1)

    assert names(define, (2, 3, 4, 32)) == "Conv Resize clamp"


def test_each_enlarged_part_of_a_join_is_multiplied_first():
    def define(net, a, b, c, d):
        parts = [a, net.resize(b, [6, 6]), c, net.resize(d, None, np.float32([3, 3]), [1, 2])]
        return pointwise(net, net.concat(*parts, axis=3))

    shapes = (1, 6, 6, 3), (1, 1, 1, 33), (1, 6, 6, 5), (1, 2, 2, 40)
    assert names(define, *shapes) == "Conv Resize Conv Resize add Concat Conv add"


@pytest.mark.parametrize("sizes", [[2, 2], [1, 8, 8, 40]])
def test_a_resize_that_shrinks_or_changes_channels_stays_first(sizes):
    def define(net, x):
        return pointwise(net, net.resize(x, sizes))

    assert names(define, (1, 4, 4, 32)) == "Resize Conv"
