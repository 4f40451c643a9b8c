"""Random programs with branches, loops, variables and shapes that depend on data, against NumPy.

Every tensor is a short int32 list with at least one element. Each maker adds layers to a network
and returns their output with the function of (values, state) that NumPy computes it by.
"""

import numpy as np
import pytest

import ulna
from support import scaled

VARIABLES = 2
LONGEST = 6


def ints(*values):
    return np.array(values, np.int32)


def head(net, x, count=1):
    return net.slice(x, [0], [count])


def small(net, x):
    """A list of one number from 1 to 3."""
    return net.add(net.floor_mod(head(net, x), 3), 1)


def make_sum(p, x, y):
    return p.net.add(x, head(p.net, y)), lambda a, b, state: a + b[0]


def make_join(p, x, y):
    joined = head(p.net, p.net.concat([p.net.reverse(x, [0]), y]), LONGEST)
    return joined, lambda a, b, state: np.concatenate([a[::-1], b])[:LONGEST]


def make_length(p, x, y):
    return p.net.shape(x, dtype="int32"), lambda a, b, state: ints(len(a))


def make_fill(p, x, y):
    filled = p.net.broadcast_to(head(p.net, y), p.net.shape(x))
    return filled, lambda a, b, state: np.full_like(a, b[0])


def make_view(p, x, y):
    return p.net.reshape(x, p.net.shape(x)), lambda a, b, state: a


def make_tiles(p, x, y):
    tiled = p.net.tile(head(p.net, x, 2), small(p.net, y))
    return tiled, lambda a, b, state: np.tile(a[:2], b[0] % 3 + 1)


def make_tail(p, x, y):
    tail = p.net.slice(x, p.net.neg(small(p.net, y)), ints(LONGEST))
    return tail, lambda a, b, state: a[-(b[0] % 3 + 1) :]


def make_odd(p, x, y):
    odd = p.net.gather_nd(x, p.net.non_zero(p.net.floor_mod(x, 2)))
    kept = head(p.net, p.net.concat([odd, head(p.net, y)]), LONGEST)
    return kept, lambda a, b, state: np.append(a[a % 2 == 1], b[0])[:LONGEST]


def make_update(p, x, y):
    updated = p.net.update_slice(x, head(p.net, y), ints(0))
    return updated, lambda a, b, state: np.append(b[0], a[1:])


def make_read(p, x, y):
    index = int(p.rng.integers(VARIABLES))
    return p.net.read_variable(variable=index), lambda a, b, state: state[index]


def make_write(p, x, y):
    index = int(p.rng.integers(VARIABLES))
    p.net.write_variable(head(p.net, p.net.tile(x, [LONGEST]), LONGEST), variable=index)

    def write(a, b, state):
        state[index] = np.resize(a, LONGEST)
        return b

    return y, write


def make_branch(p, x, y):
    yes, no = p.body(2, 1), p.body(2, 1)
    condition = p.net.less(head(p.net, x), head(p.net, y))
    (result,) = p.net.if_(condition, x, y, then_body=yes.net, else_body=no.net)
    return result, lambda a, b, state: (yes if a[0] < b[0] else no).run([a, b], state)[0]


def make_loop(p, x, y):
    test, body = p.net.body(), p.body(2, 2)
    counters = [test.input([None], "int32") for _ in range(3)][2], body.net.input([1], "int32")
    test.outputs = [test.greater(counters[0], 1)]
    body.net.outputs = [*body.net.outputs, body.net.sub(counters[1], 1)]
    results = p.net.while_(x, y, small(p.net, x), condition=test, body=body.net)

    def loop(a, b, state):
        values = [a, b]
        for _ in range(a[0] % 3):
            values = body.run(values, state)
        return values[0]

    return results[0], loop


PLAIN = [make_sum, make_join, make_length, make_fill, make_view, make_tiles, make_tail, make_odd]
PLAIN += [make_update, make_update, make_read, make_write]


class Program:
    def __init__(self, net, rng, depth, input_count, output_count):
        self.net, self.rng, self.depth, self.steps = net, rng, depth, []
        tensors = [net.input([None], "int32") for _ in range(input_count)]
        makers = PLAIN + [make_branch, make_loop] * (depth < 2)
        for _ in range(rng.integers(0, 16 >> depth)):
            i, j = rng.integers(len(tensors), size=2)
            tensor, function = makers[rng.integers(len(makers))](self, tensors[i], tensors[j])
            tensors.append(tensor)
            self.steps.append((function, i, j))
        self.results = rng.integers(len(tensors) // 3, len(tensors), size=output_count)
        net.outputs = [tensors[i] for i in self.results]

    def body(self, input_count, output_count):
        return Program(self.net.body(), self.rng, self.depth + 1, input_count, output_count)

    def run(self, inputs, state):
        values = list(inputs)
        for function, i, j in self.steps:
            values.append(function(values[i], values[j], state))
        return [values[i] for i in self.results]


@pytest.mark.parametrize("optimize", [False, True])
def test_random_programs_match_numpy(backends, optimize):
    for seed in range(scaled(40)):
        rng = np.random.default_rng(seed)
        net = ulna.Network()
        state = [rng.integers(9, size=LONGEST, dtype=np.int32) for _ in range(VARIABLES)]
        for first in state:
            net.variable(first)
        program = Program(net, rng, 0, 2, 4)
        model = net.build(backends=backends, threads=1, optimize=optimize)
        for _ in range(6):
            inputs = [rng.integers(-9, 9, rng.integers(1, LONGEST), np.int32) for _ in range(2)]
            expected = program.run(inputs, state)
            actual = model.run(*inputs)
            assert [list(a) for a in actual] == [list(e) for e in expected], f"seed {seed}"
