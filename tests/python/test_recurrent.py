"""Recurrent operators against LiteRT and ONNX Runtime, over several runs with state."""

import contextlib

import numpy as np
import pytest

import ulna
from onnx_writer import peer, single
from support import assert_same, random_array, scaled
from tflite_writer import (
    BUILTIN,
    LiteRT,
    constant,
    fed,
    one_operator,
    options,
    result,
    state,
    write,
)

NONE, RELU, RELU6, TANH = 0, 1, 3, 4


def assert_follows_litert(rng, graph, backends, tolerance=1e-5, steps=0, merged=False, twin=None):
    """LiteRT runs the file `twin` instead, if there is one."""
    original = twin or write(graph)
    if merged:  # LiteRT's own merged output is overwritten by its working values
        graph.operators[0].options.mergeOutputs = True
        del graph.operators[0].outputs[1:]

    def compare(runs):
        ours, oracle = ulna.load(write(graph), backends=backends), LiteRT(original, BUILTIN)
        for arrays in runs:
            actual, expected = ours.run(*arrays), oracle.run(*arrays)
            if merged:
                expected = [np.concatenate(expected, -1)]
            if steps:
                np.testing.assert_allclose(actual[0], expected[0].astype(int), rtol=0, atol=steps)
            else:
                assert_same(actual, expected, tolerance)

    runs = [[random_array(rng, a.shape, a.dtype) for a in graph.arrays] for _ in range(4)]
    types = {each.type for each in graph.operators[0].inputs if each}
    if {"float32", "int8"} <= types:
        away_from_ties(rng, compare, runs)
    else:
        compare(runs)


def away_from_ties(rng, compare, runs):
    """A hybrid cell rounds floats to 8 bits, and at a tie their last bit decides. Moving the inputs
    by a hundredth of a step leaves the tie, while any real difference stays."""
    for _ in range(2):
        with contextlib.suppress(AssertionError):
            return compare(runs)
        runs = [[x * (1 + random_array(rng, x.shape) / 10000) for x in run] for run in runs]
    return compare(runs)


def flags(rng, count):
    return [bool(flag) for flag in rng.integers(0, 2, count)]


def sizes(rng, count, most=24):
    return [int(size) for size in rng.integers(2, most, count)]


def floats(rng, *shape):
    return constant(random_array(rng, shape) / 2)


def steps(rng, *shape, dtype="int8", size=1.0):
    """Symmetric quantised values, each tensor with its own scale."""
    top = np.iinfo(dtype).max
    scale = rng.uniform(0.3, 0.6) * size / top
    return constant(random_array(rng, shape, dtype, (-top, top)), (scale, 0))


def sums(rng, count, scale=1e-5):
    return constant(random_array(rng, count, "int32", (-9000, 9000)), (scale, 0))


class LstmForm:
    """A random choice among the LSTM's features, and its operands in the file's order."""

    def __init__(self, rng, plain):
        self.cifg, self.peephole, self.projects, self.norm = flags(rng, 4)
        if plain:
            self.peephole = self.norm = False
        self.depth, self.units = sizes(rng, 2)
        self.width = self.units  # LiteRT overruns its memory when a projection changes the width
        self.batch = int(rng.integers(1, 4))

    def gates(self, make, count=4, present=True):
        return [make() if present and (i or not self.cifg) else None for i in range(count)]

    def weights(self, matrix, vector, bias):
        projection = [matrix(self.width, self.units), bias(self.width)]
        return [
            *self.gates(lambda: matrix(self.units, self.depth)),
            *self.gates(lambda: matrix(self.units, self.width)),
            *self.gates(lambda: vector(self.units), 3, self.peephole),
            *self.gates(lambda: bias(self.units)),
            *(projection if self.projects else [None, None]),
        ]

    def float_weights(self, rng, hybrid):
        def matrix(*shape):
            return (steps if hybrid else floats)(rng, *shape)

        return self.weights(matrix, matrix, lambda count: floats(rng, count))

    def float_states(self):
        return [state((self.batch, self.width)), state((self.batch, self.units))]

    def input_shape(self, time, time_major):
        outer = (time, self.batch) if time_major else (self.batch, time)
        return (*outer, self.depth) if time else (self.batch, self.depth)


def lstm_operator(rng, time, time_major, **fields):
    fields |= {"cellClip": rng.choice([0, 0.7]), "projClip": rng.choice([0, 0.4])}
    if not time:
        return "LSTM", options("LSTM", **fields)
    table = options("UnidirectionalSequenceLSTM", timeMajor=time_major, **fields)
    return "UNIDIRECTIONAL_SEQUENCE_LSTM", table


@pytest.mark.parametrize("hybrid", [False, True])
def test_float_lstm(rng, backends, hybrid):
    for case in range(scaled(16)):
        form, time, (time_major, asymmetric) = LstmForm(rng, case % 2), case % 3 * 2, flags(rng, 2)
        name, table = lstm_operator(
            rng,
            time,
            time_major,
            fusedActivationFunction=rng.choice([TANH, TANH, RELU6]),
            asymmetricQuantizeInputs=asymmetric,
        )
        if hybrid and asymmetric:  # a state at both clips lies exactly 127.5 steps from zero
            table.projClip = 0
        x = fed(np.zeros(form.input_shape(time, time_major), "float32"))
        norm = form.gates(lambda form=form: floats(rng, form.units), present=form.norm)
        inputs = [x, *form.float_weights(rng, hybrid), *form.float_states(), *norm]
        graph = one_operator(name, inputs, result(), table)
        assert_follows_litert(rng, graph, backends, 2e-5)


def test_integer_lstm_has_litert_s_bits(rng, backends):
    for case in range(scaled(24)):
        form, time, time_major = LstmForm(rng, case % 2), case % 3 * 2, bool(rng.integers(2))
        name, table = lstm_operator(rng, time, time_major, fusedActivationFunction=TANH)
        hidden = (1 / 128, int(rng.integers(-9, 9)))

        def words(count):
            return steps(rng, count, dtype="int16")

        inputs = [
            fed(np.zeros(form.input_shape(time, time_major), "int8"), (rng.uniform(0.01, 0.05), 5)),
            *form.weights(lambda *shape: steps(rng, *shape), words, lambda n: sums(rng, n)),
            state((form.batch, form.width), "int8", hidden),
            state((form.batch, form.units), "int16", (2.0 ** -rng.integers(9, 16), 0)),
            *form.gates(lambda form=form: words(form.units), present=form.norm),
        ]
        between = [result("int16", (rng.uniform(2e-4, 9e-4), 0)) for _ in range(4)]
        # LiteRT negates the zero point of what a projection reads, and so saturates elsewhere.
        scale, zero = rng.uniform(0.002, 0.009), int(rng.integers(-90, 90))
        twin, graph = (
            one_operator(name, inputs, result("int8", hidden), table, [*between, result("int8", q)])
            for q in ([(scale, -zero), (scale, zero)] if form.projects else [hidden] * 2)
        )
        # The layer norm's inverse root is exact, where LiteRT's is an approximation.
        assert_follows_litert(rng, graph, backends, steps=int(form.norm), twin=write(twin))


def test_a_projection_reads_the_range_that_its_input_declares(backends):
    """Open gates give tanh(1), which the declared range holds and its mirror does not."""
    zeros, one = (constant(np.int8([[value]]), (1.0, 0)) for value in (0, 1))
    biases = [constant(np.int32([value]), (1.0, 0)) for value in (8, 8, 8, 8, 0)]
    hidden, x = (1 / 128, 0), fed(np.int8([[0]]), (1.0, 0))
    inputs = [x, *[zeros] * 8, *[None] * 3, *biases[:4], one, biases[4]]
    inputs += [state((1, 1), "int8", hidden), state((1, 1), "int16", (2.0**-11, 0))]
    between = [*(result("int16", (1.0, 0)) for _ in range(4)), result("int8", (1 / 256, -100))]
    table = options("LSTM", fusedActivationFunction=TANH)
    graph = one_operator("LSTM", inputs, result("int8", hidden), table, between)
    [output] = ulna.load(write(graph), backends=backends).run(x.array)
    assert abs(output.item() - 128 * np.tanh(1)) < 1


def test_lstm_with_int16_activations(rng, backends):
    """LiteRT has no kernel for it, and runs the same cell in float."""
    for case in range(scaled(8)):
        form, time_major = LstmForm(rng, True), bool(case % 2)
        form.projects, unit = False, (2.0**-15, 0)
        name, table = lstm_operator(rng, 3, time_major, fusedActivationFunction=TANH)
        weights = form.weights(lambda *shape: steps(rng, *shape), None, lambda _: None)
        for gate in range(form.cifg, 4):
            values = random_array(rng, form.units, "int64", (-4000000, 4000000))
            weights[11 + gate] = constant(values, (weights[gate].quantization[0] * unit[0], 0))
        reals = [w and constant(np.float32(w.array * w.quantization[0])) for w in weights]
        shape, size = form.input_shape(3, time_major), (form.batch, form.units)
        inputs = [fed(np.zeros(shape, "float32")), *reals, *form.float_states()]
        oracle = LiteRT(write(one_operator(name, inputs, result(), table)), BUILTIN)
        states = [state(size, "int16", unit), state(size, "int16", (2.0**-11, 0))]
        inputs = [fed(np.zeros(shape, "int16"), unit), *weights, *states]
        graph = one_operator(name, inputs, result("int16", unit), table)
        ours = ulna.load(write(graph), backends=backends)
        # After the first run the cell has been rounded, to steps 16 times the output's.
        for tolerance in 1, 16, 16:
            x = random_array(rng, shape, "int16")
            expected = oracle.run(np.float32(x * unit[0]))[0] / unit[0]
            np.testing.assert_allclose(ours.run(x)[0], expected, rtol=0, atol=tolerance)


def test_lstm_with_8_bit_products(rng, backends):
    """LiteRT loses the output gate's recurrent product, so only without one can it be followed."""
    matters = False
    for _ in range(scaled(8)):
        form, hidden = LstmForm(rng, True), (1 / 128, int(rng.integers(-9, 9)))
        form.cifg = form.projects = True  # all that LiteRT's kernel runs
        form.units = form.width = form.units + 8
        inputs = [
            fed(np.zeros((form.batch, form.depth), "int8"), (0.01, 5)),
            *form.weights(lambda *shape: steps(rng, *shape), None, lambda n: sums(rng, n)),
            state((form.batch, form.width), "int8", hidden),
            state((form.batch, form.units), "int16", (2.0**-15, 0)),
            *form.gates(lambda form=form: steps(rng, form.units, dtype="int16")),
        ]
        between = [
            result("int8", (rng.uniform(0.01, 0.02), int(rng.integers(-9, 9))))
            if i % 3
            else result("int16", (2e-4, 0))
            for i in range(12)
        ]
        name, table = lstm_operator(rng, 0, False, fusedActivationFunction=TANH)
        graph = one_operator(name, inputs, result("int8", hidden), table, between)
        whole = write(graph)
        inputs[8].array[:] = 0
        assert_follows_litert(rng, graph, backends, steps=1)
        x = random_array(rng, inputs[0].shape, "int8")
        models = (ulna.load(each, backends=backends) for each in (whole, write(graph)))
        first, second = ([model.run(x)[0] for _ in range(2)] for model in models)
        assert np.array_equal(first[0], second[0])
        matters |= not np.array_equal(first[1], second[1])
    assert matters


@pytest.mark.parametrize("hybrid", [False, True])
def test_lstm_with_diagonal_weights(rng, backends, hybrid):
    for case in range(scaled(6)):
        form, fields = LstmForm(rng, case % 2), {"diagonalRecurrentTensors": True}
        name, table = lstm_operator(rng, 3, case % 3 == 0, fusedActivationFunction=TANH, **fields)
        weights = form.float_weights(rng, hybrid)
        weights[4:8] = form.gates(lambda form=form: floats(rng, form.units))
        x = fed(np.zeros(form.input_shape(3, case % 3 == 0), "float32"))
        graph = one_operator(name, [x, *weights, *form.float_states()], result(), table)
        assert_follows_litert(rng, graph, backends, 2e-5)


@pytest.mark.parametrize("quantized", [False, True])
def test_basic_lstm(rng, backends, quantized):
    batch, depth, units = sizes(rng, 3)
    byte, cell, gate = ("uint8", (1 / 128, 128)), ("int16", (2.0**-11, 0)), ("int16", (2.0**-12, 0))
    weights, bias = floats(rng, 4 * units, depth + units), floats(rng, 4 * units)
    if quantized:
        weights = constant(random_array(rng, weights.shape, "uint8"), (0.004, 120))
        bias = sums(rng, 4 * units, 0.004 / 128)
    else:
        byte = cell = gate = ("float32", None)
    x, hidden = (fed(np.zeros((batch, size), byte[0]), byte[1]) for size in (depth, units))
    inputs = [x, hidden, weights, bias, state((batch, units), *cell)]
    outputs = [result(*byte), result(*cell), result(*byte), result(*gate)]
    table = options("LSTM", fusedActivationFunction=TANH, kernelType=1)
    graph = one_operator("LSTM", inputs, outputs, table)
    graph.outputs = outputs[: 1 if quantized else 2]
    assert_follows_litert(rng, graph, backends, steps=int(quantized))


def test_bidirectional_lstm(rng, backends):
    for case in range(scaled(8)):
        form, (time_major, merged) = LstmForm(rng, case % 2), flags(rng, 2)
        shape = form.input_shape(3, time_major)
        x, extra = (fed(np.zeros(shape, "float32")) for _ in range(2))
        inputs = [x, *form.float_weights(rng, False), *form.float_weights(rng, False)]
        inputs += [*form.float_states(), *form.float_states(), extra if case % 3 else None]
        for _ in range(2):
            inputs += form.gates(lambda f=form: floats(rng, f.units, f.depth), 4, case % 3 == 1)
        fields = {"fusedActivationFunction": TANH, "timeMajor": time_major}
        table = options("BidirectionalSequenceLSTM", **fields)
        graph = one_operator("BIDIRECTIONAL_SEQUENCE_LSTM", inputs, [result(), result()], table)
        assert_follows_litert(rng, graph, backends, merged=merged)


@pytest.mark.parametrize("hybrid", [False, True])
def test_rnn(rng, backends, hybrid):
    matrix = steps if hybrid else floats
    for case in range(scaled(12)):
        if hybrid and case % 3 == 2:  # LiteRT's hybrid bidirectional RNN overruns its memory
            continue
        (batch, depth, units), (time_major, merged, extra) = sizes(rng, 3, 12), flags(rng, 3)
        fields = {"fusedActivationFunction": rng.choice([NONE, RELU, TANH])}
        outer = [(batch,), *[(3, batch) if time_major else (batch, 3)] * 2][case % 3]
        inputs, outputs = [fed(np.zeros((*outer, depth), "float32"))], [result()]
        for _ in range(max(case % 3, 1)):
            inputs += [matrix(rng, units, depth), matrix(rng, units, units), floats(rng, units)]
            inputs.append(state((batch, units)))
        if case % 3 == 0:
            name, table = "RNN", options("RNN", **fields)
        elif case % 3 == 1:
            name = "UNIDIRECTIONAL_SEQUENCE_RNN"
            table = options("SequenceRNN", timeMajor=time_major, **fields)
        else:
            name, fields["mergeOutputs"] = "BIDIRECTIONAL_SEQUENCE_RNN", merged
            table = options("BidirectionalSequenceRNN", timeMajor=time_major, **fields)
            more = [fed(inputs[0].array), matrix(rng, units, depth), matrix(rng, units, depth)]
            inputs += more if extra else [None] * 3
            outputs += [] if merged else [result()]
        graph = one_operator(name, inputs, outputs, table)
        assert_follows_litert(rng, graph, backends, 1e-5)


@pytest.mark.parametrize("form", ["float", "hybrid", "integer"])
def test_svdf(rng, backends, form):
    for _ in range(scaled(6)):
        (batch, depth, units, memory), rank = sizes(rng, 4), int(rng.integers(1, 3))
        filters, matrix = units * rank, floats if form == "float" else steps
        x, features = np.zeros((batch, depth), "float32"), matrix(rng, filters, depth)
        if form == "integer":
            weights = steps(rng, filters, memory, dtype="int16", size=2)
            weights.array //= 64  # as converters do, so that LiteRT's 32-bit sums hold
            inputs = [fed(x.astype("int8"), (0.02, -3)), features, weights, sums(rng, units)]
            inputs.append(state((batch, filters * memory), "int16", (0.001, 0)))
            output = result("int8", (0.001, -128))
        else:
            inputs = [fed(x), features, matrix(rng, filters, memory), floats(rng, units)]
            inputs.append(state((batch, filters * memory)))
            output = result()
        table = options("SVDF", rank=rank, fusedActivationFunction=RELU)
        graph = one_operator("SVDF", inputs, output, table)
        assert_follows_litert(rng, graph, backends, steps=int(form == "integer"))


@pytest.mark.parametrize("memory", [3, 8, 16, 70])
def test_svdf_with_an_int8_history(rng, memory):
    weights, bias = random_array(rng, (38, memory), "int8"), random_array(rng, 19, "int32")
    net = ulna.Network()
    features, history = (net.input((2, size), "int8", (0.1, 7)) for size in (38, 38 * memory))
    filters = net.constant(weights, quantization=(0.01,))
    outputs = [ulna.Spec("int8", None, (1.0, -3)), ulna.Spec("int8", None, (0.1, 7))]
    net.outputs = net.svdf(features, filters, history, bias, rank=2, outputs=outputs)
    arrays = [random_array(rng, port.shape, "int8") for port in net.inputs]
    expected = net.build(backends="CpuRef").run(*arrays)
    assert_same(net.build(backends="CpuAcc").run(*arrays), expected)


ACTIVATIONS = {
    "LSTM": ["HardSigmoid", "Softsign", "Relu"],
    "GRU": ["HardSigmoid", "Tanh"],
    "RNN": ["Relu"],
}


def onnx_cell(rng, kind):
    """A random one-node model, and its inputs."""
    (time, batch), (depth, units) = sizes(rng, 2, 7), sizes(rng, 2, 40)
    direction = str(rng.choice(["forward", "reverse", "bidirectional"]))
    ways, rows = 1 + (direction == "bidirectional"), {"LSTM": 4, "GRU": 3, "RNN": 1}[kind] * units
    attributes = {"hidden_size": units, "direction": direction}
    shapes = (ways, rows, depth), (ways, rows, units), (ways, 2 * rows)
    inputs = [random_array(rng, (time, batch, depth))]
    inputs += [random_array(rng, shape) / 4 for shape in shapes]
    inputs += [
        random_array(rng, batch, "int32", (1, time)),
        random_array(rng, (ways, batch, units)),
    ]
    if kind == "LSTM":
        inputs += [random_array(rng, (ways, batch, units)), random_array(rng, (ways, 3 * units))]
        attributes["input_forget"] = int(rng.random() < 0.3)
    if kind == "GRU":
        attributes["linear_before_reset"] = int(rng.integers(2))
    if rng.random() < 0.3:
        attributes["clip"] = 0.6
    if rng.random() < 0.3:
        attributes["activations"] = ACTIVATIONS[kind] * ways
        attributes |= {"activation_alpha": [0.3] * ways, "activation_beta": [0.4] * ways}
    inputs = [array if i < 3 or rng.random() < 0.5 else None for i, array in enumerate(inputs)]
    outputs, fed = (3, [0, 4, 5, 6]) if kind == "LSTM" else (2, [0, 4, 5])
    return single(kind, inputs, 14, outputs=outputs, variable=fed, **attributes)


@pytest.mark.parametrize("kind", ["LSTM", "GRU", "RNN"])
def test_onnx(rng, backends, kind):
    for _ in range(scaled(20)):
        model, *arrays = onnx_cell(rng, kind)
        ours = ulna.load(model.SerializeToString(), backends=backends)
        assert_same(ours.run(*arrays), peer(model, *arrays))


def test_two_directions_share_a_step(rng):
    inputs = [random_array(rng, shape) / 4 for shape in [(40, 1, 9), (2, 192, 9), (2, 192, 48)]]
    model, x = single("LSTM", inputs, outputs=3, hidden_size=48, direction="bidirectional")
    ours = ulna.load(model.SerializeToString(), threads=2)
    with ours.profile() as timed:
        assert_same(ours.run(x), peer(model, x))
    assert [step.kernel for step in timed].count("cell") == 1


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_dynamically_quantized_lstm_rounds_as_onnx_runtime_does(rng, backends, dtype):
    for case in range(scaled(6)):
        (time, depth, units), ways = sizes(rng, 3, 20), 1 + case % 2
        shape = (ways, 4 * units)[: 1 + case % 3 // 2]
        weights = [random_array(rng, (ways, size, 4 * units), dtype) for size in (depth, units)]
        scale = random_array(rng, shape, bounds=(0.002, 0.004))
        zero_point = np.full(shape, 120 * (dtype == "uint8"), dtype)
        inputs = [random_array(rng, (time, 1, depth)), *weights]
        inputs += [random_array(rng, (ways, 8 * units)), *[None] * 4, *[scale, zero_point] * 2]
        direction = ["forward", "bidirectional"][ways - 1]
        model, *arrays = single(
            "com.microsoft.DynamicQuantizeLSTM", inputs, hidden_size=units, direction=direction
        )
        ours = ulna.load(model.SerializeToString(), backends=backends)

        def compare(runs, ours=ours, model=model):
            assert_same(ours.run(*runs[0]), peer(model, *runs[0]))

        away_from_ties(rng, compare, [arrays])


@pytest.mark.parametrize("length", [-1, 4])
def test_a_length_outside_the_sequence_is_an_error(rng, backends, length):
    net = ulna.Network()
    gates, lengths = net.input((3, 1, 2), "float32"), net.input((1,), "int32")
    weights = net.constant(random_array(rng, (2, 2)))
    net.outputs = [net.recurrent(gates, weights, *[None] * 7, lengths, kind="rnn")]
    with pytest.raises(ulna.Error, match=f"sequence length {length} is not from 0 to 3"):
        net.build(backends=backends).run(random_array(rng, (3, 1, 2)), np.int32([length]))


def test_weights_that_do_not_fit_the_gates_are_refused(rng):
    net = ulna.Network()
    with pytest.raises(ulna.Error, match="not a matrix for 4 gates"):
        net.recurrent(net.input((3, 1, 6), "float32"), net.constant(random_array(rng, (6, 2))))
