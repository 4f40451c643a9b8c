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


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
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
