"""The networks that bench.gpu times, with seeded weights."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from .build_models import samples, seeded_torch

TUNED = ["resnet18", "resnet50", "convnext_tiny", "regnet_y_400mf", "densenet121", "swin_t", "bert"]
UNSEEN = ["efficientnet_b0", "resnext50_32x4d", "vit_b_16"]
VOCABULARY, TOKENS, WIDTH, HEADS = 30522, 128, 768, 12


class BertLayer(nn.Module):  # type: ignore[misc,unused-ignore]
    def __init__(self) -> None:
        super().__init__()
        self.project = nn.Linear(WIDTH, 3 * WIDTH)
        self.merge = nn.Linear(WIDTH, WIDTH)
        self.feed = nn.Sequential(
            nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
        )
        self.norms = nn.ModuleList([nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)])

    def forward(self, x: Any) -> Any:
        parts = self.project(x).reshape(-1, TOKENS, 3, HEADS, WIDTH // HEADS).permute(2, 0, 3, 1, 4)
        heads = nn.functional.scaled_dot_product_attention(parts[0], parts[1], parts[2])
        x = self.norms[0](x + self.merge(heads.transpose(1, 2).reshape(-1, TOKENS, WIDTH)))
        return self.norms[1](x + self.feed(x))


class Bert(nn.Module):  # type: ignore[misc,unused-ignore]
    """Six of BERT-base's layers, and its pooled output."""

    def __init__(self) -> None:
        super().__init__()
        self.words = nn.Embedding(VOCABULARY, WIDTH)
        self.positions = nn.Parameter(torch.randn(TOKENS, WIDTH))
        self.layers = nn.Sequential(nn.LayerNorm(WIDTH), *(BertLayer() for _ in range(6)))
        self.pool = nn.Linear(WIDTH, WIDTH)

    def forward(self, tokens: Any) -> Any:
        return torch.tanh(self.pool(self.layers(self.words(tokens) + self.positions)[:, 0]))


def network_of(name: str) -> Any:
    torch.manual_seed(0)
    return Bert().eval() if name == "bert" else seeded_torch(name)


def input_of(name: str, batch: int) -> NDArray[Any]:
    if name == "bert":
        return np.random.default_rng(0).integers(VOCABULARY, size=(batch, TOKENS))
    return next(samples((batch, 3, 224, 224), 1))


def export(name: str, batch: int, folder: Path) -> Path:
    path = folder / f"{name}_{batch}.onnx"
    if not path.exists():
        example = torch.from_numpy(input_of(name, batch))
        torch.onnx.export(network_of(name), (example,), path, opset_version=17, dynamo=False)
    return path
