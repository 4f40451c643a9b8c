"""Untidy and old graphs, as tools write them."""

import numpy as np
import pytest

from onnx_writer import load, parse, single

X = np.float32([1, -2])


@pytest.mark.parametrize("condition", [False, True])
def test_nodes_out_of_order(condition):
    model = parse("""g (float[2] x, bool c) => (float[2] y) {
        y = Add(chosen, a)
        chosen = If(c) <then_branch = t () => (float[2] p) { p = Neg(q)  q = Mul(b, a) },
                        else_branch = e () => (float[2] r) { r = Abs(d) }>
        d = Sub(b, x)  b = Exp(a)  a = Relu(x)
    }""")
    a = np.maximum(X, 0)
    chosen = -np.exp(a) * a if condition else np.abs(np.exp(a) - X)
    np.testing.assert_allclose(load(model).run(X, np.array(condition))[0], chosen + a, rtol=1e-6)


def test_a_long_chain_in_reverse():
    nodes = " ".join(f"v{i + 1} = Identity(v{i})" for i in reversed(range(50000)))
    model = parse(f"g (float[2] v0) => (float[2] v50000) {{ {nodes} }}")
    np.testing.assert_array_equal(load(model).run(X)[0], X)


def test_a_name_reused_within_a_branch_is_no_cycle():
    model = parse("""g (float[2] x, bool c) => (float[2] y) {
        y = If(c) <then_branch = t () => (float[2] y) { y = Neg(x) },
                   else_branch = e () => (float[2] p) <float[2] y = {3, 4}> { p = Add(x, y) }>
    }""")
    np.testing.assert_array_equal(load(model).run(X, np.array(False))[0], [4, 2])


def test_untidy_ports():
    """Outputs that are inputs, constants or repeats, and declared shapes that are wrong."""
    model = parse(
        """g (float[2] x) => (float[2] x, float[2] k, float[7] y, float[7] y) <float[3, 3] a> {
            a = Neg(x)  y = Relu(a, "")
        }""",
        k=X * 3,
    )
    np.testing.assert_array_equal(list(load(model).run(X)), [X, X * 3, [0, 2], [0, 2]])


def test_broadcasting_before_opset_7():
    x, b = np.arange(-4, 4, dtype=np.float32).reshape(2, 2, 2), X[:, None]
    for operator, attributes, expected in [
        ("Add", {"broadcast": 1}, x + X),
        ("Mul", {"broadcast": 1, "axis": 0, "consumed_inputs": [0, 0]}, x * b[:, None]),
        ("PRelu", {}, np.where(x < 0, x * b, x)),
    ]:
        model, _ = single(operator, [x, X], 5, **attributes)
        np.testing.assert_array_equal(load(model).run(x)[0], expected)


def test_the_phase_of_an_empty_bin_is_zero():
    model = parse(
        """g (float[1, 4, 1] x) => (float[1, 4] phase, float[1, 4, 1] other) {
            bins = DFT(x)  real = Gather<axis=2>(bins, zero)  imaginary = Gather<axis=2>(bins, one)
            ratio = Div(imaginary, real)  phase = Atan(ratio)  same = Div(x, x)  other = Atan(same)
        }""",
        zero=np.int64(0),
        one=np.int64(1),
    )
    phase, other = load(model).run(np.float32([1, 1, 0, 0]).reshape(1, 4, 1))
    np.testing.assert_allclose(phase[0], [0, -np.pi / 4, 0, np.pi / 4], atol=1e-6)
    assert np.isnan(other[0, 2:]).all()
