"""Compares Ulna with ONNX Runtime on one thread of an emulated Arm core, in modelled cycles."""

import argparse
from pathlib import Path

import numpy as np

from ..arm import lab
from ..arm.cores import CORES
from ..arm.guests import Trial, peer_outcome, run_ulna
from ..arm.hotspots import hotspots
from ..arm.report import cell
from ..engines import Job
from ..inputs import read_ports
from ..match import consult
from ..measure import Case
from .decoders import OnnxRuntime
from .speed import Row

ROWS = [Row("decode at 64", 64, 0), Row("decode at 1500", 1500, 0), Row("prefill of 128", 0, 128)]


def case_of(folder: Path, row: Row) -> Case:
    """The run that follows `row.depth` tokens, on the cache that ONNX Runtime makes of them."""
    length = row.depth + (row.prompt or 1)
    tokens = np.random.default_rng(0).integers(1000, 30000, length)
    decoder = OnnxRuntime(folder, 0, length)
    if row.depth:
        decoder.feed(tokens[: row.depth].tolist())
    inputs = [tokens[None, row.depth :], decoder.mask, *(each.numpy() for each in decoder.caches)]
    inputs = [np.array(each) for each in inputs]
    ports, output_names = read_ports(decoder.path)
    shapes = [each.shape for each in inputs]
    job = Job(decoder.path, 1, [port.name for port in ports], output_names, shapes)
    return Case(job, [inputs], consult(decoder.path, [inputs]))


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.language.arm", description=__doc__)
    parser.add_argument("core", choices=[name for name in CORES if CORES[name].emulated])
    parser.add_argument("folder", type=Path, help="from onnxruntime-genai's builder")
    parser.add_argument("--rows", default="", help="run only the rows whose names hold this")
    parser.add_argument("--loops", type=int, metavar="N", help="list Ulna's N hottest loops")
    args = parser.parse_args()
    core = CORES[args.core]
    guest = lab.build_guest(core.bits)
    for row in (row for row in ROWS if args.rows in row.name):
        case = case_of(args.folder.resolve(), row)
        trial = Trial(case, core, float16=False, caches=len(case.samples[0]) - 2)
        ours, theirs = run_ulna(trial, guest), peer_outcome(trial, "ort", may_trace=True)
        print(f"{row.name}: Ulna {cell(ours)}, ONNX Runtime {cell(theirs)} {core.unit}", flush=True)
        for outcome in ours, theirs:
            if outcome and not outcome.right:
                print(outcome.error or outcome.mismatch)
        if args.loops is not None and ours.trace:
            print(hotspots(ours.trace, guest, core, args.loops), flush=True)


if __name__ == "__main__":
    main()
