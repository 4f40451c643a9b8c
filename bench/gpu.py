"""Times GpuAcc beside PyTorch with cuDNN under CUDA graphs, from pinned input to pinned output.

    python -m bench.gpu BUILD_FOLDER [--batches 1 32] [GpuAcc.key=value ...]

It needs torchvision and onnx, and the build's `bench/time_model`. Ulna's outputs are checked
against PyTorch's in float32. The first loads start with empty caches, Ulna's and the driver's,
and run side by side, one on each core.
"""

import argparse
import copy
import itertools
import json
import multiprocessing
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.fx.experimental.optimization import fuse

from .gpu_networks import TUNED, UNSEEN, export, input_of, network_of

ALLOWED_ERROR = {"float32": 1e-4, "float16": 2e-2}
Array = NDArray[Any]


@torch.no_grad()  # type: ignore[untyped-decorator,unused-ignore]
def time_graph(network: Any, x: Array, dtype: Any, layout: Any, seconds: float) -> float:
    """The median milliseconds of one captured graph, with its copies."""
    network = copy.deepcopy(network).to("cuda", dtype).to(memory_format=layout)
    host = torch.from_numpy(x).pin_memory()
    given = host.cuda()

    def forward() -> Any:
        is_picture = given.is_floating_point()
        return network(given.to(dtype, memory_format=layout) if is_picture else given).float()

    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            forward()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = forward()
    answer = result.cpu().pin_memory()
    times: list[float] = []
    while sum(times) < seconds:
        start = time.perf_counter()
        given.copy_(host, non_blocking=True)
        graph.replay()
        answer.copy_(result)
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e3


def time_torch(network: Any, x: Array, precision: str, seconds: float) -> float:
    """The faster of the two memory layouts, where there are convolutions to gain by that."""
    convolutions = sum(isinstance(part, torch.nn.Conv2d) for part in network.modules())
    layouts = [torch.contiguous_format] + [torch.channels_last] * (convolutions > 1)
    dtype = getattr(torch, precision)
    return float(min(time_graph(network, x, dtype, layout, seconds) for layout in layouts))


def run_ulna(
    args: argparse.Namespace, name: str, batch: int, precision: str, *options: str
) -> tuple[dict[str, Any], Array]:
    model = export(name, batch, args.folder)
    cache = args.scratch / f"{model.stem}_{precision}"
    given, result = cache.with_suffix(".in"), cache.with_suffix(".out")
    input_of(name, batch).tofile(given)
    command = [args.build / "bench" / "time_model", model, "GpuAcc", precision, "pinned", *options]
    command += [f"input={given}", f"output={result}", f"GpuAcc.cache={cache}", *args.settings]
    environment = os.environ | {"CUDA_CACHE_PATH": str(cache / "driver")}
    printed = subprocess.run(command, check=True, stdout=subprocess.PIPE, env=environment).stdout
    return json.loads(printed), np.fromfile(result, np.float32)


def load_first(args: argparse.Namespace, name: str, batch: int) -> dict[str, float]:
    """The milliseconds from opening the file to the first result, for each precision."""
    torch.set_num_threads(1)
    runs = {p: run_ulna(args, name, batch, p, "seconds=0")[0] for p in ALLOWED_ERROR}
    return {precision: run["load_ms"] + run["first_run_ms"] for precision, run in runs.items()}


def measure(
    args: argparse.Namespace, name: str, first_loads: dict[tuple[str, int], dict[str, float]]
) -> list[dict[str, Any]]:
    network = network_of(name)
    has_batch_norm = any(isinstance(part, torch.nn.BatchNorm2d) for part in network.modules())
    folded = fuse(network) if has_batch_norm else network
    rows = []
    for batch, precision in itertools.product(args.batches, ALLOWED_ERROR):
        x = input_of(name, batch)
        with torch.no_grad():
            expected = network.cuda()(torch.from_numpy(x).cuda()).cpu().numpy().ravel()
        row, actual = run_ulna(args, name, batch, precision, f"seconds={args.seconds}", "profile")
        row |= {
            "model": name,
            "batch": batch,
            "precision": precision,
            "torch_ms": time_torch(folded, x, precision, args.seconds),
            "cold_ms": first_loads[name, batch][precision],
            "error": float(np.linalg.norm(actual - expected) / np.linalg.norm(expected)),
        }
        print_row(row)
        rows.append(row)
    return rows


def print_row(row: dict[str, Any]) -> None:
    peer, ours = row["torch_ms"], row["median_ms"]
    cells = [row["model"], row["batch"], row["precision"], f"{ours:.3f}"]
    cells += [f"{peer:.3f}", f"{peer / ours:.2f}"]
    cells += [len(row["steps"]) - 2, f"{row['error']:.1e}", f"{row['cold_ms']:.0f}"]
    cells += [f"{row['load_ms'] + row['first_run_ms']:.0f}"]
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("build", type=Path)
    parser.add_argument("settings", nargs="*")
    parser.add_argument("--models", nargs="+", default=TUNED + UNSEEN)
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 32])
    parser.add_argument("--seconds", type=float, default=1)
    parser.add_argument("--folder", type=Path, help="where to keep the exported models")
    parser.add_argument("--json", type=Path, help="also write every figure, with the profiles")
    args = parser.parse_intermixed_args()
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}\n")
    print("| Model | Batch | Precision | Ulna, ms | PyTorch, ms | Ratio | Launches | Error | "
          "First load, ms | Later loads, ms |")  # fmt: skip
    print("|---" * 10 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        args.scratch = Path(scratch)
        args.folder = args.folder or args.scratch
        cases = list(itertools.product(args.models, args.batches))
        with multiprocessing.get_context("spawn").Pool(len(os.sched_getaffinity(0))) as pool:
            times = pool.starmap(load_first, [(args, *case) for case in cases], chunksize=1)
        first_loads = dict(zip(cases, times, strict=True))
        rows = [row for name in args.models for row in measure(args, name, first_loads)]
    if args.json:
        args.json.write_text(json.dumps(rows))
    if wrong := [row for row in rows if not row["error"] <= ALLOWED_ERROR[row["precision"]]]:
        raise SystemExit(f"{len(wrong)} of Ulna's results are wrong")


if __name__ == "__main__":
    main()
