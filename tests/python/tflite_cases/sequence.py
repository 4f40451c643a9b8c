"""The usual float forms of recurrent cells, transforms and suppression. Their other forms have
tests of their own."""

import numpy as np

from tflite_writer import constant, fed, options, result, state

from .draw import maker

TANH = 4


def matrix(d, rows, columns):
    return constant(d.array("float32", [rows, columns], -1, 1) / np.float32(columns**0.5))


def vector(d, size):
    return constant(d.array("float32", size, -1, 1))


def sequence(d, steps):
    """The input, with or without a time axis, and a number of units."""
    batch, time, depth = d.shape(3, 3)
    return d.input("float32", [batch, time, depth] if steps else [batch, depth]), d.pick(64, 3, 17)


def lstm_weights(d, depth, units):
    gates = [matrix(d, units, size) for size in (depth, units) for _ in range(4)]
    return [*gates, None, None, None, *(vector(d, units) for _ in range(4)), None, None]


def rnn_weights(d, depth, units):
    return [matrix(d, units, depth), matrix(d, units, units), vector(d, units)]


def states(x, units, count):
    return [state([x.shape[0], units]) for _ in range(count)]


@maker("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM")
def _(d):
    x, units = sequence(d, d.name != "LSTM")
    table = "LSTM" if d.name == "LSTM" else "UnidirectionalSequenceLSTM"
    inputs = [x, *lstm_weights(d, x.shape[-1], units), *states(x, units, 2), *[None] * 4]
    return d.case(inputs, result(), options(table, fusedActivationFunction=TANH), tolerance=1e-4)


@maker("BIDIRECTIONAL_SEQUENCE_LSTM")
def _(d):
    x, units = sequence(d, True)
    weights = [each for _ in range(2) for each in lstm_weights(d, x.shape[-1], units)]
    table = options("BidirectionalSequenceLSTM", fusedActivationFunction=TANH, timeMajor=False)
    inputs = [x, *weights, *states(x, units, 4), *[None] * 9]
    return d.case(inputs, [result(), result()], table, tolerance=1e-4)


@maker("RNN", "UNIDIRECTIONAL_SEQUENCE_RNN")
def _(d):
    x, units = sequence(d, d.name != "RNN")
    table = options("RNN" if d.name == "RNN" else "SequenceRNN", fusedActivationFunction=TANH)
    inputs = [x, *rnn_weights(d, x.shape[-1], units), *states(x, units, 1)]
    return d.case(inputs, result(), table, tolerance=1e-4)


@maker("BIDIRECTIONAL_SEQUENCE_RNN")
def _(d):
    x, units = sequence(d, True)
    cells = [[*rnn_weights(d, x.shape[-1], units), *states(x, units, 1)] for _ in range(2)]
    table = options("BidirectionalSequenceRNN", fusedActivationFunction=TANH)
    inputs = [x, *cells[0], *cells[1], None, None, None]
    return d.case(inputs, [result(), result()], table, tolerance=1e-4)


@maker("SVDF")
def _(d):
    (x, units), rank, memory = sequence(d, False), d.pick(1, 2), d.pick(8, 3)
    weights = [matrix(d, units * rank, size) for size in (x.shape[1], memory)]
    inputs = [x, *weights, vector(d, units), *states(x, units * rank * memory, 1)]
    return d.case(
        inputs, result(), options("SVDF", rank=rank, fusedActivationFunction=d.pick(1, 0))
    )


@maker("RFFT2D")
def _(d):
    batch, _, width = d.shape(3, 3)
    lengths = [d.pick(1, 4), 2 ** width.bit_length()]
    return d.case([d.input("float32", [batch, lengths[0], width]), lengths], result("complex64"))


@maker("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5")
def _(d):
    count, soft = int(np.prod(d.shape(2, 2)) // 8 + 1), d.name.endswith("5")
    corners = d.array("float32", [count, 2], 0, 1)
    boxes = fed(np.hstack([corners, corners + d.array("float32", [count, 2], 0.1, 0.4)]))
    inputs = [boxes, d.input("float32", [count], 0, 1), d.pick(50, 3), 0.5, 0.25, *[0.0] * soft]
    return d.case(inputs, [result("int32"), *[result()] * soft, result("int32")])
