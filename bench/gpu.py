"""Times GpuAcc beside PyTorch with cuDNN under CUDA graphs, from host input to host output.

    python -m bench.gpu BUILD_FOLDER [--batches 1 32] [GpuAcc.key=value ...]

It needs torchvision, onnx and onnxruntime, and the build's `bench/time_model`. Ulna's outputs are
checked against PyTorch's in float32, and the integer model's against CpuAcc's bytes.
"""

import argparse
import copy
import json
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

from .build_models import samples, seeded_torch
from .convert import quantize_onnx
from .suites import TORCH

PICTURE = (3, 224, 224)
ALLOWED_ERROR = {"float32": 1e-4, "float16": 2e-2, "int8": 0.0}
Array = NDArray[np.float32]


def export(network: Any, path: Path, batch: int) -> None:
    if not path.exists():
        torch.onnx.export(
            network, (torch.zeros(batch, *PICTURE),), path, opset_version=17, dynamo=False,
            input_names=["x"],
        )  # fmt: skip


@torch.no_grad()  # type: ignore[untyped-decorator,unused-ignore]
def time_graph(network: Any, x: Array, dtype: Any, layout: Any, seconds: float) -> float:
    """The median milliseconds of one captured graph, with its copies."""
    network = copy.deepcopy(network).to("cuda", dtype).to(memory_format=layout)
    host = torch.from_numpy(x)
    given = host.cuda()

    def forward() -> Any:
        return network(given.to(dtype, memory_format=layout)).float()

    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            forward()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = forward()
    answer = result.cpu()
    times: list[float] = []
    while sum(times) < seconds:
        start = time.perf_counter()
        given.copy_(host, non_blocking=True)
        graph.replay()
        answer.copy_(result)
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e3


def time_torch(name: str, network: Any, x: Array, precision: str, seconds: float) -> float:
    """The faster of the two memory layouts, with batch norm folded."""
    folded = network if name.startswith("vit") else fuse(network)
    layouts = torch.contiguous_format, torch.channels_last
    dtype = getattr(torch, precision)
    return float(min(time_graph(folded, x, dtype, layout, seconds) for layout in layouts))


def run_ulna(program: Path, model: Path, x: Array, *options: str) -> tuple[dict[str, Any], Array]:
    given, result = model.with_suffix(".in"), model.with_suffix(".out")
    x.tofile(given)
    command = [str(program), str(model), *options, f"input={given}", f"output={result}"]
    printed = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
    return json.loads(printed), np.fromfile(result, np.float32)


def measure(args: argparse.Namespace, name: str, batch: int) -> list[dict[str, Any]]:
    network = seeded_torch(name)
    x = next(samples((batch, *PICTURE), 1))
    with torch.no_grad():
        expected = copy.deepcopy(network).cuda()(torch.from_numpy(x).cuda()).cpu().numpy().ravel()
    program, model = args.build / "bench" / "time_model", args.folder / f"{name}_{batch}.onnx"
    export(network, model, batch)
    rows = []
    for precision in ["float32", "float16"] + ["int8"] * (name == "mobilenet_v2"):
        row: dict[str, Any] = {"model": name, "batch": batch, "precision": precision}
        if precision == "int8":
            source, model = model, model.with_stem(f"{model.stem}_int8")
            if not model.exists():
                quantize_onnx(source, model, zip(samples(x.shape, 8 // batch + 1)))
            expected = run_ulna(program, model, x, "CpuAcc,CpuRef", "seconds=0")[1]
        else:
            row["torch_ms"] = time_torch(name, network, x, precision, args.seconds)
        options = ["GpuAcc", precision, *args.settings]
        cold = run_ulna(program, model, x, *options, "seconds=0")[0]
        warm, actual = run_ulna(program, model, x, *options, f"seconds={args.seconds}", "profile")
        error = float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))
        row |= warm | {"cold_ms": cold["load_ms"] + cold["first_run_ms"], "error": error}
        print_row(row)
        rows.append(row)
    return rows


def print_row(row: dict[str, Any]) -> None:
    peer, ours = row.get("torch_ms"), row["median_ms"]
    cells = [row["model"], row["batch"], row["precision"], f"{ours:.3f}"]
    cells += [f"{peer:.3f}", f"{peer / ours:.2f}"] if peer else ["", ""]
    cells += [len(row["steps"]) - 2, f"{row['error']:.1e}", f"{row['cold_ms']:.0f}"]
    cells += [f"{row['load_ms'] + row['first_run_ms']:.0f}"]
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("build", type=Path)
    parser.add_argument("settings", nargs="*")
    parser.add_argument("--models", nargs="+", default=TORCH)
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
        args.folder = args.folder or Path(scratch)
        args.settings = [f"GpuAcc.cache={scratch}", *args.settings]
        rows = [r for b in args.batches for name in args.models for r in measure(args, name, b)]
    if args.json:
        args.json.write_text(json.dumps(rows))
    if wrong := [row for row in rows if not row["error"] <= ALLOWED_ERROR[row["precision"]]]:
        raise SystemExit(f"{len(wrong)} of Ulna's results are wrong")


if __name__ == "__main__":
    main()
