"""The benchmark's rule for a match, and the command itself."""

import json
import subprocess
import sys

import numpy as np
import pytest

from bench import operators
from bench.match import Oracle
from bench.measure import Result
from bench.report import markdown
from support import ROOT


def matches(actual, *paths, quantized=False, step=0, spread=0):
    return not Oracle([[[path]] for path in paths], quantized, [step], spread).mismatches(
        [[actual]]
    )


def test_float_rule():
    y = np.float32([1, -2, np.nan, np.inf])
    assert matches(y * np.float32(1.00005), y)
    assert not matches(y * np.float32(1.0002), y)
    assert not matches(np.nan_to_num(y), y)
    assert not matches(y[None], y)
    assert not matches(y.astype("float64"), y)


def test_quantised_rule():
    y = np.arange(100, dtype="int8")
    assert matches(y + 1, y, quantized=True, step=1)
    assert not matches(np.where(y == 7, 9, y), y, quantized=True, step=1)
    assert matches(y + 10, y, y + 4, quantized=True, step=1)
    assert not matches(y + 11, y, y + 4, quantized=True, step=1)
    assert matches(y + 2, y, quantized=True, spread=0.07)
    assert not matches(y + 3, y, quantized=True, spread=0.07)


def test_a_wrong_peer_is_shown_and_not_counted():
    def timed(engine, ms, **problem):
        return Result(
            "suite", "model", engine, 1, None, **problem, median_ms=ms, cold_start_ms=1, memory_mb=1
        )

    text = markdown(
        [timed("ulna", 2), timed("litert", 6), timed("openvino", 1, mismatch="off")], ""
    )
    row = next(line for line in text.splitlines() if line.startswith("| model"))
    assert [each.strip() for each in row.split("|")[2:-1]] == [
        "2.00",
        "6.00",
        "wrong, 1.00",
        "3.00",
    ]


@pytest.mark.parametrize("damaged", [False, True])
def test_command(tmp_path, damaged):
    path, saved = tmp_path / "shapes.tflite", tmp_path / "results.json"
    path.write_bytes((ROOT / "examples" / "shapes.tflite").read_bytes()[: 999 if damaged else None])
    options = "--peers", "litert", "--threads", "1", "--seconds", "0.01", "--json", saved
    done = subprocess.run(
        [sys.executable, "-m", "bench", path, *options], cwd=ROOT, capture_output=True
    )
    assert done.returncode == damaged, done.stdout + done.stderr
    for result in json.loads(saved.read_text())["results"]:
        assert "oracle cannot run it" in result["error"] if damaged else result["median_ms"] > 0


def test_every_operator_that_is_timed_has_a_model_that_runs():
    for name in operators.TFLITE_NAMES:
        graph = operators.MAKERS[name](operators.Typical(name, "float32", "small")).graph
        with operators.ulna_call(operators.write(graph), graph.arrays) as call:
            assert not call(), name
