"""What the TFLite reader makes of unusual, wrong and damaged files."""

import contextlib
import copy
import re

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import ulna
from support import ROOT, assert_same, random_array, scaled
from tflite_cases import MAKERS, Draw
from tflite_writer import (
    Graph,
    Operator,
    constant,
    fed,
    one_operator,
    options,
    pack,
    result,
    run_litert,
    to_schema,
    write,
)


def run(graph, backends=None):
    return [y.tolist() for y in ulna.load(write(graph), backends=backends).run(*graph.arrays)]


def layer_types(graph):
    return [layer.type for layer in ulna.Network.load(write(graph)).layers]


def pointwise(x, weights):
    table = options("Conv2D", strideW=1, strideH=1)
    return Operator("CONV_2D", [x, weights, None], result(), table)


# ---- Mistakes that other engines have made ----


def test_integers_do_not_pass_through_float(backends):
    for value in (np.int32(2**24 + 1), np.int64(2**53 + 1)):
        y = result(value.dtype.name)
        assert run(one_operator("FILL", [[2], fed(value)], y), backends) == [[value] * 2]
        assert run(one_operator("BROADCAST_TO", [fed(value), [2]], y), backends) == [[value] * 2]


def test_a_broadcast_operand_keeps_its_side(backends):
    assert run(one_operator("SUB", [fed([[5.0, 7.0]]), [1.0]], result()), backends) == [[[4, 6]]]
    assert run(one_operator("SUB", [[1.0], fed([[5.0, 7.0]])], result()), backends) == [[[-4, -6]]]


def test_a_suppressed_box_does_not_suppress(backends):
    boxes = fed([[0, x, 1, x + 1] for x in (0, 0.3, 0.6)])
    inputs, outputs = [boxes, fed([0.9, 0.8, 0.7]), 3, 0.5, 0.0], [result("int32") for _ in "ab"]
    chosen, count = run(one_operator("NON_MAX_SUPPRESSION_V4", inputs, outputs), backends)
    assert chosen[:count] == [0, 2]


@pytest.mark.parametrize("unset", ["builtinCode", "deprecatedBuiltinCode"])
def test_the_larger_code_counts(unset):
    model = to_schema(Graph([pointwise(fed([[[[3.0]]]]), [[[[2.0]]]])]))
    setattr(model.operatorCodes[0], unset, 0)
    assert ulna.load(pack(model)).run([[[[3.0]]]])[0].item() == 6


@pytest.mark.parametrize(
    "shape", [[], [constant([2, 1])], [fed([2, 1])], [constant(0)], [result("int32")]]
)
def test_each_source_of_a_shape(backends, shape):
    table = None if shape and shape[0].shape else options("Reshape", newShape=[2, 1])
    graph = one_operator("RESHAPE", [fed([1.0, 2.0]), *shape], result(), table)
    assert run(graph, backends) == [[[1], [2]]]


def test_the_old_way_to_reshape_to_a_scalar():
    table = options("Reshape", newShape=[0])
    assert run(one_operator("RESHAPE", [fed([7.0])], result(), table)) == [7]


def test_leading_dimensions_are_kept(rng, backends):
    x, weights = random_array(rng, (1, 20, 8)), random_array(rng, (2, 8))
    table = options("FullyConnected", keepNumDims=True)
    graph = one_operator("FULLY_CONNECTED", [fed(x), weights, None], result(), table)
    assert_same(ulna.load(write(graph), backends=backends).run(x), [x @ weights.T])


def test_outputs_keep_their_own_shapes_in_any_order(backends):
    parts = [result(), result()]
    split = Operator("SPLIT_V", [fed([1.0, 2.0, 3.0]), [1, 2], 0], parts)
    assert run(Graph([split], outputs=parts[::-1]), backends) == [[2, 3], [1]]


def test_weights_need_not_be_stored(backends):
    x, made = fed([[[[3.0]]]]), result(shape=[1, 1, 1, 1])
    dequantize = Operator("DEQUANTIZE", [constant(np.int8([[[[4]]]]), (0.5, 0))], made)
    assert run(Graph([dequantize, pointwise(x, made)]), backends) == [[[[[6]]]]]
    assert run(Graph([pointwise(x, fed([[[[2.0]]]]))]), backends) == [[[[[6]]]]]


@pytest.mark.parametrize(("name", "cell", "pooled"), [("AVERAGE", 4.0, 1), ("MAX", -4.0, 0)])
def test_padding_before_a_pool_counts(backends, name, cell, pooled):
    pad = Operator("PAD", [fed([[[[cell]]]]), [[0, 0], [0, 1], [0, 1], [0, 0]]], result())
    table = options("Pool2D", padding=1, strideW=1, strideH=1, filterWidth=2, filterHeight=2)
    graph = Graph([pad, Operator(f"{name}_POOL_2D", pad.outputs, result(), table)])
    assert run(graph, backends) == [[[[[pooled]]]]]


def test_swish_far_from_zero(backends):
    x, gate = fed([-7e29] * 40), result()
    [y] = run(
        Graph([Operator("LOGISTIC", [x], gate), Operator("MUL", [x, gate], result())]), backends
    )
    assert np.signbit(y).all() and not np.any(y)


def test_max_keeps_nan(backends):
    assert np.isnan(run(one_operator("REDUCE_MAX", [fed([7, np.nan, 4]), [0]], result()), backends))


def test_an_unknown_option_is_refused():
    table = options("FullyConnected", quantSpec=[1])
    with pytest.raises(ulna.UnsupportedError, match=r"FULLY_CONNECTED.*option 5"):
        run(one_operator("FULLY_CONNECTED", [fed([[1.0]]), [[1.0]]], result(), table))


def test_a_fused_tanh_counts(backends):
    table = options("Add", fusedActivationFunction=4)
    [y] = run(one_operator("ADD", [fed(0.25), 0.5], result(), table), backends)
    assert y == pytest.approx(np.tanh(0.75))


# ---- Lowering ----


def test_common_cases_take_few_layers():
    x, weights = fed(np.ones((2, 3), "float32")), np.ones((4, 3), "float32")
    assert layer_types(one_operator("FULLY_CONNECTED", [x, weights], result())) == ["MatMul"]
    table = options("StridedSlice", beginMask=1, endMask=1, shrinkAxisMask=2)
    graph = one_operator("STRIDED_SLICE", [x, [0, -1], [0, 0], [1, 1]], result(), table)
    assert layer_types(graph) == ["Slice", "Squeeze"]


def test_strided_slice_with_lengths():
    table = options("StridedSlice", offset=True)
    graph = one_operator(
        "STRIDED_SLICE", [fed(range(9)), fed([2]), [3], [1]], result("int32"), table
    )
    assert run(graph) == [[2, 3, 4]]


@pytest.mark.parametrize("name", ["CONV_2D", "DEPTHWISE_CONV_2D", "AVERAGE_POOL_2D", "MEAN"])
def test_inputs_resize(name, rng, backends):
    graph = MAKERS[name](Draw(name, rng, "float32")).graph
    model, (x, *others) = ulna.load(write(graph), backends=backends), graph.arrays
    assert model.inputs[0].shape == x.shape
    larger = random_array(rng, [size + 2 for size in x.shape[:-1]] + [x.shape[-1]])
    assert_same(model.run(larger, *others), run_litert(write(graph), [larger, *others]))


def test_channels_that_the_converter_left_open(rng, backends):
    x, weights = random_array(rng, (1, 2, 2, 3)), random_array(rng, (1, 1, 1, 3))
    table = options("DepthwiseConv2D", strideW=1, strideH=1, depthMultiplier=1)
    open_input = fed(x[..., :1], shapeSignature=[1, 2, 2, -1])
    graph = one_operator("DEPTHWISE_CONV_2D", [open_input, weights], result(), table)
    assert_same(ulna.load(write(graph), backends=backends).run(x), [x * weights])


def test_an_empty_constant_needs_no_buffer():
    table = options("Concatenation")
    assert run(one_operator("CONCATENATION", [result(shape=[0]), fed([1.0])], result(), table)) == [
        [1]
    ]


# ---- Wrong and damaged files ----


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("edgetpu", "compiled for the Edge TPU.*edgetpu_compiler"),
        ("ethosu_vela", "compiled by Vela"),
        ("flex_multinomial", "FlexMultinomial.*SELECT_TF_OPS"),
        ("flex_tokenizer", "FlexRaggedRange.*SELECT_TF_OPS"),
        ("lfs_pointer", "git lfs pull"),
    ],
)
def test_files_brought_by_mistake(models, name, message):
    with pytest.raises(ulna.Error, match=message):
        ulna.load(models / f"wrong_{name}.tflite")


def test_all_unsupported_operators_are_listed_once():
    names = ["Mine", "HASHTABLE_FIND", "ADD", "Mine", "ABS"]
    model = to_schema(Graph([Operator(name, [fed(1.0)], result()) for name in names]))
    model.operatorCodes[-1].builtinCode = 999
    with pytest.raises(ulna.UnsupportedError, match=r"s: Mine, HASHTABLE_FIND, builtin 999\. "):
        ulna.load(pack(model))


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ({"inputs": [0, 9]}, "tensor 9 does not exist"),
        ({"inputs": [0, -1]}, "input 1 is missing"),
        ({"inputs": [0, 2]}, "'t2' is used before it is made"),
        ({"outputs": [0]}, "'t0' already has a value"),
        ({"opcodeIndex": 4}, "has code 4"),
        ({"shape": [3]}, "needs 12 bytes, but its buffer has 8"),
        ({"shape": [1] * 9}, "rank 9"),
        ({"shape": [2**31 - 1] * 3}, "over the limit"),
        ({"buffer": 7}, "buffer 7 does not exist"),
        ({"type": schema.TensorType.STRING}, "'t1': it holds strings"),
    ],
)
def test_faults_are_named(edit, message):
    model = to_schema(one_operator("ADD", [fed([1.0, 2.0]), [1.0, 2.0]], result()))
    vars(model.subgraphs[0].operators[0]).update(edit)
    vars(model.subgraphs[0].tensors[1]).update(edit)
    with pytest.raises(ulna.Error, match=message):
        ulna.load(pack(model))


def test_an_input_has_a_scale_for_each_channel():
    x = fed(np.zeros((5, 1), "int8"), ([0.5, 0.25], 0))
    with pytest.raises(ulna.Error, match="needs 5 scales, not 2"):
        ulna.load(write(one_operator("DEQUANTIZE", [x], result())))


def test_a_cut_off_file_is_named_as_such(models):
    whole = (models / "hello_world_f32.tflite").read_bytes()
    for size in range(8, len(whole) - 4, 7):
        with pytest.raises(ulna.ModelError, match="cut off"):
            ulna.load(whole[:size])


def test_one_large_table_named_many_times_is_refused():
    class Shared(schema.TensorT):
        def Pack(self, builder: flatbuffers.Builder):
            self.offset = getattr(self, "offset", None) or super().Pack(builder)
            return self.offset

    model = to_schema(one_operator("ABS", [fed(1.0)], result()))
    model.subgraphs[0].tensors += [Shared(name="x" * 100_000)] * 20_000
    with pytest.raises(ulna.LimitError, match="far more than"):
        ulna.load(pack(model))


ODD_NUMBERS = [0, 1, 2, 3, 9, 40, -1, -2, -9, 2**31 - 1, -(2**31)]


def with_a_bad_byte(rng, whole):
    damaged = np.frombuffer(whole, "uint8").copy()
    words = rng.integers(2, min(len(whole), 800) // 4, rng.integers(1, 3))
    damaged[4 * words + rng.choice([0, 0, 2, 3])] = rng.choice([0, 1, 2, 3, 8, 127, 255])
    return damaged.tobytes()


def with_a_bad_field(rng, graph):
    """A well-formed FlatBuffer, with an odd number or a list of the wrong length somewhere."""
    model = to_schema(copy.deepcopy(graph))
    operator, tensors = rng.choice(model.subgraphs[0].operators), model.subgraphs[0].tensors
    table, tensor = operator.builtinOptions or operator.builtinOptions2, rng.choice(tensors)
    fields = [(operator, "inputs"), (operator, "outputs"), (tensor, "shape"), (tensor, "type")]
    settings = getattr(table, "__dict__", {}).items()
    fields += [(table, name) for name, value in settings if not isinstance(value, str)]
    owner, name = fields[rng.integers(len(fields))]
    value, odd = getattr(owner, name), int(rng.choice(ODD_NUMBERS))
    if np.ndim(value):
        at = rng.integers(len(value) + 1)
        value = [*value[:at], *[odd] * rng.choice([0, 1, 1, 9]), *value[at + rng.integers(2) :]]
    elif value is not None:
        value = int(rng.integers(23)) if name == "type" else odd
    setattr(owner, name, value)
    try:
        return pack(model)
    except TypeError:  # the field cannot hold that number
        return write(graph)


@pytest.mark.parametrize("name", sorted(MAKERS))
def test_damage_gives_an_error_or_a_model(name, rng):
    for _ in range(scaled(2)):
        graph = MAKERS[name](Draw(name, rng)).graph
        whole = write(graph)
        assert ulna.Network.load(whole).outputs
        for _ in range(8):
            for damaged in with_a_bad_byte(rng, whole), with_a_bad_field(rng, graph):
                with contextlib.suppress(ulna.Error):
                    ulna.Network.load(damaged)


# ---- The tables ----


def test_the_tables_agree_with_the_schema_and_the_docs():
    source = "".join(p.read_text() for p in (ROOT / "src/formats/tflite").glob("*.c"))
    rows = re.findall(r'\{"(\w+)",\s+(\d+|TFLITE_CUSTOM)([,}])', source)
    builtins = {name: int(code) for name, code, _ in rows if code.isdigit()}
    known = {name: code for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
    del known["CUSTOM"], known["PLACEHOLDER_FOR_GREATER_OP_CODES"]
    assert builtins == known

    page = (ROOT / "docs/operators.md").read_text()
    listed = page.split("## TFLite")[1].split("\n## ")[0].split("### Not supported")
    for text, ending in zip(listed, ",}", strict=True):
        cells = " ".join(re.findall(r"^\|[^|]*\|([^|]*)\|$", text, re.MULTILINE))
        names = {name for name, _, end in rows if end == ending} - {"CUSTOM"}
        assert set(re.findall(r"`(\w+)`", cells)) == names
