"""The com.microsoft operators, attribute by attribute, against their schemas and ONNX Runtime."""

import re

import numpy as np
import onnx
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

import ulna
from onnx_writer import check, code, load, single
from support import ROOT, random_array

RNG = np.random.default_rng(0)
SCHEMAS = {s.name: s for s in get_all_operator_schema() if s.domain == "com.microsoft"}


def floats(*shape):
    return random_array(RNG, shape)


def scales(*shape):
    return random_array(RNG, shape, bounds=(0.002, 0.01))


def uint8(*shape):
    return random_array(RNG, shape, "uint8")


def int8(*shape):
    return random_array(RNG, shape, "int8", (-60, 60))


class Refused(dict):
    """Attributes that turn on a feature which Ulna lacks."""


def each(**values):
    return [{name: value} for name, choices in values.items() for value in choices]


IN, OUT = code(0.05, 120), code(0.08, 100)
BYTES, REALS, TOKENS = uint8(2, 4, 4, 4), floats(2, 4, 4, 4), floats(2, 3, 8)
OTHER = uint8(2, 4, 4, 4), *code(0.03, 7)
IDS = np.int32([[[1, 3, 0]], [[0, 1, 1]]])
MASK = np.int32([[1, 1, 0], [0, 1, 1]])
WINDOWS = [
    *each(pads=[[1, 0, 0, 1]], strides=[[3, 2]], auto_pad=["VALID", "SAME_UPPER", "SAME_LOWER"]),
    {"kernel_shape": [2, 2]},
]
CEILING = {"ceil_mode": 1, "strides": [3, 3], "kernel_shape": [3, 2], "pads": [1, 0, 0, 1]}
EPSILON = each(epsilon=[0.5])
TRANSPOSES = each(transA=[1], transB=[1], alpha=[0.5])
ATTENTION = each(scale=[0.0, 0.7], mask_filter_value=[-1.0], unidirectional=[1], num_heads=[4])
NO_ROTARY = [
    *each(do_rotary=[0], past_present_share_buffer=[0]),
    Refused(do_rotary=1),
    Refused(past_present_share_buffer=1),
]
ACTIVATIONS = each(activation=["Relu", "Sigmoid", "Tanh"])
SWIGLU = {"activation_type": "swiglu", "swiglu_fusion": 1, "k": 2, "normalize_routing_weights": 1}
EXPERTS = [
    *each(k=[1, 4], activation_alpha=[1.7], activation_beta=[1.0], swiglu_limit=[0.4]),
    *map(Refused, each(use_sparse_mixer=[1], swiglu_limit_after_activation=[1])),
]

# For each operator: inputs, the attributes that it always has, and those to try in turn.
OPERATORS = {
    "Attention": (
        [TOKENS, floats(8, 24), floats(24), MASK],
        {"num_heads": 2},
        [*ATTENTION, *NO_ROTARY, *each(qkv_hidden_sizes=[[6, 6, 12]], rotary_embedding_dim=[32])],
    ),
    "QAttention": (
        [uint8(2, 3, 8), int8(8, 24), floats(24), scales(), scales(24), MASK, IN[1]],
        {"num_heads": 2},
        [*ATTENTION, *NO_ROTARY],
    ),
    "MultiHeadAttention": ([*floats(3, 2, 3, 8), floats(24), MASK], {"num_heads": 2}, ATTENTION),
    "GroupQueryAttention": (
        [
            *(floats(1, 4, width) for width in (64, 32, 32)),
            *(None, None, np.int32([3]), np.int32(4)),
            *floats(2, 9, 8),
        ],
        {"num_heads": 4, "kv_num_heads": 2, "outputs": 3},
        [
            *each(scale=[0.0, 0.7], softcap=[0.0, 0.5], local_window_size=[1, 2, 9]),
            *each(do_rotary=[0, 1], smooth_softmax=[0, 1], causal=[0], kv_cache_bit_width=[0]),
            *each(q_norm_epsilon=[0.5], k_norm_epsilon=[0.5], qk_norm_epsilon=[0.5]),
            {"do_rotary": 1, "rotary_interleaved": 1},
            Refused(qk_output=1),
            *map(Refused, each(k_quant_type=["PER_TENSOR"], v_quant_type=["PER_TENSOR"])),
            {"sliding_window_cache": 0},  # test_decoders.py turns it on
        ],
    ),
    "RotaryEmbedding": (
        [TOKENS, np.int64([2]), *floats(2, 9, 2)],
        {},
        [
            *each(interleaved=[0, 1], num_heads=[0, 2], scale=[1.0], is_packed_batching=[0]),
            {"rotary_embedding_dim": 4, "num_heads": 1},
            *map(Refused, each(scale=[2.0], is_packed_batching=[1])),
        ],
    ),
    "MRotaryEmbedding": (
        [floats(2, 3, 32), RNG.integers(0, 9, (3, 2, 3)), *floats(2, 9, 8)],
        {"mrope_section": [3, 3, 2], "num_heads": 2},
        [
            *each(interleaved=[1], mrope_layout=[1], mrope_section=[[8, 0, 0]]),
            {"mrope_layout": 1, "mrope_section": [5, 2, 1]},
            {"rotary_embedding_dim": 16, "num_heads": 1},
            *map(Refused, each(scale=[2.0], is_packed_batching=[1])),
        ],
    ),
    "CausalConvWithState": (
        [floats(2, 4, 5), floats(4, 1, 3), floats(4)],
        {"outputs": 2},
        [
            *each(activation=["silu"], dilation=[2]),
            *map(Refused, each(ndim=[2], channels_last=[1], state_window=[2], state_length=[4])),
            *map(Refused, each(state_update_capacity=[1], state_channels_last=[1])),
            *map(Refused, each(input_channels=[2], input_channel_offset=[1])),
        ],
    ),
    "LinearAttention": (
        [*floats(2, 2, 3, 8), floats(2, 3, 20), floats(2, 4, 4, 5), *-scales(2, 2, 3, 4) * 50],
        {"q_num_heads": 2, "kv_num_heads": 4, "outputs": 2},
        [
            *each(scale=[0.7], chunk_size=[2], update_rule=["gated_delta"]),
            Refused(state_window=2),
        ],
    ),
    "LinearAttentionGate": ([TOKENS, *floats(2, 8), floats(2, 3, 8)], {"outputs": 2}, []),
    "GatedRMSNorm": (
        [TOKENS, floats(4), floats(2, 3, 8)],
        {},
        [*EPSILON, *each(activation=["swish", "sigmoid"])],
    ),
    "GatedAdd": ([*floats(2, 2, 3, 8), floats(2, 3, 1)], {}, []),
    "MoE": (
        [TOKENS, floats(6, 4), floats(4, 12, 8), floats(4, 12), floats(4, 8, 6), floats(4, 8)],
        SWIGLU,
        [*EXPERTS, {"normalize_routing_weights": 0}],
    ),
    "QMoE": (
        [
            *(floats(2, 9, 64), floats(18, 4)),
            *(uint8(4, 64, 32), scales(4, 64, 2) * 9, floats(4, 64)),
            *(uint8(4, 64, 16), scales(4, 64, 1) * 9, floats(4, 64)),
        ],
        {**SWIGLU, "block_size": 32},
        [
            *EXPERTS,
            *each(expert_weight_bits=[4], accuracy_level=[1], weights_prepacked=[0]),
            *({f"fc{i}_expert_weight_bits": 4} for i in (1, 2, 3)),
            *map(Refused, each(quant_type=["fp4"], weights_prepacked=[1])),
        ],
    ),
    "Gelu": ([TOKENS], {}, []),
    "BiasGelu": ([TOKENS, floats(8)], {}, []),
    "FastGelu": ([TOKENS, floats(8)], {}, []),
    "QuickGelu": ([TOKENS], {}, each(alpha=[1.0, -0.5])),
    "SkipLayerNormalization": ([TOKENS, floats(3, 8), *floats(3, 8)], {}, EPSILON),
    "SkipSimplifiedLayerNormalization": ([TOKENS, floats(1, 3, 8), *floats(2, 8)], {}, EPSILON),
    "EmbedLayerNormalization": (
        [*IDS, *floats(3, 4, 6), *floats(2, 6), MASK[:1], IDS[0]],
        {"outputs": 3},
        [*EPSILON, *each(mask_index_type=[1])],
    ),
    "QEmbedLayerNormalization": (
        [*IDS, *uint8(3, 4, 6), *uint8(2, 6), MASK[:1], *scales(5), *uint8(5)],
        {"outputs": 2},
        EPSILON,
    ),
    "FusedConv": (
        [REALS, floats(4, 4, 2, 2), floats(4)],
        {},
        [
            *WINDOWS,
            *ACTIVATIONS,
            {"dilations": [2, 1]},
            {"activation": "LeakyRelu", "activation_params": [0.3]},
            {"activation": "Clip", "activation_params": [-0.3, 0.2]},
            {"activation": "HardSigmoid", "activation_params": [0.4, 0.3]},
        ],
    ),
    "FusedGemm": (
        [*floats(2, 3, 3), floats(3)],
        {"activation": "Relu"},
        [
            *TRANSPOSES,
            *ACTIVATIONS,
            *each(beta=[0.0, 2.0], activation=["Softplus", "Softsign"]),
            *(
                {"activation": name, "activation_alpha": 0.3}
                for name in ("Elu", "LeakyRelu", "ThresholdedRelu")
            ),
            *(
                {"activation": name, "activation_alpha": 0.3, "activation_beta": 0.6}
                for name in ("HardSigmoid", "ScaledTanh", "ParametricSoftplus")
            ),
            {"activation": "Selu", "activation_alpha": 0.3, "activation_gamma": 2.0},
        ],
    ),
    "FusedMatMul": (
        floats(2, 4, 4, 4, 4),
        {},
        [*TRANSPOSES, *({"transBatchA": 1, "transBatchB": 1, **more} for more in TRANSPOSES)],
    ),
    "QuantizeLinear": ([REALS, *code(scales(4), [1, 2, 3, 4])], {}, each(axis=[-1, 2])),
    "DequantizeLinear": ([BYTES, *code(scales(4), [1, 2, 3, 4])], {}, each(axis=[-1, 2])),
    "QGemm": (
        [uint8(4, 4), *IN, int8(4, 4), *code(scales(4), [0] * 4, "int8"), np.int32([9] * 4), *OUT],
        {},
        TRANSPOSES,
    ),
    "QLinearConv": (
        [BYTES, *IN, int8(4, 4, 2, 2), *code(scales(4), [0] * 4, "int8"), *OUT],
        {},
        [*WINDOWS, *each(channels_last=[1], dilations=[[2, 1]])],
    ),
    "QLinearAdd": ([BYTES, *IN, *OTHER, *OUT], {}, []),
    "QLinearMul": ([BYTES, *IN, *OTHER, *OUT], {}, []),
    "QLinearSigmoid": ([BYTES, *IN, *code(1 / 256, 0)], {}, []),
    "QLinearLeakyRelu": ([BYTES, *IN, *OUT], {}, each(alpha=[-0.5])),
    "QLinearAveragePool": (
        [BYTES, *IN, *OUT],
        {"kernel_shape": [2, 2]},
        [
            *WINDOWS,
            *({**window, "count_include_pad": 1} for window in WINDOWS),
            {"channels_last": 1},
            CEILING,
        ],
    ),
    "QLinearGlobalAveragePool": ([BYTES, *IN, *OUT], {}, each(channels_last=[1])),
    "NhwcMaxPool": ([BYTES], {"kernel_shape": [2, 2]}, [*WINDOWS, CEILING, {"dilations": [2, 1]}]),
    "QLinearSoftmax": (
        [BYTES, *IN, *code(1 / 256, 0)],
        {"opset": 13},
        [{"opset": 11}, {"opset": 11, "axis": 1}, {"axis": 1}],
    ),
    "QLinearConcat": ([*OUT, BYTES, *IN, *OTHER], {"axis": 1}, each(axis=[-1])),
    "QLinearWhere": ([BYTES > 99, BYTES, *IN, *OTHER, *OUT], {}, []),
    "DynamicQuantizeMatMul": ([TOKENS, int8(8, 5), scales(5), int8(5), floats(5)], {}, []),
    "MatMulIntegerToFloat": ([uint8(3, 8), int8(8, 5), scales(), scales(5), IN[1]], {}, []),
    "DynamicQuantizeLSTM": (
        [
            *(floats(3, 1, 8), int8(1, 8, 16), int8(1, 4, 16), floats(1, 32), None),
            *(*floats(2, 1, 1, 4), floats(1, 12)),
            *(*code(scales(1, 16), [[0] * 16], "int8"), *code(scales(1), [0], "int8")),
        ],
        {"hidden_size": 4, "outputs": 3},
        [
            *each(direction=["reverse"], input_forget=[1], clip=[0.3]),
            {
                "activations": ["HardSigmoid", "Tanh", "Softsign"],
                "activation_alpha": [0.3],
                "activation_beta": [0.4],
            },
        ],
    ),
    "MatMulNBits": (
        [floats(3, 32), uint8(5, 2, 8), scales(10)],
        {"K": 32, "N": 5, "block_size": 16},
        [{"accuracy_level": 1}, Refused(bits=2), Refused(weight_prepacked=1)],
    ),
    "MatMulBnb4": (
        [floats(3, 8), uint8(32), floats(4)],
        {"K": 8, "N": 8, "block_size": 16, "quant_type": 0},
        [{"quant_type": 1}, {"training_mode": 1}, Refused(transB=0)],
    ),
    "GatherBlockQuantized": (
        [uint8(6, 64), np.int64([[3, 0]]), scales(6, 1)],
        {},
        [{"bits": 8, "block_size": 64}, {"quantize_axis": -1}, Refused(gather_axis=1)],
    ),
}


def defaults(name):
    for key, attribute in SCHEMAS[name].attributes.items():
        stored = onnx.AttributeProto.FromString(attribute._default_value)
        if stored.type:
            yield key, onnx.helper.get_attribute_value(stored)


def test_every_operator_and_attribute_is_tried():
    page = (ROOT / "docs/operators.md").read_text().split("### com.microsoft\n")[1]
    assert set(OPERATORS) == set(re.findall(r"\w+", page.split("\n\n")[0]))
    for name, (_, always, trials) in OPERATORS.items():
        tried = {key for attributes in (always, *trials) for key in attributes}
        assert set(SCHEMAS[name].attributes) - tried <= {"group"}, name


@pytest.mark.parametrize(
    ("name", "attributes"),
    [
        pytest.param(name, attributes, id=f"{name}{attributes}")
        for name, (_, always, trials) in OPERATORS.items()
        for attributes in ({}, dict(defaults(name)) | always, *trials)
    ],
)
@pytest.mark.parametrize("sized", [True, False], ids=["fixed", "open"])
def test_an_attribute(name, attributes, sized):
    inputs, always, _ = OPERATORS[name]
    model, x = single(f"com.microsoft.{name}", inputs, sized=sized, **always | attributes)
    if isinstance(attributes, Refused):
        with pytest.raises(ulna.UnsupportedError):
            load(model)
    else:
        check(model, x, steps=1)


@pytest.mark.parametrize("name", ["FusedConv", "QLinearConv"])
def test_groups(name):
    inputs = [x[:, :2] if x.shape == (4, 4, 2, 2) else x for x in OPERATORS[name][0]]
    check(*single(f"com.microsoft.{name}", inputs, group=2), steps=1)


@pytest.mark.parametrize("variable", [[0], [0, 2, 3]])
@pytest.mark.parametrize(
    ("of_a", "of_b"), [((5,), ()), ((5,), (1,)), ((1, 5), ()), ((), (1, 5)), ((3, 1), ())]
)
def test_the_scales_of_an_integer_product_multiply_its_output(of_a, of_b, variable):
    """ONNX Runtime's optimiser writes the two scales in either order."""
    a, b, first, second, bias = uint8(3, 8), int8(8, 5), scales(*of_a), scales(*of_b), floats(5)
    inputs = [a, b, first, second, IN[1], None, bias]
    model, *fed = single("com.microsoft.MatMulIntegerToFloat", inputs, variable=variable)
    expected = (a.astype(int) - IN[1]) @ b * first * second + bias
    np.testing.assert_allclose(load(model).run(*fed)[0], expected, atol=1e-5)


@pytest.mark.parametrize("variable", [[0], [0, 2]])
@pytest.mark.parametrize("shape", [(), (5,), (1, 5)])
def test_the_scales_of_a_dynamic_product(shape, variable):
    inputs = [TOKENS, int8(8, 5), scales(*shape), None, floats(5)]
    check(*single("com.microsoft.DynamicQuantizeMatMul", inputs, variable=variable))
