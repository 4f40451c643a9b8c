"""Language models' caches: the forms that exporters write, and updates in place."""

import mmap
import resource

import numpy as np
import pytest
from flatbuffers import flexbuffers

import tflite_writer as tflite
import ulna
from onnx_writer import by_specification, check, floats, layers, load, parse, peer, single
from support import assert_equal, assert_same, random_array

HEADS = {"num_heads": 4, "kv_num_heads": 2}
DEPTH = 16


def grouped(rng, steps, used, rows, *more, variable=7, **attributes):
    """GroupQueryAttention of `steps` new tokens, after `used` of a cache's rows."""
    inputs = [random_array(rng, (1, steps, heads * DEPTH)) for heads in (4, 2, 2)]
    inputs += [*random_array(rng, (2, 1, 2, rows, DEPTH))]
    for cache in inputs[3:]:
        cache[:, :, used:] = 0
    inputs += [np.int32([used + steps - 1]), np.int32(used + steps), *more]
    operator = "com.microsoft.GroupQueryAttention"
    return single(
        operator, inputs, outputs=3, variable=variable, sized=False, **HEADS, **attributes
    )


TABLES = list(floats(2, 40, DEPTH // 2))


@pytest.mark.parametrize(("steps", "used"), [(5, 0), (1, 9), (3, 9)])
@pytest.mark.parametrize("spare", [0, 6])
@pytest.mark.parametrize("feature", ["plain", "window", "positions", "bias", "sinks", "norms"])
def test_grouped_attention_is_one_layer(rng, steps, used, spare, feature):
    more, attributes = {
        "plain": ([], {}),
        "window": (TABLES, {"do_rotary": 1, "local_window_size": 4, "softcap": 0.8}),
        "positions": ([*TABLES, np.arange(steps)[None] + 11], {"do_rotary": 1}),
        "bias": ([None] * 3 + [floats(1, 4, steps, used + steps)], {}),
        "sinks": ([None] * 4 + [floats(4)], {}),
        "norms": ([None] * 7 + [*floats(2, DEPTH)], {}),
    }[feature]
    rows = used + steps + spare if spare else used
    model, *inputs = grouped(rng, steps, used, rows, *more, **attributes)
    if feature == "norms":  # which ONNX Runtime has on GPUs alone
        normal = [x.reshape(1, steps, -1, DEPTH) for x in inputs[:2]]
        normal = [
            (x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * w).reshape(1, steps, -1)
            for x, w in zip(normal, more[-2:], strict=True)
        ]
        expected = peer(grouped(rng, steps, used, rows)[0], *normal, *inputs[2:])
        assert_same(load(model).run(*inputs), expected)
    else:
        check(model, *inputs)
    assert layers(model).count("CachedAttention") == 1
    assert not {"Softmax", "MatMul", "Attention"} & set(layers(model))


def test_a_sliding_cache_evicts_as_onnx_runtime_does(rng, backends):
    settings = {"local_window_size": 4, "sliding_window_cache": 1, "do_rotary": 1}
    model, *inputs = grouped(rng, 1, 0, 7, *TABLES, **settings)
    whole = load(grouped(rng, 1, 0, 0, *TABLES, local_window_size=4, do_rotary=1)[0])
    ours = load(model, backends=backends)
    caches, history, used = inputs[3:5], [np.zeros((1, 2, 0, DEPTH), "float32")] * 2, 0
    for steps in [3, 1, 1, 1, 1, 1, 2, 1, 1, 3, 1, 1, 1]:
        new = grouped(rng, steps, used, 0)[1:]
        y, *_ = ours.run(*new[:3], *caches, *new[5:], out=[None, *caches])
        expected, *history = whole.run(*new[:3], *history, *new[5:])
        assert_same([y], [expected])
        used += steps


def test_a_full_cache_is_refused_before_it_is_written(rng, backends):
    model, *inputs = grouped(rng, 3, 6, 8)
    inputs[6] = np.int32(8)
    before = inputs[3].copy()
    with pytest.raises(ulna.LimitError, match="the cache is full: it has 8 rows"):
        load(model, backends=backends).run(*inputs, out=[None, *inputs[3:5]])
    assert_equal(inputs[3], before)


# ---- In place ----


def updates(rng, form):
    """A model that writes row 5 of a cache, its inputs, and the position of the cache in them."""
    cache, row = random_array(rng, (1, 2, 4000, DEPTH)), random_array(rng, (1, 2, 1, DEPTH))
    if form == "DYNAMIC_UPDATE_SLICE":
        graph = tflite.one_operator(
            form, [*map(tflite.fed, (cache, row, np.int32([0, 0, 5, 0])))], tflite.result()
        )
        return tflite.write(graph), graph.arrays, 0
    if form == "GroupQueryAttention":
        model, *inputs = grouped(rng, 1, 5, 4000)
        return model.SerializeToString(), inputs, 3
    places = {
        "TensorScatter": [row, np.int64([5])],
        "ScatterND": [np.int64([[0, 0, 5], [0, 1, 5]]), row[0, :, 0]],
    }[form]
    model, *inputs = single(form, [cache, *places], 24, variable=3)
    return model.SerializeToString(), inputs, 0


FORMS = ["GroupQueryAttention", "TensorScatter", "ScatterND", "DYNAMIC_UPDATE_SLICE"]


@pytest.mark.parametrize("form", FORMS)
def test_a_cache_that_is_bound_over_itself_is_touched_only_where_it_is_used(rng, form):
    """The rows from 256 on lie in pages that the system has not yet had to provide."""
    file, inputs, first = updates(rng, form)
    model = ulna.load(file, threads=1)
    count = 2 if form == "GroupQueryAttention" else 1
    expected = model.run(*inputs)

    def run_in_place(fill):
        caches = []
        for cache in inputs[first : first + count]:
            caches.append(
                np.frombuffer(mmap.mmap(-1, cache.nbytes), "float32").reshape(cache.shape)
            )
            caches[-1][:, :, :fill] = cache[:, :, :fill]
        given = [*inputs[:first], *caches, *inputs[first + count :]]
        faults = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
        outputs = model.run(*given, out=[None] * (len(expected) - count) + caches)
        return outputs, resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - faults

    assert_same(run_in_place(4000)[0], expected, 0)
    untouched = inputs[first].nbytes * count // mmap.PAGESIZE // 2
    assert min(run_in_place(256)[1] for _ in range(5)) < untouched // 2


def test_a_cache_with_another_reader_is_copied(rng, backends):
    model = parse(
        """g (float[4, 3] cache, float[1, 3] row) => (float[4, 3] new, float[4, 3] gap) {
            new = ScatterND(cache, at, row)
            gap = Sub(new, cache)
        }""",
        at=np.int64([[2]]),
    )
    cache, row = floats(4, 3), floats(1, 3)
    expected = by_specification(model, cache, row)
    assert_same(load(model, backends=backends).run(cache, row, out=[cache, None]), expected)


# ---- Spelled out ----

REPEAT = """
    {0}5 = Unsqueeze(present_{0}, two)
    {0}_shape = Shape(present_{0})
    {0}_rows = Slice({0}_shape, two, four)
    {0}_wide = Concat<axis = 0>(grouped, {0}_rows)
    {0}_flat = Concat<axis = 0>(heads, {0}_rows)
    {0}_each = Expand({0}5, {0}_wide)
    {0}_all = Reshape({0}_each, {0}_flat)"""
SPELLED_OUT = f"""g (float[1, 4, S, 16] q, float[1, 2, S, 16] k, float[1, 2, S, 16] v,
        float[1, 2, P, 16] past_k, float[1, 2, P, 16] past_v, float[1, 1, S, T] mask)
        => (float[1, 4, S, 16] y, float[1, 2, T, 16] present_k, float[1, 2, T, 16] present_v) {{
    present_k = Concat<axis = -2>(past_k, k)
    present_v = Concat<axis = -2>(past_v, v)
    {REPEAT.format("k")}
    {REPEAT.format("v")}
    turned = Transpose<perm = [0, 1, 3, 2]>(k_all)
    products = MatMul(q, turned)
    scores = Mul(products, scale)
    masked = Add(scores, mask)
    weights = Softmax<axis = -1>(masked)
    y = MatMul(weights, v_all)
}}"""


@pytest.mark.parametrize(("steps", "past"), [(6, 0), (1, 7), (3, 140)])
def test_attention_with_repeated_heads_is_recognised(rng, steps, past):
    lists = {"two": [2], "four": [4], "grouped": [1, 2, 2], "heads": [1, 4]}
    model = parse(SPELLED_OUT, scale=np.float32(0.25), **lists)
    shapes = [(4, steps), (2, steps), (2, steps), (2, past), (2, past)]
    hidden = np.triu(np.full((1, 1, steps, past + steps), np.finfo("float32").min), past + 1)
    check(model, *(random_array(rng, (1, *shape, DEPTH)) for shape in shapes), hidden)
    assert layers(model) == ["CachedAttention"]


def litert_decoder(weights):
    """A layer as LiteRT's PyTorch converter writes it, with a signature for 1 token and for 4."""

    def signature(name, steps, called=()):
        x, caches = tflite.fed(floats(1, steps, 32)), [*map(tflite.fed, floats(2, 1, 12, 1, 32))]
        start, mask = tflite.fed(np.int32([0] * 4)), tflite.fed(floats(1, 1, steps, 12))
        product = tflite.Operator(
            "FULLY_CONNECTED",
            [x, weights, None],
            tflite.result(shape=x.shape),
            tflite.options("FullyConnected", keepNumDims=True),
        )
        row = tflite.result(shape=(1, steps, 1, 32))
        operators = [product, tflite.Operator("RESHAPE", [*product.outputs, row.shape], row)]
        updated = [tflite.result(shape=cache.shape) for cache in caches]
        for cache, new in zip(caches, updated, strict=True):
            operators.append(tflite.Operator("DYNAMIC_UPDATE_SLICE", [cache, row, start], new))
        table = tflite.options("StableHLOComposite", name="odml.scaled_dot_product_attention")
        table.decompositionSubgraphIndex = 2
        table.compositeAttributes = list(flexbuffers.Dumps({"scale": 0.125}))
        y = tflite.result(shape=row.shape)
        operators.append(tflite.Operator("STABLEHLO_COMPOSITE", [row, *updated, mask], y, table))
        return tflite.Graph(operators, [x, *caches, start, mask], [y, *updated], called, name)

    unused = tflite.one_operator("ABS", [tflite.fed(floats(1))], tflite.result())
    return tflite.write(signature("decode", 1, [signature("prefill", 4), unused]))


def test_the_signatures_of_a_litert_decoder_share_one_cache(rng, backends):
    weights = floats(32, 32)
    model = ulna.load(litert_decoder(tflite.constant(weights)), backends=backends)
    model.keep("out1", "in1")
    model.keep("out2", "in2")
    tokens = random_array(rng, (1, 7, 32))
    rows = tokens[0] @ weights.T
    scores = np.exp(np.where(np.tri(7), rows @ rows.T * 0.125, -np.inf))
    expected = scores / scores.sum(1, keepdims=True) @ rows
    for first, end in (0, 4), (4, 5), (5, 6), (6, 7):
        mask = np.where(np.tri(7, 12)[None, None, first:end], 0, -np.inf).astype("float32")
        name = "prefill" if end - first > 1 else "decode"
        [y] = model.run(tokens[:, first:end], np.int32([0, first, 0, 0]), mask, signature=name)
        assert_same([y[0, :, 0]], [expected[first:end].astype("float32")])


# ---- Experts ----


def test_quantised_experts_need_not_normalise_their_shares(rng):
    """ONNX Runtime's QMoE always does, so its MoE is the oracle."""
    x, router = floats(5, 32), floats(5, 4)
    codes = [random_array(rng, (4, n, 32), "uint8") for n in (64, 32)]
    scales = [random_array(rng, each.shape[:2], bounds=(0.002, 0.004)) for each in codes]
    up, down = ((c - np.float32(128)) * s[..., None] for c, s in zip(codes, scales, strict=True))
    settings = {"activation_type": "swiglu", "swiglu_fusion": 1, "k": 2, "variable": 2}
    inputs = [x, router, codes[0], scales[0], None, codes[1], scales[1]]
    model, *_ = single("com.microsoft.QMoE", inputs, expert_weight_bits=8, **settings)
    expected = peer(*single("com.microsoft.MoE", [x, router, up, None, down], **settings))
    assert_same(load(model).run(x, router), expected)
