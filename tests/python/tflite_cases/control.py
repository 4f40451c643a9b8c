"""Operators that call subgraphs, keep variables, or draw random numbers from a seed."""

import numpy as np

from tflite_writer import BUILTIN, Graph, Operator, constant, fed, options, result

from .draw import Case, like, maker


def branch(d, x):
    argument = like(x, x.shape)
    return Graph([Operator(d.pick("ADD", "MUL"), [argument] * 2, like(x, x.shape))], [argument])


def call_case(d, selector, count, table):
    x = d.input(d.type("float32", "int32"), d.shape(1))
    called = [branch(d, x) for _ in range(count)]
    return d.case([*selector, x], like(x, x.shape), table, called, kernels=BUILTIN)


@maker("IF")
def _(d):
    table = options("If", thenSubgraphIndex=1, elseSubgraphIndex=2)
    return call_case(d, [d.input("bool", [1])], 2, table)


@maker("STABLEHLO_CASE")
def _(d):
    count = d.pick(3, 1, 5)
    table = options("StablehloCase", branchSubgraphIndices=list(range(1, count + 1)))
    return call_case(d, [d.input("int32", [], -1, count)], count, table)


@maker("STABLEHLO_COMPOSITE")
def _(d):
    table = options("StableHLOComposite", name="test.step", decompositionSubgraphIndex=1)
    table.compositeAttributes = [0]
    return call_case(d, [], 1, table)


@maker("WHILE")
def _(d):
    x = d.input("float32", d.shape(1))
    tested, given, made, final = ([result("int32"), like(x, x.shape)] for _ in range(4))
    condition = Graph([Operator("GREATER", [tested[0], 0], result("bool"))], tested)
    steps = [Operator("SUB", [given[0], 1], made[0]), Operator("NEG", given[1:], made[1])]
    table = options("While", condSubgraphIndex=1, bodySubgraphIndex=2)
    return d.case([fed(d.pick(10, 0, 3)), x], final, table, [condition, Graph(steps, given, made)])


@maker("VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE", "CALL_ONCE")
def _(d):
    def assign(handle, value):
        return Operator("ASSIGN_VARIABLE", [handle, value], [])

    def name():
        return Operator("VAR_HANDLE", [], result("resource"), options("VarHandle", sharedName="v"))

    x, first, again = d.input(d.type("float32", "qint8", "int32"), d.shape(1)), name(), name()
    start = Graph([first, assign(*first.outputs, d.input_like(x, x.shape, role=constant))])
    reads = [Operator("READ_VARIABLE", again.outputs, like(x, x.shape)) for _ in range(2)]
    once = Operator("CALL_ONCE", [], [], options("CallOnce", initSubgraphIndex=1))
    operators = [once, again, reads[0], assign(*again.outputs, x), reads[1]]
    graph = Graph(operators, outputs=[read.outputs[0] for read in reads], called=[start])
    return Case(graph, kernels=BUILTIN)


def seeds(d):
    return options("Random", seed=d.int(1, 1000), seed2=d.int(1, 1000))


@maker("RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL")
def _(d):
    return d.case([d.argument(d.shape(1))], result(), seeds(d), kernels=BUILTIN)


@maker("MULTINOMIAL")
def _(d):
    inputs = [d.input("float32", d.shape(2, 2)), d.argument(d.pick(8, 1))]
    return d.case(inputs, result(d.pick("int64", "int32")), seeds(d), kernels=BUILTIN)


@maker("STABLEHLO_RNG_BIT_GENERATOR")
def _(d):
    key = fed(np.array([d.int(0, 1000), d.int(0, 1000)], "uint64"))
    outputs = [like(key, [2]), result(d.pick("uint32", "uint64"), shape=d.shape(1))]
    table = options("StablehloRngBitGenerator", algorithm=d.pick(1, 0))
    return d.case([key], outputs, table, kernels=BUILTIN)
