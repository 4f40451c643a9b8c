"""Fetches and exports the ONNX models that bench/onnx_models.py checks and times.

    python -m bench.export_onnx FOLDER [minilm] [torchvision] [quantized] [distilgpt2]

It needs the packages in bench/requirements-onnx.txt. Files that exist are kept. The torchvision
networks have seeded weights; the others are the published ones.
"""

import argparse
import shutil
from pathlib import Path
from typing import Any

from .build_models import samples, seeded_torch
from .convert import quantize_onnx

MINILM = "Xenova/all-MiniLM-L6-v2"
GPT2 = "distilbert/distilgpt2"
TORCHVISION = ("resnet50", "vit_b_32", "swin_t", "efficientnet_b0", "lraspp_mobilenet_v3_large")
EXPORTERS = {"script": False, "dynamo": True}


def fetch(repository: str, name: str, path: Path) -> None:
    from huggingface_hub import hf_hub_download

    if not path.exists():
        shutil.copyfile(hf_hub_download(repository, name), path)


def minilm(folder: Path) -> None:
    fetch(MINILM, "onnx/model.onnx", folder / "minilm.onnx")


def torchvision(folder: Path) -> None:
    import torch

    picture = torch.zeros(1, 3, 224, 224)
    for name in TORCHVISION:
        for exporter, dynamo in EXPORTERS.items():
            path = folder / f"{name}_{exporter}.onnx"
            if not path.exists():
                torch.onnx.export(
                    seeded_torch(name), (picture,), path, dynamo=dynamo, verbose=False
                )


def quantized(folder: Path) -> None:
    """Needs the ResNet-50 of the step above."""
    source = folder / "resnet50_script.onnx"
    # Each with the activations that ONNX Runtime runs fastest in that form.
    for form, activations in ("QDQ", "QInt8"), ("QOperator", "QUInt8"):
        path = folder / f"resnet50_{form.lower()}.onnx"
        if not path.exists():
            quantize_onnx(source, path, zip(samples((1, 3, 224, 224), 4)), form, activations)


def distilgpt2(folder: Path) -> None:
    """Takes new tokens, their positions, and each layer's keys and values so far. Gives the logits
    and the longer keys and values."""
    import torch
    from transformers import DynamicCache, GPT2LMHeadModel

    path = folder / "distilgpt2.onnx"
    if path.exists():
        return

    class Step(torch.nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.model = GPT2LMHeadModel.from_pretrained(GPT2)

        def forward(self, tokens: Any, positions: Any, past: list[Any]) -> Any:
            cache = DynamicCache()
            for layer in range(len(past) // 2):
                cache.update(past[2 * layer], past[2 * layer + 1], layer)
            logits = self.model(tokens, position_ids=positions, past_key_values=cache).logits
            return logits, *(part for each in cache.layers for part in (each.keys, each.values))

    step = Step().eval()
    config = step.model.config
    head = config.n_embd // config.n_head
    past = [torch.zeros(1, config.n_head, 5, head) for _ in range(2 * config.n_layer)]
    example = torch.ones(1, 3, dtype=torch.int64), torch.arange(5, 8)[None], past
    free = torch.export.Dim.DYNAMIC
    sizes = {1: free}, {1: free}, [{2: free}] * len(past)
    torch.onnx.export(step, example, path, dynamic_shapes=sizes, dynamo=True, verbose=False)


def main() -> None:
    steps = {step.__name__: step for step in (minilm, torchvision, quantized, distilgpt2)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("steps", nargs="*", help=f"of {', '.join(steps)}; by default all")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for name in arguments.steps or steps:
        steps[name](arguments.folder)


if __name__ == "__main__":
    main()
