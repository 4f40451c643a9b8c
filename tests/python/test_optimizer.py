"""Each pass fires where it should, holds back where it must, and keeps the results."""

import numpy as np
import pytest

import ulna
from support import BACKENDS, assert_same, random_array

PICTURE = (1, 6, 6, 4)
INT8 = ("int8", (0.05, -3))


def optimized(define, *inputs, tolerance=1e-5, steps=0):
    """The layers left of `define(net, *tensors)`, once its results are checked on both backends.

    An input is a shape, an array, or (shape, dtype, quantization). Open dimensions run as 2.
    Integers may be `steps` apart.
    """
    rng, net, tensors, arrays = np.random.default_rng(0), ulna.Network(), [], []
    for each in inputs:
        if isinstance(each, np.ndarray):
            tensors.append(net.input(each.shape, each.dtype))
            arrays.append(each)
            continue
        x = net.input(*each) if isinstance(each[0], tuple) else net.input(each)
        tensors.append(x)
        arrays.append(random_array(rng, [size or 2 for size in x.shape], x.dtype))
    made = define(net, *tensors)
    net.outputs = made if isinstance(made, list) else [made]
    expected = net.build(backends="CpuRef", optimize=False).run(*arrays)
    for backends in BACKENDS:
        model = net.build(backends=backends, threads=1)
        assert [p.quantization for p in model.outputs] == [t.quantization for t in net.outputs]
        if steps:
            assert np.abs(model.run(*arrays)[0].astype(int) - expected[0]).max() <= steps
        else:
            assert_same(model.run(*arrays), expected, tolerance)
    return model.network().layers


def names(define, *inputs, **options):
    """The same as one string, with Unary and Binary layers given by their operation."""
    layers = optimized(define, *inputs, **options)
    return " ".join(
        layer.parameters["op"] if layer.type in ("Unary", "Binary") else layer.type
        for layer in layers
    )


def weights(*shape, dtype="float32"):
    return random_array(np.random.default_rng(shape), shape, dtype)


def conv(net, x, **options):
    return net.conv(x, weights(4, 3, 3, 4), weights(4), **options)


def integer_conv(net, x, dtype="int8", quantization=(0.4, 5), **options):
    filters = net.constant(weights(4, 3, 3, 4, dtype="int8"), quantization=(0.01,))
    return net.conv(x, filters, dtype=dtype, quantization=quantization, **options)


def relu(net, x, **options):
    return net.clamp(x, alpha=0, beta=np.inf, **options)


def spatial_pad(net, x, before=1, after=1, value=None, **options):
    return net.pad(x, [[0, 0], [before, after], [before, after], [0, 0]], value, **options)


# ---- Constants, identities and duplicates ----


def test_constants_fold():
    assert names(lambda n, x: n.add(x, n.exp(n.transpose(weights(3, 2)))), (2, 3)) == "add"
    assert names(lambda n, x: [n.abs(x), n.exp(weights(3))], (2, 3)) == "abs"


def test_large_constants_are_not_expanded():
    assert names(lambda n: n.fill([512, 512], 1.0)) == "Fill"
    assert names(lambda n: n.tile(weights(4, 4), [128, 128])) == "Tile"
    assert names(lambda n: n.fill([4, 4], 1.0)) == ""


def test_bad_constant_data_is_left_for_the_run():
    net = ulna.Network()
    net.outputs = [net.gather(weights(3), [7])]
    with pytest.raises(ulna.Error, match="Gather"):
        net.build().run()


@pytest.mark.parametrize(
    "narrow",
    [
        lambda n: n.constant(weights(3, 3, 4, 2), "float16"),
        lambda n: n.constant(weights(3, 3, 4, 2, dtype="int8"), quantization=([0.1, 0.2], 0, 3)),
    ],
)
def test_narrow_weights_stay_narrow(narrow):
    def define(n, x):
        return n.conv(x, n.transpose(n.convert(narrow(n)), [3, 0, 1, 2]), rounding="symmetric")

    [layer] = optimized(define, PICTURE)
    assert layer.inputs[1].type == narrow(ulna.Network()).type


def test_a_product_takes_float16_activations_as_float32():
    def define(n, x):
        return n.conv(x, weights(4, 3, 3, 4, dtype="float16"))

    assert names(define, (PICTURE, "float16"), tolerance=2**-10) == "Convert Conv Convert"


def test_a_narrow_table_is_widened_after_the_lookup():
    def define(n, ids):
        return n.gather(n.convert(n.constant(weights(9, 4), "float16")), ids)

    assert names(define, np.array([3, 1])) == "Gather Convert"


def test_identities_go_and_outputs_keep_their_names():
    def define(n, x):
        y = n.slice(n.pad(n.identity(n.exp(x)), [[0, 0], [0, 0]]), [0], [2**63 - 1])
        return [n.mul(n.add(y, 0.0), 1.0, name="result"), n.identity(x, name="copy")]

    layers = optimized(define, (None, 3))
    assert [(layer.type, layer.outputs[0].name) for layer in layers] == [
        ("Unary", "result"),
        ("Identity", "copy"),
    ]


def test_lookalikes_of_identities_stay():
    assert names(lambda n, x: n.slice(x, [-1], [-9], steps=[-1]), (3,)) == "Slice"
    assert names(lambda n, x: n.add(x, [[0.0]]), (3,)) == "add"
    assert names(lambda n, x: n.sub(0.0, x), (3,)) == "sub"


def test_reshapes_merge():
    def define(n, x):
        return n.reshape(n.flatten(n.unsqueeze(x, [0]), axis=2), [-1, 2])

    assert names(define, (None, None, 4)) == "Reshape"


def test_duplicates_merge():
    def define(n, x):
        return n.sub(n.reduce(n.exp(x), [1]), n.reduce(n.exp(x), [1]))

    assert names(define, (2, 3)) == "exp Reduce sub"
    assert names(lambda n, x: n.sub(n.mul(x, 2.0), n.mul(x, 3.0)), (2,)) == "mul mul sub"


def test_reads_of_a_variable_are_not_duplicates():
    net = ulna.Network()
    count = net.variable(1.0)
    before = net.read_variable(variable=count)
    net.write_variable(net.add(before, 1.0), variable=count)
    net.outputs = [before, net.read_variable(variable=count)]
    assert net.build().run() == [1, 2]


def test_known_dimensions_of_open_shapes_fold():
    def define(n, x):
        y = n.mat_mul(x, weights(4, 6))
        heads = n.reshape(y, n.concat(n.slice(n.shape(x), [0], [2]), np.array([2, 3])))
        return n.div(heads, n.cast(n.gather(n.shape(heads), -1), dtype="float32"))

    assert names(define, (None, None, 4)) == "MatMul Reshape"


def test_broadcasts_go_into_binary():
    assert names(lambda n, x: n.sub(n.broadcast_to(x, [5, 3]), [1.0]), (3,)) == "sub"
    [layer] = optimized(lambda n, x, y: n.add(n.broadcast_to(x, [2, 3]), y), (3,), (2, 3))
    assert len(layer.inputs) == 2
    [layer] = optimized(lambda n, x, y: n.add(n.broadcast_to(x, [2, 3]), y), (3,), (None, 3))
    assert len(layer.inputs) == 3


# ---- Bodies ----


def body_of(net, define, *inputs):
    body = net.body()
    body.outputs = define(body, *(body.input(x.shape, x.type) for x in inputs))
    return body


def test_constant_branches_are_inlined():
    def choose(n, condition, x, then):
        negating = body_of(n, lambda b, y: [b.neg(y)], x)
        return n.if_(condition, x, then_body=body_of(n, then, x), else_body=negating)

    def define(n, x):
        return choose(n, True, x, lambda b, y: choose(b, False, b.exp(y), lambda _, z: [z]))

    assert names(define, (3,)) == "exp neg"


def loop(net, step, *values):
    """Three passes of `step(body, count, *values)`."""
    values = [net.constant(0, "int32"), *values]
    return net.while_(
        *values,
        condition=body_of(net, lambda b, i, *_: [b.less(i, 3)], *values),
        body=body_of(net, lambda b, i, *rest: [b.add(i, 1), *step(b, i, *rest)], *values),
    )[1:]


def test_unchanged_constants_move_into_a_loop():
    def step(b, _, y, w, scale):
        return [b.mul(b.mat_mul(y, w), scale), w, b.neg(scale)]

    def define(n, x):
        return loop(n, step, x, n.constant(weights(4, 4)), n.constant(2.0))

    [layer] = optimized(define, (2, 4))
    assert [x.shape for x in layer.inputs] == [(), (2, 4), ()]


def test_a_body_with_two_callers_keeps_its_inputs():
    def define(n, x, condition):
        body = body_of(n, lambda b, y, z: [b.add(y, z)], x, x)
        other = body_of(n, lambda b, y, z: [y], x, x)
        [y] = n.if_(condition, x, weights(3), then_body=body, else_body=other)
        return n.if_(condition, y, -2 * weights(3), then_body=body, else_body=other)

    assert names(define, (3,), np.array(True)) == "If If"


def test_setting_a_list_entry_is_one_update():
    def set_entry(b, i, entries):
        def listed(head, rest):
            return b.concat(b.reshape(head, [1]), np.array([rest], np.int32))

        before = b.slice(entries, [0, 0], listed(i, -1), sizes=True)
        after = b.slice(entries, listed(b.add(i, 1), 0), [-1, -1], sizes=True)
        return [b.concat(before, b.exp(b.gather(entries, [-1])), after)]

    [layer] = optimized(lambda n, x: loop(n, set_entry, x), (4, 2))
    types = [inner.type for inner in layer.parameters["body"].layers]
    assert "UpdateSlice" in types and "Slice" not in types


# ---- Fusing into a neighbour ----


def test_clamps_fuse():
    assert names(lambda n, x: n.minimum(n.maximum(0.0, conv(n, x)), 0.5), PICTURE) == "Conv"
    assert names(lambda n, x: n.minimum(n.maximum(x, 0.3), -0.5), PICTURE) == "clamp"
    assert names(lambda n, x: relu(n, n.flatten(n.add(x, x))), PICTURE) == "add Flatten"
    assert names(lambda n, x: relu(n, integer_conv(n, x)), (PICTURE, *INT8)) == "Conv"


def test_clamps_that_must_not_fuse():
    assert names(lambda n, x: [y := conv(n, x), relu(n, y)], PICTURE) == "Conv clamp"

    def rescaled(n, x):
        return relu(n, integer_conv(n, x), dtype="int8", quantization=(0.13, -128))

    assert names(rescaled, (PICTURE, *INT8)) == "Conv clamp"


def test_a_reshape_makes_way_for_what_can_run_with_a_product():
    def product(n, x, shape):
        return n.reshape(n.mat_mul(x, weights(4, 6)), shape)

    assert names(lambda n, x: n.gelu(product(n, x, [-1])), (None, 4)) == "MatMul gelu Reshape"
    for shape, layers in (((1, None, 6), "Reshape add Reshape"), ((2, None, 3), "Reshape add")):

        def define(n, x, y, shape=shape):
            return n.add(y, product(n, x, [size or -1 for size in shape]))

        assert names(define, (None, 4), shape) == f"MatMul {layers}"


def test_a_reshape_to_given_sizes_stays_before_a_broadcast():
    def define(n, x, sizes, y):
        return n.add(n.reshape(n.mat_mul(x, weights(4, 1)), sizes), y)

    net = ulna.Network()
    net.outputs = [define(net, net.input((None, 4)), net.input((1,), "int64"), net.input((None,)))]
    inputs = weights(1, 4), np.array([1]), weights(3)
    assert_same(net.build().run(*inputs), net.build(optimize=False).run(*inputs), 1e-6)


def test_batch_norm_and_biases_fold():
    def norm(n, y):
        return relu(n, n.add(weights(4), n.div(n.sub(y, weights(1, 4)), 2 + weights(1, 1, 4))))

    assert names(lambda n, x: norm(n, conv(n, x)), PICTURE) == "Conv"
    for transposed in (False, True):

        def define(n, x, transposed=transposed):
            return norm(n, n.mat_mul(x, weights(4, 4), transpose_b=transposed))

        assert names(define, PICTURE) == "MatMul"


def test_constants_that_must_not_fold_into_a_product():
    assert names(lambda n, x: n.mul(conv(n, x), weights(4, 1)), PICTURE) == "Conv mul"
    assert names(lambda n, x: n.mul(conv(n, x, min=0), -2.0), PICTURE) == "Conv mul"
    assert names(lambda n, x: n.sub(weights(4), conv(n, x)), PICTURE) == "Conv sub"
    assert names(lambda n, x: n.div(conv(n, x), 0.0), PICTURE) == "Conv div"
    assert names(lambda n, x: n.add(n.mat_mul(x, weights(4)), weights(6)), PICTURE) == "MatMul add"


def test_pad_goes_into_conv():
    assert names(lambda n, x: conv(n, spatial_pad(n, x, 0, 3), strides=2), PICTURE) == "Conv"
    assert names(lambda n, x: integer_conv(n, spatial_pad(n, x)), (PICTURE, *INT8)) == "Conv"
    for options in ({"value": 1.0}, {"mode": "reflect"}, {"before": -1}):
        assert names(lambda n, x, o=options: conv(n, spatial_pad(n, x, **o)), PICTURE) == "Pad Conv"
    assert names(lambda n, x: conv(n, spatial_pad(n, x), padding="same"), PICTURE) == "Pad Conv"


@pytest.mark.parametrize(("op", "cell", "result"), [("average", 4, 1), ("max", -4, 0)])
def test_padded_cells_count_in_a_pool(op, cell, result):
    net = ulna.Network()
    net.outputs = [net.pool(spatial_pad(net, net.input((1, 1, 1, 1)), 0, 1), op=op, size=2)]
    assert net.build().run(np.full((1, 1, 1, 1), cell, np.float32)) == [result]


def test_pad_goes_into_a_pool_only_where_nothing_changes():
    def pooled(before=lambda n, x: x, value=None, **options):
        def define(n, x):
            return n.pool(spatial_pad(n, before(n, x), value=value), **{"size": 3} | options)

        return names(define, PICTURE)

    assert pooled(op="average") == pooled(value=-np.inf) == "Pool"
    assert pooled(relu) == "clamp Pool"
    assert pooled(relu, size=1) == "clamp Pad Pool"
    assert pooled() == pooled(op="average", pad_before=1) == "Pad Pool"
    assert pooled(op="average", strides=2, round_up=True) == "Pad Pool"


@pytest.mark.parametrize(("crop", "layers"), [(1, "Conv"), (4, "SpaceToBatch Conv BatchToSpace")])
def test_dilated_conv(crop, layers):
    def define(n, x):
        grids = n.space_to_batch(x, [2, 3], [[2, 2], [3, 3]])
        return n.batch_to_space(conv(n, grids), [2, 3], [[0, 0], [0, crop]])

    assert names(define, PICTURE) == layers


# ---- Functions that are spelled out ----


def tanh_gelu(n, x, cube):
    inner = n.mul(n.add(x, n.mul(cube, 0.044715)), 0.7978845608)
    return n.mul(n.mul(x, 0.5), n.add(n.tanh(inner), 1.0))


def erf_gelu(n, x, root=2**0.5):
    return n.mul(n.mul(x, n.add(n.erf(n.div(x, root)), 1.0)), 0.5)


ACTIVATIONS = [
    ("swish", lambda n, x: n.mul(n.sigmoid(x), x)),
    ("mul swish", lambda n, x: n.mul(y := n.mul(x, 3.0), n.sigmoid(y))),
    ("mish", lambda n, x: n.mul(x, n.tanh(n.softplus(x)))),
    ("hard_swish", lambda n, x: n.mul(x, n.hard_sigmoid(x, alpha=1 / 6, beta=0.5))),
    ("hard_swish", lambda n, x: n.div(n.mul(x, n.clamp(n.add(x, 3.0), beta=6)), 6.0)),
    ("hard_swish", lambda n, x: n.mul(x, n.mul(n.add(x, 3.0, min=0, max=6), 0.16666667))),
    ("gelu", erf_gelu),
    ("gelu_tanh", lambda n, x: tanh_gelu(n, x, n.pow(x, 3.0))),
    ("gelu_tanh", lambda n, x: tanh_gelu(n, x, n.mul(x, n.mul(x, x)))),
    ("hard_sigmoid mul", lambda n, x: n.mul(x, n.hard_sigmoid(x, alpha=0.2, beta=0.5))),
    ("div erf add mul mul", lambda n, x: erf_gelu(n, x, 1.41)),
    ("sigmoid mul mul", lambda n, x: n.mul(x, n.mul(n.sigmoid(x), 2.0))),
]


@pytest.mark.parametrize(("layers", "define"), ACTIVATIONS)
def test_activations(layers, define):
    assert names(define, np.linspace(-8, 8, 99, dtype=np.float32)) == layers


def test_integer_swish_keeps_its_roundings():
    assert names(lambda n, x: n.mul(x, n.sigmoid(x)), ((99,), *INT8)) == "sigmoid mul"


def mean(n, x, axes):
    return n.reduce(x, axes, op="mean", keep_dims=True)


def torch_norm(n, x, axes, variance_axes=None):
    deviation = n.sub(x, mean(n, x, axes))
    variance = mean(n, n.pow(deviation, 2.0), variance_axes or axes)
    return n.add(n.mul(n.div(deviation, n.sqrt(n.add(variance, 0.01))), weights(4)), weights(1, 4))


def tensorflow_norm(n, x, axes):
    centre = mean(n, x, axes)
    variance = mean(n, n.squared_difference(x, centre), axes)
    gain = n.mul(n.rsqrt(n.add(variance, 0.01)), weights(4))
    return n.add(n.mul(x, gain), n.sub(weights(1, 4), n.mul(centre, gain)))


def keras_norm(n, x, axes):
    centre = mean(n, x, axes)
    deviation, squares = n.sub(x, centre), n.squared_difference(x, centre)
    variance = n.sub(mean(n, squares, axes), n.square(mean(n, deviation, axes)), min=0)
    return n.mul(deviation, n.mul(n.rsqrt(n.add(variance, 0.01)), weights(4)))


def flax_norm(n, x, axes):
    centre = mean(n, x, axes)
    variance = n.maximum(0.0, n.sub(mean(n, n.mul(x, x), axes), n.square(centre)))
    return n.mul(n.sub(x, centre), n.rsqrt(n.add(variance, 0.01)))


def rms_norm(n, x, axes):
    root = n.sqrt(n.add(mean(n, n.pow(x, 2.0), axes), 0.01))
    return n.mul(weights(4), n.mul(x, n.div(1.0, root)))


@pytest.mark.parametrize("norm", [torch_norm, tensorflow_norm, keras_norm, flax_norm, rms_norm])
def test_norms(norm):
    for axes in ([-1], [1, 2]):
        assert names(lambda n, x, a=axes: norm(n, x, a), (None, None, 3, 4)) == "Normalize"
    assert "Normalize" not in names(lambda n, x: norm(n, x, [1, 3]), PICTURE)


def test_norm_with_reshaped_statistics():
    def define(n, x, shape):
        centre = n.reduce(x, [0, 2], op="mean")
        squares = n.squared_difference(x, n.reshape(centre, [1, 4, 1]))
        gain = n.rsqrt(n.add(n.reduce(squares, [0, 2], op="mean"), 0.01))
        shift = n.reshape(n.sub(0.0, n.mul(gain, centre)), shape)
        return n.add(n.mul(x, n.reshape(gain, [1, 4, 1])), shift)

    assert names(lambda n, x: define(n, x, [1, 4, 1]), (1, 4, 4)) == "Normalize"
    assert "Normalize" not in names(lambda n, x: define(n, x, [1, 1, 4]), (1, 4, 4))


@pytest.mark.parametrize("batch", [2, None])
def test_group_norm_stays_channels_last(batch):
    def define(n, x, grouped, affine):
        x = n.transpose(conv(n, x), [0, 3, 1, 2])
        y = n.reshape(x, grouped, copy_zeros=True)
        y = n.normalize(y, weights(*affine), weights(*affine), first_axis=2)
        return conv(n, n.transpose(n.reshape(y, n.shape(x)), [0, 2, 3, 1]))

    def left(*forms):
        return names(lambda n, x: define(n, x, *forms), (batch, *PICTURE[1:]))

    for forms in ([0, 2, -1], (2, 1)), ([0, 1, -1], (1,)), ([0, 2, 2, -1], (2, 2, 1)):
        assert left(*forms) == "Conv Normalize Conv"
    assert "Transpose" in left([0, 2, 2, -1], (2, 1))
    assert "Transpose" in left([1, 2, -1], (2, 1))


def test_prelu_with_one_slope_stays_in_integers():
    def define(n, x):
        return n.convert(
            n.prelu(n.convert(x), np.float32([0.25])), dtype="int8", quantization=(0.03, 9)
        )

    assert names(define, (PICTURE, *INT8), steps=1) == "leaky_relu"


def test_norm_lookalikes():
    assert names(lambda n, x: torch_norm(n, x, [3], [2]), PICTURE).endswith("sub Normalize")
    # An open last dimension may be 1, and the scale would then widen it.
    net = ulna.Network()
    net.outputs = [rms_norm(net, net.input((3, None)), [0])]
    assert net.build().run(weights(3, 1))[0].shape == (3, 4)


HEADS = (None, 3, None, 4)


def attend(n, q, k, v, adjust=lambda n, s: s, after=lambda n, p: p, axis=-1):
    scores = n.div(n.mat_mul(n.mul(q, 0.7), n.transpose(k, [0, 1, 3, 2])), 2.0)
    return n.mat_mul(after(n, n.softmax(adjust(n, scores), axis=axis)), v)


def guard(n, p):
    return n.select(n.is_nan(p), 0.0, p)


def test_attention():
    def masked(adjust, **options):
        return names(lambda n, *qkv: attend(n, *qkv, adjust, **options), HEADS, HEADS, HEADS)

    hidden = np.array([[False, True], [False, False]])
    assert masked(lambda n, s: s) == "Attention"
    assert masked(lambda n, s: n.add(weights(3, 2, 2), n.add(s, weights(2)))) == "Attention"
    assert masked(lambda n, s: n.select(hidden, -np.inf, s)) == "Attention"
    assert "Attention" not in masked(lambda n, s: n.select(hidden, -1.0, s))
    assert "Attention" not in masked(lambda n, s: n.mul(n.add(s, weights(2)), 3.0))
    assert "Attention" not in masked(lambda n, s: s, axis=2)


@pytest.mark.parametrize("queries", [1, 5])
@pytest.mark.parametrize(("groups", "value_groups"), [(2, 2), (1, 1), (2, 3)])
def test_attention_reads_repeated_heads_in_place(queries, groups, value_groups):
    def repeated(n, x):
        wide = n.broadcast_to(x, [2, x.shape[1], 6 // x.shape[1], 9, 21])
        return n.reshape(wide, [2, 6, 9, 21])

    shapes = (2, 6, queries, 21), (2, groups, 1, 9, 21), (2, value_groups, 1, 9, 21), (6, 1, 9)
    net, arrays = ulna.Network(), [weights(*shape) for shape in shapes]
    query, key, value, mask = map(net.input, shapes)
    net.outputs = [net.attention(query, repeated(net, key), repeated(net, value), mask)]
    model = net.build()
    with model.profile() as steps:
        assert_same(model.run(*arrays), net.build(backends="CpuRef").run(*arrays))
    assert [step.kernel for step in steps] == ["attention"]


def test_attention_with_a_row_masked_whole():
    def define(n, q, k, v):
        mask = np.array([[0, 0], [-np.inf, -np.inf]], np.float32)
        return attend(n, q, k, v, lambda n, s: n.add(s, mask), guard)

    values = weights(2, 3, 2, 4)
    values[0, 0, 0, 0] = np.nan
    assert names(define, HEADS, HEADS, values).startswith("Attention")


@pytest.mark.parametrize("least", [-1e30, np.finfo("float32").min])
def test_a_later_mask_replaces_an_earlier_one(least):
    """The second row is masked whole, in part twice, and so weighs all keys alike."""
    future, padding = np.array([[False, True], [False, True]]), np.array([[False], [True]])

    def define(n, *qkv):
        return attend(n, *qkv, lambda n, s: n.select(padding, least, n.select(future, least, s)))

    assert names(define, HEADS, HEADS, HEADS) == "Attention"


def test_a_finite_mask_needs_no_guard():
    def define(n, q, k, v):
        hidden = np.array([[False, True], [True, True]])
        return attend(n, q, k, v, lambda n, s: n.select(hidden, -3e38, s), guard)

    assert names(define, HEADS, HEADS, HEADS) == "Attention"


def test_attention_with_heads_folded_into_the_batch():
    def define(n, q, k, v, mask):
        scores = n.add(n.reshape(n.mat_mul(q, k, transpose_b=True), [2, 3, 5, 5]), mask)
        return n.mat_mul(n.reshape(n.softmax(scores), [6, 5, 5]), v)

    assert "Attention" in names(define, (6, 5, 4), (6, 5, 4), (6, 5, 4), (2, 1, 1, 5))
    assert "Attention" not in names(define, (6, 5, 4), (1, 5, 4), (6, 5, 4), (2, 1, 1, 5))


@pytest.mark.parametrize(("bias", "is_fused"), [((1, 3, 5, 5), True), ((8, 1, 5, 5), False)])
def test_attention_with_a_bias_and_a_mask_for_each_window(bias, is_fused):
    """As in Swin, where two pictures of four windows are one batch but for the mask."""

    def define(n, q, k, v):
        scores = n.add(n.mat_mul(q, k, transpose_b=True), weights(*bias))
        scores = n.add(n.reshape(scores, [2, 4, 3, 5, 5]), weights(1, 4, 1, 5, 5))
        return n.mat_mul(n.softmax(n.reshape(scores, [8, 3, 5, 5])), v)

    assert ("Attention" in names(define, *[(8, 3, 5, 4)] * 3)) == is_fused


# ---- Layout ----


def first_conv(n, x):
    return n.transpose(conv(n, n.transpose(x, [0, 2, 3, 1]), padding="same"), [0, 3, 1, 2])


def shuffle(n, x):
    groups = n.reshape(x, [-1, 2, 2, 6, 6])
    return n.reshape(n.transpose(groups, [0, 2, 1, 3, 4]), [-1, 4, 6, 6])


BETWEEN = {
    "residual": lambda n, x: n.add(x, first_conv(n, relu(n, x))),
    "constant": lambda n, x: n.prelu(x, weights(4, 1, 1)),
    "excite": lambda n, x: n.mul(x, n.sigmoid(first_conv(n, mean(n, x, [2, 3])))),
    "split": lambda n, x: n.concat(n.split(x, [1, 3], axis=1)[::-1], axis=1),
    "slice": lambda n, x: n.slice(x, [0, 0, 1], [9, 4, 4]),
    "pad": lambda n, x: n.pad(x, [[0, 0], [0, 0], [1, 2], [0, 1]], mode="reflect"),
    "softmax": lambda n, x: n.softmax(x, axis=1),
    "normalize": lambda n, x: n.normalize(x, weights(4, 1, 1), first_axis=2),
    "resize": lambda n, x: n.resize(x, scales=[1.0, 1.0, 2.0, 1.5]),
    "shape": lambda n, x: n.resize(
        relu(n, x), n.mul(n.slice(n.shape(x), [2], [4]), 2), axes=[2, 3]
    ),
    "shuffle": shuffle,
    "squeeze": lambda n, x: n.unsqueeze(n.reduce(x, [2]), [3]),
}


@pytest.mark.parametrize("between", BETWEEN)
def test_channels_first_pays_only_at_its_edges(between):
    def define(n, x):
        return first_conv(n, BETWEEN[between](n, first_conv(n, x)))

    layers = names(define, (None, 4, 6, 6), tolerance=1e-4).split()
    assert layers[0] == layers[-1] == "Transpose" and "Transpose" not in layers[1:-1]
    assert ("ChannelShuffle" in layers) == (between == "shuffle")


def test_a_transpose_is_not_sunk_where_that_costs_more():
    assert names(lambda n, x: n.tile(n.transpose(x), [2, 2]), (2, 3)) == "Transpose Tile"
    assert names(lambda n, x, y: n.add(n.transpose(x), y), (2, 3), (3, 2)) == "Transpose add"


def test_a_cache_that_is_an_output_is_not_transposed():
    def define(n, cache, step):
        grown = n.concat(cache, n.transpose(step))
        return [grown, n.exp(n.transpose(grown))]

    assert names(define, (9, 3), (3, 2)) == "Transpose Concat exp Transpose"


def test_a_transpose_through_folded_batches():
    def define(n, x, order=(0, 1, 3, 2)):
        dims = n.shape(x)
        folded = n.reshape(x, n.concat(np.array([-1]), n.slice(dims, [-2], [4])))
        return n.reshape(n.transpose(folded, [0, 2, 1]), n.gather(dims, order))

    assert names(define, (None, 3, None, 4)) == "Transpose"
    assert "Reshape" in names(lambda n, x: define(n, x, (1, 0, 3, 2)), (None, 3, None, 4))


def test_transposes_turn_into_something_cheaper():
    assert names(lambda n, x: n.transpose(n.transpose(x), [1, 0, 2]), (2, 3, 4)) == "Transpose"
    assert names(lambda n, x: n.transpose(x, [0, 2, 1]), (None, 1, 4)) == "Reshape"
    assert names(lambda n, *ab: n.mat_mul(*map(n.transpose, ab)), (2, 3), (4, 2)) == "MatMul"


# ---- Integers ----


def quantize(n, x, scale=0.05, zero_point=120):
    return n.convert(x, dtype="uint8", quantization=(scale, zero_point))


def qdq_conv(n, x, bias, scales=(0.01, 0.02, 0.01, 0.03)):
    filters = n.constant(weights(4, 4, 3, 3, dtype="int8"), quantization=(scales, 0, 0))
    x, filters = (n.transpose(n.convert(t), [0, 2, 3, 1]) for t in (x, filters))
    return n.transpose(n.conv(x, filters, bias), [0, 3, 1, 2])


FIRST = ((1, 4, 6, 6), *INT8)


def test_a_quantised_group_is_one_integer_conv():
    def stored_bias(n):
        units = np.float32(0.05) * np.float32([0.01, 0.02, 0.01, 0.03])
        return n.convert(n.constant([9000, -70, 0, 4], "int32", (units,)))

    for bias in (stored_bias, lambda _: 9 * weights(4), lambda _: None):

        def define(n, x, bias=bias):
            return quantize(n, relu(n, qdq_conv(n, x, bias(n))), 0.3)

        layers = optimized(define, FIRST, steps=1)
        assert [layer.type for layer in layers] == ["Transpose", "Conv", "Transpose"]
        assert layers[1].inputs[0].quantization and layers[1].outputs[0].quantization


def test_a_bias_that_no_integer_holds_stays_float():
    def define(n, x):
        return quantize(n, qdq_conv(n, x, weights(4), (0.01, 1e-12, 0.01, 0)), 0.3)

    assert names(define, FIRST, steps=1).split()[:3] == ["Transpose", "Conv", "add"]


def test_a_product_with_a_float_result_sums_integers():
    layers = optimized(lambda n, x: qdq_conv(n, x, None), FIRST)
    assert (layers[1].inputs[0].type, layers[1].outputs[0].type) == ("int8", "float32")


@pytest.mark.parametrize(
    ("between", "layers", "steps"),
    [
        (lambda n, x: n.add(x, n.reverse(x, [1])), "Reverse add", 1),
        (lambda n, x: n.pool(x, op="average", size=2), "Pool", 1),
        (lambda n, x: n.sigmoid(x), "sigmoid", 0),
        (lambda n, x: n.pool(x, size=2), "Convert Pool", 0),
        (lambda n, x: spatial_pad(n, x, value=0.7), "Convert Pad", 0),
        (lambda n, x: n.concat(x, n.tanh(x)), "Convert tanh Concat", 0),
        (lambda n, x: n.mul(x, weights(4)), "Convert mul Convert", 0),
    ],
)
def test_other_quantised_groups(between, layers, steps):
    def define(n, x):
        return quantize(n, between(n, n.convert(x)), 0.07)

    assert names(define, (PICTURE, *INT8), steps=steps) == layers


def test_only_exact_converts_cancel():
    def there_and_back(scale):
        def define(n, x):
            signed = n.convert(n.abs(x), dtype="int8", quantization=(scale, -8))
            return quantize(n, signed)

        return names(define, ((99,), "uint8", (0.05, 120)))

    assert there_and_back(0.05) == "abs"
    assert there_and_back(0.2) == "abs Convert Convert"


def test_inner_bytes_have_one_type_whatever_the_model_uses():
    def inner_types(dtype, zero_point):
        def define(n, x):
            y = integer_conv(n, x, dtype, (0.4, zero_point))
            return integer_conv(n, n.add(n.reverse(y, [1]), 3.0), dtype, (2.0, zero_point))

        layers = optimized(define, (PICTURE, dtype, (0.05, zero_point)))
        assert len(layers) == 4
        return {layer.outputs[0].type for layer in layers[:-1]}

    assert len(inner_types("int8", -9) | inner_types("uint8", 9)) == 1


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_bytes_that_a_cast_sees_keep_their_type(dtype):
    def define(n, x):
        return n.cast(n.reverse(integer_conv(n, x, dtype), [1]), dtype="int32")

    assert optimized(define, (PICTURE, *INT8))[0].outputs[0].type == dtype


@pytest.mark.parametrize("shared", [False, True])
def test_a_branch_of_products_runs_after_its_shortcut(shared):
    def define(net, x, narrow):
        main = conv(net, conv(net, x, padding="same"), padding="same")
        total = net.add(net.pad(narrow, [[0, 0], [0, 0], [0, 0], [0, 2]]), main)
        return [total, main] if shared else total

    expected = "Conv Conv Pad add" if shared else "Pad Conv Conv add"
    assert names(define, PICTURE, (1, 6, 6, 2)) == expected


@pytest.mark.parametrize("axis", [0, 1])
def test_scales_for_each_channel_become_elementwise_layers(axis):
    scales = ulna.Quantization([0.011, 0.3, 2e-6], [-7, 100, 0], axis)
    reals = weights(3, 3, 40)
    reals[:, :, :3] = np.nan, np.inf, -np.inf

    def define(net, x, steps):
        return [
            net.convert(x, dtype="int8", quantization=scales),
            net.convert(steps, dtype="float32"),
        ]

    layers = optimized(define, reals, ((3, 3, 40), "int8", scales), tolerance=0)
    assert {layer.backend for layer in layers} == {"CpuAcc"}


@pytest.mark.parametrize("axis", [1, 2])
def test_a_flatten_around_a_softmax_of_the_last_axis_goes(axis):
    def define(net, x):
        return net.reshape(net.softmax(net.flatten(x, axis=axis)), net.shape(x))

    assert (names(define, ((None, None, None), "float32")) == "Softmax") == (axis == 2)
