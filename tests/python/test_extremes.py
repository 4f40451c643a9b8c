"""Values near the ends of their types, on both backends."""

import numpy as np
import pytest

import ulna
from support import evaluate, random_array, relative_rms


@pytest.mark.parametrize("size", [1e-30, 1e30])
@pytest.mark.parametrize("op", ["standard", "rms", "l2"])
@pytest.mark.parametrize("axis", [1, 2])
def test_a_norm_does_not_depend_on_the_size_of_its_input(rng, op, axis, size):
    def define(net, x):
        return net.normalize(x, op=op, first_axis=axis, last_axis=axis, epsilon=0)

    x = random_array(rng, (2, 70, 19))
    sizes = np.float32([1, size]).reshape(2, 1, 1)
    assert relative_rms(evaluate(define, x * sizes), evaluate(define, x)) < 1e-5


@pytest.mark.parametrize("size", [1e8, 1e14, 1e30])
@pytest.mark.parametrize("beta", [0.5, 0.75, 0.9])
def test_response_norm_of_large_values(rng, beta, size):
    x = random_array(rng, (1, 2, 3, 21), bounds=(-size, size))
    wide = x.astype(float)
    sums = sum(np.pad(wide**2, [(0, 0)] * 3 + [(2, 2)])[..., i : i + 21] for i in range(5))
    actual = evaluate(lambda net, x: net.local_response_norm(x, beta=beta), x)
    assert relative_rms(actual, wide / (1 + sums) ** beta) < 1e-5


@pytest.mark.parametrize("scale", [1.0, 2.0**50])
def test_a_huge_bias_neither_wraps_nor_is_cut(scale):
    bias = np.int64([2**63 - 1, -(2**63), 2**55, -(2**50)])

    def define(net, x):
        weights = net.constant(np.int8([[1, -1, 1, 1]]), quantization=(1.0,))
        return net.mat_mul(x, weights, net.constant(bias), dtype="int16", quantization=(scale,))

    expected = np.clip(np.rint(bias / scale), -32768, 32767)
    np.testing.assert_array_equal(evaluate(define, (np.int16([[7]]), (1.0,)))[0], expected)


@pytest.mark.parametrize("scale", [0.2, 1e-8])
def test_requantising_to_int32_saturates(scale):
    x = np.arange(-32768, 32768, 257, dtype="int16")
    net = ulna.Network()
    net.outputs = [
        net.convert(net.input(x.shape, x.dtype, (0.1,)), dtype="int32", quantization=(scale, -9))
    ]
    steps = np.rint(x * np.float32(0.1) / np.float32(scale)).astype(float) - 9
    for backend in "CpuRef", "CpuAcc":
        np.testing.assert_array_equal(
            net.build(backends=backend).run(x)[0], np.clip(steps, -(2**31), 2**31 - 1)
        )
