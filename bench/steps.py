"""Each step of a model on one thread, as a share of what the core can do."""

import json
import subprocess
import time
from pathlib import Path

import ulna

from .inputs import model_inputs
from .report import table


def step_table(path: Path, peaks: dict[str, float], seconds: float) -> str:
    """A step that works in cache, or saves multiplications as Winograd does, may pass 100%."""
    model = ulna.load(path, threads=1)
    inputs = model_inputs(path, model.inputs)
    model.run(*inputs)
    with model.profile() as steps:
        deadline = time.perf_counter() + seconds
        while time.perf_counter() <= deadline:
            model.run(*inputs)
    integer_layers = {
        layer.name
        for layer in model.network().layers
        if any(each and each.dtype.itemsize == 1 for each in layer.inputs[:2])
    }
    rows = [["Step", "Kernel", "us", "Share", "GMAC/s", "Of peak", "GB/s", "Of memory"]]
    total = sum(step.seconds for step in steps)
    for index, step in enumerate(step for step in steps if step.seconds > 0):
        each = step.seconds / step.runs
        rate, traffic = step.multiply_adds / each, step.bytes / each
        peak = peaks["int8_macs" if step.layer in integer_layers else "float_macs"]
        rows.append(
            [
                f"{index} {step.layer_type}",
                step.kernel,
                f"{each * 1e6:.1f}",
                f"{step.seconds / total:.1%}",
                f"{rate / 1e9:.1f}",
                f"{rate / peak:.0%}",
                f"{traffic / 1e9:.1f}",
                f"{traffic / peaks['memory_bytes']:.0%}",
            ]
        )
    return table(rows)


def print_steps(paths: list[Path], program: Path, seconds: float) -> int:
    """Returns how many models did not run."""
    peaks = json.loads(subprocess.check_output([program]))
    print(
        f"One core's peaks: {peaks['float_macs'] / 1e9:.0f} float and "
        f"{peaks['int8_macs'] / 1e9:.0f} int8 GMAC/s, and "
        f"{peaks['memory_bytes'] / 1e9:.0f} GB/s from memory."
    )
    failures = 0
    for path in paths:
        print(f"\n## {path.name}\n")
        try:
            print(step_table(path, peaks, seconds))
        except ulna.Error as error:
            print(error)
            failures += 1
    return failures
