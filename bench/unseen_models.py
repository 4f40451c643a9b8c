"""Builds networks of kinds that no kernel was tuned on, with odd sizes and seeded weights.

    python -m bench.unseen_models FOLDER [NAME...]     (needs bench/requirements-models.txt)
    python -m bench --suites unseen-integer unseen-float

A NAME is a part of the files' names. Files that exist are kept.
"""

import argparse
import importlib
import json
from pathlib import Path
from typing import NamedTuple

STATIC, DYNAMIC = ("f32", "i8"), ("f32", "dyn")
VOCABULARY = 5003


class Network(NamedTuple):
    """`name` is a function in unseen_keras.py or unseen_torch.py, which takes `size`: a batch, or
    for text a length. A form is f32, i8 (integer activations) or dyn (quantised while running)."""

    name: str
    size: int
    forms: tuple[str, ...]
    suffix: str

    def file(self, form: str) -> str:
        return f"{self.name}_{self.size}_{form}{self.suffix}"


NETWORKS = (
    Network("segmenter", 1, STATIC, ".tflite"),
    Network("upscaler", 1, STATIC, ".tflite"),
    Network("branches", 1, STATIC, ".tflite"),
    Network("branches", 16, STATIC, ".tflite"),
    Network("large_kernels", 1, STATIC, ".tflite"),
    Network("wavenet", 1, STATIC, ".tflite"),
    Network("tagger", 1, DYNAMIC, ".tflite"),
    Network("ranker", 16, STATIC, ".tflite"),
    Network("encoder", 77, (*STATIC, "dyn"), ".tflite"),
    Network("decoder", 509, DYNAMIC, ".tflite"),
    Network("unet", 1, STATIC, ".onnx"),
    Network("resnext", 16, STATIC, ".onnx"),
    Network("separator", 1, STATIC, ".onnx"),
    Network("video", 1, STATIC, ".onnx"),
    Network("listener", 1, DYNAMIC, ".onnx"),
    Network("listener", 16, DYNAMIC, ".onnx"),
    Network("recommender", 1, DYNAMIC, ".onnx"),
    Network("recommender", 16, DYNAMIC, ".onnx"),
    Network("encoder", 19, DYNAMIC, ".onnx"),
    Network("encoder", 301, DYNAMIC, ".onnx"),
    Network("decoder", 509, DYNAMIC, ".onnx"),
)
# Timed once after all tuning, to show whether it carries over.
HELD_OUT = (
    Network("mixer", 1, STATIC, ".tflite"),
    Network("detector", 1, STATIC, ".onnx"),
    Network("point_cloud", 16, DYNAMIC, ".onnx"),
)


def files(networks: tuple[Network, ...], *forms: str) -> tuple[str, ...]:
    return tuple(each.file(form) for each in networks for form in each.forms if form in forms)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME", default=[""])
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    ranges: dict[str, object] = {}
    for network in NETWORKS + HELD_OUT:
        paths = {form: arguments.folder / network.file(form) for form in network.forms}
        ranges |= {path.name: {"tokens": {"range": [1, VOCABULARY - 1]}} for path in paths.values()}
        wanted = any(name in path.name for name in arguments.names for path in paths.values())
        if wanted and not all(path.exists() for path in paths.values()):
            family = "keras" if network.suffix == ".tflite" else "torch"
            module = importlib.import_module(f".unseen_{family}", __package__)
            module.write(network.name, network.size, paths)
    (arguments.folder / "inputs.json").write_text(json.dumps(ranges, indent=1) + "\n")


if __name__ == "__main__":
    main()
