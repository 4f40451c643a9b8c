"""Compares static int8 from `ulna.quantize` with ONNX Runtime's and TensorFlow's.

All three calibrate on the same samples. The error is measured on others, which none of them saw.
"""

import argparse
import importlib.resources
import re
import statistics
import sys
import tempfile
import timeit
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np
from PIL import Image

import ulna

from .engines import Job, LiteRt, OnnxRuntime, Session
from .paths import MODELS
from .timing import median_us

Sample = tuple[Any, ...]
COUNT = 64
PHOTOGRAPHS = ["astronaut.png", "camera.png", "chelsea.png", "coffee.png", "rocket.jpg"]
PHOTOGRAPHS += ["motorcycle_left.png", "brick.png", "coins.png", "grass.png", "page.png"]
IMAGENET = [123.675, 116.28, 103.53], [58.395, 57.12, 57.375]


def crops(scaling: Any, model: ulna.Model, seed: int, shape: Any = None) -> Iterator[Sample]:
    """Random parts of scikit-image's photographs. Those with people come twice as often."""
    rng, folder = np.random.default_rng(seed), importlib.resources.files("skimage") / "data"
    converter = ulna.Converter(model.inputs[0], scaling, antialias=True, shape=shape)
    for name in rng.choice(PHOTOGRAPHS + PHOTOGRAPHS[:2], COUNT):
        pixels = np.asarray(Image.open(str(folder / name)).convert("RGB"))
        height, width = (int(side * rng.uniform(0.5, 1)) for side in pixels.shape[:2])
        top, left = (
            int(rng.integers(n + 1)) for n in np.subtract(pixels.shape[:2], (height, width))
        )
        yield (converter(pixels, crop=(left, top, width, height), mirror=rng.random() < 0.5)[0],)


def sentences(model: ulna.Model, seed: int) -> Iterator[Sample]:
    """From the language reference that comes with Python."""
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "tokenizer.json")
    tokenizer = Tokenizer.from_file(path).compile()
    prose = " ".join(" ".join(topics.values()).split())
    texts = list(dict.fromkeys(re.findall(r"[A-Z][\w ,']{60,}\.", prose)))
    for text in texts[seed::2][:COUNT]:
        ids = np.trim_zeros(np.array(tokenizer.encode(text).ids, np.int64))[None]
        yield ids, np.ones_like(ids), np.zeros_like(ids)


def minilm() -> Path:
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))


SAMPLERS: dict[str, Callable[..., Iterator[Sample]]] = {
    "mobilenet_v1_025_224_f32.tflite": partial(crops, (127.5, 127.5)),
    "deeplabv3_seg_f32.tflite": partial(crops, (127.5, 127.5)),
    "tiny_resnet_cifar_f32.tflite": partial(crops, (0, 1)),
    "hand_landmark_lite_f16.tflite": partial(crops, (0, 255)),
    "selfie_seg_f16.tflite": partial(crops, (0, 255)),
    "ultraface_rfb320_f32.onnx": partial(crops, (127, 128)),
    "yunet_face_dynamic_f32.onnx": partial(crops, (0, 1), shape=(1, 3, 320, 320)),
    "minilm": sentences,
}


def by_tensorflow(path: Path, samples: list[Sample]) -> Iterator[Session]:
    """The two steps that TFLiteConverter takes from its float result."""
    from tensorflow.lite.python import convert
    from tensorflow.lite.python.optimize.calibrator import Calibrator

    calibrated = Calibrator(path.read_bytes()).calibrate(lambda: map(list, samples))
    yield LiteRt(Job(content=convert.mlir_quantize(calibrated)))


def by_onnxruntime(path: Path, samples: list[Sample]) -> Iterator[Session]:
    """With each of two ways to choose ranges, and per-channel weights, which need opset 13."""
    import onnx
    from onnxruntime import quantization

    model = onnx.load(path)
    constants = {tensor.name for tensor in model.graph.initializer}
    inputs = [port for port in model.graph.input if port.name not in constants]
    model.graph.ClearField("input")
    model.graph.input.extend(inputs)

    class Reader(quantization.CalibrationDataReader):  # type: ignore[misc]
        def __init__(self) -> None:
            self.rest = (dict(zip((p.name for p in inputs), s, strict=True)) for s in samples)

        def get_next(self) -> Any:
            return next(self.rest, None)

    with tempfile.TemporaryDirectory() as folder:
        source, result = f"{folder}/float.onnx", f"{folder}/int8.onnx"
        opset = max(13, *(each.version for each in model.opset_import if not each.domain))
        onnx.save(onnx.version_converter.convert_version(model, opset), source)
        quantization.quant_pre_process(source, source, skip_symbolic_shape=True)
        for name in "MinMax", "Percentile":
            method = quantization.CalibrationMethod[name]
            quantization.quantize_static(
                source, result, Reader(), per_channel=True, calibrate_method=method
            )
            yield OnnxRuntime(Job(content=Path(result).read_bytes()), exact=True)


def error_of(session: Session, samples: list[Sample], expected: list[Any]) -> float:
    """The relative RMS error of the worst output."""
    actual = [[np.array(output) for output in session.run(*sample)] for sample in samples]
    errors = []
    for got, wanted in zip(zip(*actual, strict=True), zip(*expected, strict=True), strict=True):
        a, b = (np.concatenate([x.ravel() for x in side]).astype(float) for side in (got, wanted))
        errors.append(float(np.linalg.norm(a - b) / np.linalg.norm(b)))
    return max(errors)


def peer_error(path: Path, samples: list[Sample], tests: list[Sample], expected: list[Any]) -> str:
    """The least, among the settings that work."""
    errors, peer = [], by_tensorflow if path.suffix == ".tflite" else by_onnxruntime
    try:
        for session in peer(path, samples):
            errors.append(error_of(session, tests, expected))
    except Exception as error:  # ONNX Runtime's own types share no other base
        print(f"{path.name}: {error}", file=sys.stderr)
    return f"{min(errors):.3f}" if errors else "fails"


def compare(name: str, args: argparse.Namespace) -> str:
    path = minilm() if name == "minilm" else Path(name) if Path(name).exists() else MODELS / name
    model = ulna.load(path, threads=1)
    sampler = SAMPLERS.get(name, partial(crops, IMAGENET))
    samples, tests = list(sampler(model, 0)), list(sampler(model, 1))
    expected = [model.run(*sample) for sample in tests]
    cells = [path.stem if name != "minilm" else name]
    for max_error in args.max_errors:
        network, report = ulna.quantize(path, samples, args.mode, max_error=max_error)
        quantized = network.build(threads=1)
        timers = [timeit.Timer(partial(each.run, *tests[0])) for each in (model, quantized)]
        ratios = [median_us(timers[0], 0.1) / median_us(timers[1], 0.1) for _ in range(5)]
        total = report.float_layers + report.quantized_layers
        cells += [f"{error_of(quantized, tests, expected):.3f}", f"{statistics.median(ratios):.2f}"]
        cells.append(f"{report.float_layers} of {total}")
    if args.mode == "static" and not args.alone:
        cells.append(peer_error(path, samples, tests, expected))
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.quantize", description=__doc__)
    add = parser.add_argument
    add("models", nargs="*", default=list(SAMPLERS), help="a file takes ImageNet's scaling")
    add("--max-errors", nargs="+", type=float, default=[np.inf, 0.1])
    add("--mode", default="static")
    add("--alone", action="store_true", help="leave out the peers")
    args = parser.parse_args()
    heads = [f"Error, at most {e} | Speed-up | Float layers" for e in args.max_errors]
    print(f"| Model | {' | '.join(heads)} | The peer's error |")
    for name in args.models:
        print(compare(name, args), flush=True)


if __name__ == "__main__":
    main()
