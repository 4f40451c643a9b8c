"""What the node tests leave out, against ONNX Runtime: older opsets, open shapes, control flow."""

import re

import numpy as np
import pytest

import ulna
from onnx_writer import check, floats, layers, load, parse, single
from support import ROOT


def f32(*values):
    return np.float32(values)


def i64(*values):
    return np.array(values, np.int64)


X = floats(2, 4, 5, 6)
NONE = f32()

NODES = [
    ("Softmax", [X], 11, {"axis": 1}),
    ("LogSoftmax", [X], 7, {}),
    ("Hardmax", [X], 11, {"axis": 2}),
    ("Clip", [X], 7, {"min": -0.5, "max": 0.25}),
    ("Clip", [X, np.float32(0.5), np.float32(0.25)], 13, {}),
    ("Pad", [X], 7, {"pads": [0, 0, 1, -1, 0, 0, 2, 3], "value": 2.0}),
    ("Pad", [X, i64(1, 2, 3, 0), None, i64(-1, 1)], 19, {"mode": "reflect"}),
    ("Slice", [X], 9, {"starts": [1, -3], "ends": [1000, -1], "axes": [1, 3]}),
    ("Squeeze", [floats(1, 3, 1)], 11, {"axes": [-1]}),
    ("Squeeze", [floats(1, 3, 1)], 13, {}),
    ("Unsqueeze", [X], 11, {"axes": [-1, 0]}),
    ("Split", [X], 11, {"split": [1, 3], "axis": 1, "outputs": 2}),
    ("TopK", [X], 9, {"k": 2, "axis": 2, "outputs": 2}),
    ("ReduceSum", [X], 11, {"axes": [1, -1], "keepdims": 0}),
    ("ReduceL2", [(X * 9).astype(np.int32)], 13, {"axes": [1]}),
    ("ReduceLogSumExp", [X * 200], 13, {"axes": [2], "keepdims": 0}),
    ("Upsample", [X], 7, {"scales": [1.0, 1.0, 2.0, 3.0]}),
    ("Upsample", [X, f32(1, 1, 2, 1.5)], 9, {"mode": "linear"}),
    ("Resize", [X, f32(1, 1, 2.5, 2)], 10, {}),
    ("Resize", [X, f32(1, 1, 0.6, 1.4)], 10, {}),
    ("Resize", [X, NONE, NONE, i64(2, 4, 7, 3)], 11, {"mode": "cubic"}),
    ("Resize", [X, None, f32(1, 2, 1, 2)], 13, {}),
    ("Resize", [X[0, 0], None, f32(2, 1.5)], 13, {"mode": "linear"}),
    ("Resize", [X, None, None, i64(9, 8)], 18, {"axes": [-1, 2], "mode": "linear"}),
    ("BatchNormalization", [X[:, :, 0, 0], *floats(3, 4), floats(4) + 2], 9, {}),
    ("BatchNormalization", [X, *floats(3, 4, 5, 6), X[0] + 2], 7, {"spatial": 0}),
    ("InstanceNormalization", [X[0], *floats(2, 5)], 7, {}),
    ("GroupNormalization", [X, *floats(2, 4)], 21, {"num_groups": 2}),
    ("LRN", [X], 7, {"size": 3, "alpha": 0.5}),
    ("Conv", [X, floats(6, 2, 3, 2), floats(6)], 11, {"group": 2, "dilations": [1, 2]}),
    ("Conv", [X[0], floats(3, 5, 2)], 11, {"auto_pad": "SAME_LOWER"}),
    ("ConvTranspose", [X, floats(4, 3, 3, 2), floats(6)], 11, {"group": 2, "strides": [2, 3]}),
    ("ConvTranspose", [X, floats(4, 1, 3, 4)], 11, {"strides": [2, 3], "auto_pad": "SAME_UPPER"}),
    ("ConvTranspose", [X, floats(4, 1, 3, 4)], 11, {"strides": [2, 3], "auto_pad": "SAME_LOWER"}),
    ("ConvTranspose", [X, floats(4, 2, 3, 3)], 11, {"strides": [2, 2], "output_shape": [10, 12]}),
    ("MaxPool", [X], 12, {"kernel_shape": [2, 3], "storage_order": 1, "outputs": 2}),
    ("AveragePool", [X], 10, {"kernel_shape": [2, 3], "strides": [2, 2], "ceil_mode": 1}),
    ("Gemm", [floats(3, 4), floats(3, 5), floats(4, 1)], 7, {"transA": 1, "alpha": 2.0}),
    ("MatMul", [floats(1, 20, 8), floats(8, 2)], 7, {}),
    ("Det", [floats(3, 5, 5)], 11, {}),
    ("Det", [np.ones((3, 3), np.float32)], 11, {}),
    ("Einsum", [X, floats(2, 4, 7, 6)], 12, {"equation": "bhqd,bhkd->bhqk"}),
    ("Einsum", [X, floats(5, 6, 3)], 12, {"equation": "...cd,cde->e..."}),
    ("Einsum", [floats(2, 3), floats(3, 4), floats(4, 2)], 12, {"equation": "ij,jk,ki"}),
    ("Einsum", [floats(3, 2, 3), floats(4)], 12, {"equation": "iji,k->kji"}),
    ("Einsum", [floats(2, 3)], 12, {"equation": "ba"}),
    ("Trilu", [X, np.int64(-1)], 14, {"upper": 0}),
]
CROP = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 3.0}
REGION = f32(0, 0, 0.1, -0.2, 1, 1, 0.8, 0.9)
NODES += [
    ("Resize", [X, REGION, NONE, i64(2, 4, rows, 7)], 11, {"mode": mode, **CROP})
    for mode, rows in (("linear", 4), ("linear", 1), ("nearest", 3))
]

PROJECTED = X[0], floats(6, 18), floats(18)
BNB4, BNB4_SIZES = (
    [X, np.arange(0, 255, 17, np.uint8), floats(2)],
    {"K": 6, "N": 5, "block_size": 16},
)
MICROSOFT = [
    ("FusedMatMul", [X, floats(3, 6)], {"transB": 1, "alpha": 0.5}),
    ("FusedMatMul", [X, floats(6, 4, 5, 3)], {"transBatchA": 1, "transBatchB": 1}),
    ("FusedConv", [X, floats(4, 4, 1, 1), floats(4), X], {"activation": "Relu"}),
    *(("MatMulBnb4", BNB4, {"quant_type": kind, **BNB4_SIZES}) for kind in (0, 1)),
    ("Attention", [*PROJECTED, np.int32([5, 1, 3, 4])], {"num_heads": 2}),
    (
        "Attention",
        [*PROJECTED, None, floats(2, 4, 2, 3, 3)],
        {"num_heads": 2, "unidirectional": 1, "outputs": 2},
    ),
    (
        "MultiHeadAttention",
        [X[0], *floats(2, 4, 3, 6), floats(18), np.int32([[1, 0, 1]] * 4), floats(1, 3, 5, 3)],
        {"num_heads": 3},
    ),
    ("RotaryEmbedding", [X, i64(2), *floats(2, 9, 3)], {"interleaved": 1}),
    (
        "RotaryEmbedding",
        [X[0], np.arange(20).reshape(4, 5) % 9, *floats(2, 9, 1)],
        {"num_heads": 2, "rotary_embedding_dim": 2},
    ),
]
NODES += [(f"com.microsoft.{name}", inputs, 17, given) for name, inputs, given in MICROSOFT]


@pytest.mark.parametrize("open_shape", [False, True], ids=["fixed", "open"])
@pytest.mark.parametrize(("operator", "inputs", "opset", "attributes"), NODES)
def test_a_node(operator, inputs, opset, attributes, open_shape):
    model, x = single(operator, inputs, opset, **attributes)
    if open_shape and "output_shape" not in attributes:
        for i, dimension in enumerate(model.graph.input[0].type.tensor_type.shape.dim):
            dimension.dim_param = f"n{i}"
    check(model, x)


@pytest.mark.parametrize(
    ("steps", "cached", "last", "attributes"),
    [
        (5, 0, [4, 4], {}),
        (1, 6, [6, 6], {"do_rotary": 1}),
        (1, 6, [6, 6], {"do_rotary": 1, "rotary_interleaved": 1, "softcap": 0.5, "scale": 2.0}),
        (5, 0, [4, 4], {"local_window_size": 2}),
        (3, 4, [6], {"do_rotary": 1}),
        (1, 6, [6, 2], {"do_rotary": 1}),
    ],
)
@pytest.mark.parametrize("packed", [False, True])
def test_group_query_attention(steps, cached, last, attributes, packed):
    batch = len(last)
    parts = [floats(batch, steps, 64), *floats(2, batch, steps, 32)]
    caches = floats(2, batch, 2, cached, 16)
    for entry, position in enumerate(last):
        caches[:, entry, :, position:] = 0
    inputs = [np.concatenate(parts, -1), None, None] if packed else parts
    inputs += [*caches, np.int32(last), np.int32(cached + steps), *floats(2, 9, 8)]
    options = {"num_heads": 4, "kv_num_heads": 2, "outputs": 3, **attributes}
    check(*single("com.microsoft.GroupQueryAttention", inputs, **options))


@pytest.mark.parametrize(
    ("keys", "cached", "seen"),
    [(3, 0, [1, 2, 3]), (5, 0, [1, 2, 5]), (2, 0, [1, 2, 2]), (3, 2, [3, 4, 5]), (5, 2, [3, 4, 7])],
)
def test_causal_queries_follow_the_past_keys(keys, cached, seen):
    marks = np.eye(8, dtype=np.float32)[None]  # each value shows its key's weight
    inputs = [floats(1, 3, 8), floats(1, keys, 8), marks[:, cached : cached + keys]]
    if cached:
        inputs += [None, None, None, floats(1, 1, cached, 8), marks[None, :, :cached]]
    options = {"num_heads": 1, "unidirectional": 1, "outputs": 3, "sized": False, "variable": 3}
    model, *fed = single("com.microsoft.MultiHeadAttention", inputs, **options)
    check(model, *fed)
    assert np.count_nonzero(load(model).run(*fed)[0][0], axis=1).tolist() == seen


def test_half_precision_computes_in_float32():
    model = parse("g (float16[2] x) => (float16[2] y) { s = Mul(x, x) y = Sqrt(s) }")
    x = np.float16([300, 0.5])  # the square of the first is beyond float16
    np.testing.assert_array_equal(load(model).run(x)[0], x, strict=True)


def test_a_cast_to_half_precision_rounds():
    model = parse("g (float[1] x) => (float[1] y) { h = Cast<to=10>(x) y = Cast<to=1>(h) }")
    assert load(model).run(f32(2049))[0] == 2048


def test_shape_arithmetic_on_fixed_shapes_leaves_no_layers():
    model = parse("""g (float[2, 3, 4] x) => (float[?, ?] y) {
        shape = Shape<end=1>(x)
        rest = Constant<value_ints=[-1]>()
        both = Concat<axis=0>(shape, rest)
        y = Reshape(x, both)
    }""")
    assert layers(model, optimize=False) == ["Reshape"]


# ---- Control flow ----

NESTED_IF = """g (bool a, bool b, float[n] x) => (float[?] y) {
    twice = Add(x, x)
    y = If(a) <
        then_branch = t () => (float[?] r) {
            r = If(b) <then_branch = tt () => (float[?] p) { p = Mul(twice, w) },
                       else_branch = te () => (float[?] q) { q = Concat<axis=0>(x, w) }>
        },
        else_branch = e () => (float[?] s) { s = Identity(twice) }>
}"""


@pytest.mark.parametrize("a", [False, True])
@pytest.mark.parametrize("b", [False, True])
def test_branches_see_outer_values_and_constants(a, b):
    check(parse(NESTED_IF, w=floats(3)), np.array(a), np.array(b), f32(1, 2, 3))


def test_a_branch_that_cannot_be_taken_is_not_read():
    model = parse(
        """g (float[2, 3] x) => (float[?, ?] y) {
        y = If(no) <then_branch = t () => (float[?] p) { p = Squeeze(x, axis) },
                    else_branch = e () => (float[?, ?] q) { q = Neg(x) }>
    }""",
        no=False,
        axis=i64(1),
    )
    assert layers(model, optimize=False) == ["Unary"]


@pytest.mark.parametrize(("trips", "limit"), [(5, 100), (100, 20), (1, 100)])
def test_a_loop_grows_a_value_and_stacks_another(trips, limit):
    model = parse("""g (int64 trips, float limit, float[2] x) => (float[?] all, float[?] sums) {
        yes = Constant<value = bool {1}>()
        all, sums = Loop(trips, yes, x) <body = b (int64 i, bool go, float[?] so_far)
                                                  => (bool more, float[?] longer, float sum) {
            step = Cast<to=1>(i)
            next = Add(x, step)
            longer = Concat<axis=0>(so_far, next)
            sum = ReduceSum<keepdims=0>(longer)
            more = Less(sum, limit)
        }>
    }""")
    check(model, np.array(trips), np.array(limit, np.float32), f32(1, 2))


def test_scan_follows_its_axes_and_directions():
    model = parse("""g (float[3] first, float[3, n] x) => (float[3] last, float[3, n] y) {
        last, y = Scan(first, x) <num_scan_inputs = 1, scan_input_axes = [1],
            scan_input_directions = [1], scan_output_axes = [-1], scan_output_directions = [1],
            body = b (float[3] sum, float[3] item) => (float[3] next, float[3] out) {
                next = Add(sum, item) out = Mul(next, first)
            }>
    }""")
    check(model, floats(3), floats(3, 5))


def test_functions_pass_attributes_and_leave_inputs_out():
    model = parse(
        """g (float[4] x) => (float[4] y, float[4] z) {
        y = local.Outer<slope=0.5>(x)
        z = local.Inner(x, top)
    }
    <domain: "local", opset_import: ["": 21, "local": 1]>
    Outer<slope>(a) => (b) { b = local.Inner<leak: float = @slope>(a) }
    <domain: "local", opset_import: ["": 21]>
    Inner<leak: float = 0.25>(a, high) => (b) {
        x = LeakyRelu<alpha: float = @leak>(a)
        b = Clip(x, "", high)
    }""",
        top=np.float32(1),
    )
    y, z = load(model).run(f32(-4, -2, 0, 3))
    assert (y.tolist(), z.tolist()) == ([-2, -1, 0, 3], [-1, -0.5, 0, 1])


# ---- Refusals ----


@pytest.mark.parametrize(
    ("operator", "attributes", "message"),
    [
        ("Relu", {"slope": 1}, "Relu node 'y0': attribute 'slope' is not supported"),
        ("Gelu", {"approximate": "sigmoid"}, "approximate 'sigmoid' is not supported"),
        ("Cast", {"to": 17}, "type float8e4m3fn is not supported"),
        ("Cast", {"to": 8}, "type string is not supported"),
        ("Softmax", {"outputs": 2}, "output 1 is not supported"),
    ],
)
def test_what_would_be_ignored_is_refused(operator, attributes, message):
    with pytest.raises(ulna.UnsupportedError, match=message):
        load(single(operator, [X], **attributes)[0])


def test_the_documented_operators_are_those_of_the_tables():
    row = re.compile(r' (?:\{|[A-Z]+\()"([\w.]+)", ')
    sources = (path.read_text() for path in (ROOT / "src/formats/onnx").glob("*.c"))
    tables = (text.partition("\nconst onnx_operator onnx_")[2] for text in sources)
    implemented = [name for table in tables for name in row.findall(table)]
    page = (ROOT / "docs/operators.md").read_text()
    documented = [
        f"{heading}.{name}".removeprefix("Default domain.")
        for heading in ("Default domain", "com.microsoft", "ai.onnx.ml")
        for name in re.findall(r"\w+", page.split(f"### {heading}\n")[1].split("\n\n")[0])
    ]
    assert sorted(documented) == sorted(implemented)
    assert sum("." not in name for name in implemented) >= 160


def test_group_query_attention_with_a_bias():
    steps = [floats(2, 1, 32), *floats(2, 2, 1, 16), *floats(2, 2, 2, 4, 8)]
    rest = [np.int32([4, 4]), np.int32(5), None, None, None, floats(2, 1, 1, 5), None]
    operator = "com.microsoft.GroupQueryAttention"
    check(*single(operator, steps + rest, outputs=3, num_heads=4, kv_num_heads=2))


@pytest.mark.parametrize("stride", [1, 2, 3])
def test_col2im_adds_overlapping_blocks(rng, stride):
    blocks = 7 * (38 // stride + 1)
    x = rng.standard_normal((2, 19 * 6, blocks), np.float32)
    window = {"strides": [1, stride], "dilations": [2, 1], "pads": [1, 0, 0, 1]}
    check(*single("Col2Im", [x, np.array([8, 40]), np.array([2, 3])], **window))
