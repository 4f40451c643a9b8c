"""Sequences within a graph, against ONNX Runtime."""

import numpy as np
import pytest

import ulna
from onnx_writer import check, load, parse

X = np.arange(70, dtype="float32").reshape(2, 7, 5)
CONSTANTS = {"zero": 0, "one": 1, "three": 3, "last": -1, "sizes": [4, 0, 3], "yes": True}
SPLITS = {
    "by one size": "s = SplitToSequence<axis=1>(x, three)",
    "by a list": "s = SplitToSequence<axis=-2>(x, sizes)",
    "into slices": "s = SplitToSequence<axis=1>(x)",
    "without the axis": "s = SplitToSequence<axis=1, keepdims=0>(x)",
}


def graph(nodes, shape="2,7,5"):
    model = parse(f"g (float[{shape}] x, int64 at) => (float y) {{ {nodes} }}", **CONSTANTS)
    model.graph.output[0].ClearField("type")
    return model


def loop(body, carried="s, x", results="t, total", trips="at"):
    """A Loop whose body takes the sequence `p` and the tensor `a`, and gives `q` and `b`."""
    return f"""{results} = Loop({trips}, yes, {carried}) <body = pass
        (int64 i, bool go, seq(float) p, float[?,?,?] a)
        => (bool on, seq(float) q, float[?,?,?] b) {{ on = Identity(go)  {body} }}>"""


@pytest.mark.parametrize("shape", ["2,7,5", "a,b,c"])
@pytest.mark.parametrize("split", SPLITS)
@pytest.mark.parametrize(
    "use",
    [
        "y = SequenceAt(s, zero)",
        "y = SequenceAt(s, last)",
        "t = Identity(s)  y = SequenceAt(t, at)",
        "y = SequenceLength(s)",
        "t = SequenceInsert(s, x)  y = SequenceLength(t)",
        "y = ConcatFromSequence<axis=1>(s)",
    ],
)
def test_a_split(split, use, shape):
    check(graph(f"{SPLITS[split]}  {use}", shape), X, np.array(2))


@pytest.mark.parametrize(("new_axis", "axis"), [(0, 0), (0, -1), (0, -2), (1, 0), (1, 2), (1, -1)])
def test_slices_join_along_any_axis(new_axis, axis):
    nodes = f"""{SPLITS["without the axis"]}  first = SequenceAt(s, zero)
        t = SequenceInsert(s, first)  y = ConcatFromSequence<axis={axis}, new_axis={new_axis}>(t)"""
    check(graph(nodes), X, np.array(0))


@pytest.mark.parametrize("position", ["zero", "one", "last"])
def test_a_list_of_tensors_of_any_shapes(position):
    nodes = f"""a = Transpose(x)  b = Flatten(x)  s = SequenceConstruct(x, a)
        t = SequenceInsert(s, b)  y = SequenceAt(t, {position})"""
    check(graph(nodes), X, np.array(0))


@pytest.mark.parametrize("start", ["SequenceEmpty()", "SequenceConstruct(x)"])
@pytest.mark.parametrize("joining", ["axis=0", "axis=-1", "axis=1, new_axis=1"])
def test_a_loop_fills_a_list(start, joining):
    nodes = f"""s = {start}  {loop("b = Add(a, x)  q = SequenceInsert(p, b)")}
        all = ConcatFromSequence<{joining}>(t)  sum = ReduceSum(total)  y = Add(all, sum)"""
    check(graph(nodes), X, np.array(4))


@pytest.mark.parametrize("split", SPLITS)
def test_a_loop_goes_through_a_split(split):
    body = "part = SequenceAt(s, i)  m = ReduceSum(part)  q = SequenceInsert(p, m)  b = Neg(a)"
    nodes = f"""{SPLITS[split]}  count = SequenceLength(s)  none = SequenceEmpty()
        {loop(body, "none, x", trips="count")}  y = ConcatFromSequence<axis=0>(t)"""
    check(graph(nodes, "a,b,c"), X, np.array(0))


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("use", ["Identity(all)", "SequenceAt(t, one)", "SequenceLength(t)"])
def test_a_loop_fills_a_list_with_parts_of_any_length(axis, use):
    body = f"""axes = Constant<value_ints=[{axis}]>()  start = Constant<value_ints=[0]>()
        end = Unsqueeze(i, start)  part = Slice(x, start, end, axes)
        q = SequenceInsert(p, part)  b = Neg(a)"""
    nodes = f"""s = SequenceEmpty()  {loop(body)}
        all = ConcatFromSequence<axis={axis}>(t)  y = {use}"""
    check(graph(nodes), X, np.array(4))


def test_parts_may_differ_only_along_the_axis_that_joins_them():
    nodes = f"""s = SequenceEmpty()  {loop("b = Concat<axis=2>(a, x)  q = SequenceInsert(p, b)")}
        y = ConcatFromSequence<axis=0>(t)"""
    with pytest.raises(ulna.Error, match=r"changes its shape to \[2, 7, 15\]"):
        load(graph(nodes)).run(X, np.array(2))


@pytest.mark.parametrize("size", [1, 2])
def test_a_split_by_sizes_that_are_made_while_running(size):
    nodes = f"""count = Reshape(at, list)  list = Constant<value_ints=[1]>()
        each = ConstantOfShape<value=int64[1] {{{size}}}>(count)
        s = SplitToSequence(x, each)  y = SequenceAt(s, last)"""
    check(graph(nodes, "a,b,c"), X, np.array(2 // size))


@pytest.mark.parametrize("use", ["SequenceAt(t, last)", "ConcatFromSequence<axis=1>(u)"])
def test_a_graph_maps_each_element(use):
    nodes = f"""a = Concat<axis=1>(x, x)  b = Neg(a)  c = ReduceSum(x)
        s = SequenceConstruct(x, a)  r = SequenceConstruct(c, b)
        t, u = SequenceMap(s, r, c) <body = each (float[?,?,?] p, float[?,?,?] q, float[1,1,1] k)
            => (int64[3] v, float[?,?,?] w) {{ m = Mul(p, q)  n = Add(m, k)  w = Sub(n, c)
                v = Shape(q) }}>
        y = {use}"""
    check(graph(nodes), X, np.array(0))


def mapping(inputs):
    body = "each (float[?,?,?] p, float[?,?,?] q) => (float[?,?,?] w) { w = Add(p, q) }"
    return f"u = SequenceMap({inputs}) <body = {body}>  y = SequenceAt(u, zero)"


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        (mapping("x, s"), "a tensor stands where a sequence must"),
        (mapping("s"), "its graph has 2 inputs"),
        (f"t = SequenceConstruct(x)  {mapping('s, t')}", "have 2 and 1 tensors"),
        (f"t = SplitToSequence(x)  {mapping('t, x')}", "must list their tensors"),
        ("y = Identity(s)", "can take or give a sequence"),
        ("y = Relu(s)", "Relu node 'y': only operators on sequences"),
        ("y = SequenceAt(x, zero)", "a tensor stands where a sequence must"),
        ("y = SequenceAt(s, three)", "position 3 is outside a sequence of 2"),
        ("y = SequenceAt(s, at)", "must be known before the model runs"),
        ("y = SequenceInsert(s, x, zero)", "only at its end"),
        ("t = SequenceEmpty()  y = ConcatFromSequence<axis=0>(t)", "is empty"),
        ("t = SplitToSequence(x)  y = ConcatFromSequence<axis=1>(t)", "along the same axis"),
        (loop("b = SequenceAt(p, last)  q = SequenceInsert(p, b)", results="t, y"), "only append"),
        (loop("b = Neg(a)  q = SequenceConstruct(b)", results="t, y"), "must append one tensor"),
    ],
)
def test_what_is_refused(nodes, message):
    with pytest.raises(ulna.Error, match=message):
        load(graph(f"s = SequenceConstruct(x, x)  {nodes}"))
