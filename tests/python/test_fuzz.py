"""A short seeded replay of the fuzz targets, and failing allocations, on models of each operator.

The programs are those beside ULNA_CLI, so `make test-sanitize` runs them under the sanitizers.
"""

import os
import subprocess
import sys

import numpy as np
import pytest

from fuzz_seeds import COMMAND_LINE_SEEDS, operator_seeds, save
from onnx_writer import parse
from support import PROGRAM, ROOT, scaled

PROGRAMS = PROGRAM.parent / "tests" / "fuzz"

pytestmark = pytest.mark.skipif("ULNA_CLI" not in os.environ, reason="for `make test-sanitize`")


def run(program, *arguments):
    done = subprocess.run([PROGRAMS / program, *map(str, arguments)], capture_output=True)
    assert done.returncode == 0, (done.stdout[-300:] + done.stderr).decode(errors="replace")
    return done.stdout.decode()


def replay(kind, seeds):
    run(f"fuzz_{kind}", scaled(8), *seeds)
    few = np.random.default_rng(0).permutation(seeds)[: scaled(6)]
    assert "allocations, ran" in run("starve", *few)


@pytest.mark.parametrize("kind", ["tflite", "onnx"])
def test_models_and_their_compiled_forms(kind, tmp_path):
    seeds = [save(tmp_path, kind, seed) for seed in operator_seeds(kind)]
    replay(kind, seeds)
    (tmp_path / "ulna").mkdir()
    run("compile_seeds", tmp_path / "ulna", *seeds[::3])
    replay("ulna", sorted((tmp_path / "ulna").iterdir()))


@pytest.mark.parametrize(("kind", "mutants"), [("inputs", 100), ("picture", 10), ("sound", 10)])
def test_the_command_lines_readers(kind, mutants, tmp_path):
    seeds = [save(tmp_path, kind, seed) for seed in COMMAND_LINE_SEEDS[kind]()]
    run(f"fuzz_{kind}", scaled(mutants), *seeds)


def test_seeds_are_gathered_from_the_tests(tmp_path):
    """As `make fuzz` does, here from one file."""
    gather = (
        "-m",
        "pytest",
        "-p",
        "fuzz_seeds",
        f"--seeds={tmp_path}",
        "tests/python/test_onnx_edges.py",
    )
    path = {"PYTHONPATH": "build/python:tests/python:."}
    subprocess.run([sys.executable, *gather], cwd=ROOT, env=os.environ | path, check=True)
    assert {kind.name for kind in tmp_path.iterdir()} >= {"onnx", "tflite", *COMMAND_LINE_SEEDS}


# What the fuzzers have found, in its simplest form.
FOUND = {
    "a product with no terms has no scratch": (
        "(float[2, 0] a, float[0, 3] b) => (float y) { y = MatMul(a, b) }"
    ),
    "planning meets a bad index, and frees its error": (
        "(float[3] x) => (float y) { i = Constant<value_ints=[5]>()  y = Gather(x, i) }"
    ),
}


@pytest.mark.parametrize("name", FOUND)
def test_what_was_found(name, tmp_path):
    model = parse(f"g {FOUND[name]}").SerializeToString()
    run("fuzz_onnx", 0, save(tmp_path, "onnx", model))


def test_a_failed_allocation_around_a_loop_is_not_blamed_on_the_model(tmp_path):
    model = parse("""g (float[n] x) => (float[m] y) {
        s = SequenceConstruct(x, x)
        none = SequenceEmpty()  twice = Constant<value_int=2>()  yes = Cast<to=9>(twice)
        t = Loop(twice, yes, none) <body = pass (int64 i, bool go, seq(float) p)
            => (bool on, seq(float) q) {
                on = Identity(go)  last = Constant<value_int=-1>()
                part = SequenceAt(s, last)  q = SequenceInsert(p, part) }>
        y = ConcatFromSequence<axis=0>(t) }""")
    assert "allocations, ran" in run("starve", save(tmp_path, "onnx", model.SerializeToString()))
