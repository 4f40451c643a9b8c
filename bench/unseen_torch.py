"""The ONNX networks of unseen_models.py. Each gives its function and an example of its inputs."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from onnxruntime import quantization
from torch import nn
from torch.nn import functional

from .convert import quantize_onnx
from .unseen_models import VOCABULARY

Example = tuple[Callable[..., Any], dict[str, Any]]


class Script(nn.Module):  # type: ignore[misc]
    """Lets a network be one function: `net.part(nn.Linear, 3, 5)(x)` makes its layer on the first
    run, and finds it again on later ones."""

    def __init__(self) -> None:
        super().__init__()
        self.parts, self.used = nn.ModuleList(), 0

    def part(self, kind: Any, *arguments: Any, **options: Any) -> Any:
        if self.used == len(self.parts):
            self.parts.append(kind(*arguments, **options).eval())
            if kind.__name__.startswith("Conv"):
                nn.init.kaiming_normal_(self.parts[-1].weight)
        self.used += 1
        return self.parts[self.used - 1]

    def conv(self, x: Any, channels: int, size: Any, stride: Any = 1, **options: Any) -> Any:
        kind = getattr(nn, f"Conv{x.dim() - 2}d")
        sizes = size if isinstance(size, tuple) else (size,) * (x.dim() - 2)
        padding = tuple(each // 2 * options.get("dilation", 1) for each in sizes)
        return self.part(kind, x.shape[1], channels, size, stride, padding, **options)(x)

    def dense(self, x: Any, width: int) -> Any:
        return self.part(nn.Linear, x.shape[-1], width)(x)

    def forward(self, *inputs: Any) -> Any:
        self.used = 0
        return self.function(*inputs)


def reals(*shape: int) -> Any:
    return torch.rand(shape) * 2 - 1


def tokens(*shape: int) -> Any:
    return torch.randint(1, VOCABULARY, shape)


def unet(net: Script, batch: int) -> Example:
    def block(x: Any, width: int) -> Any:
        x = functional.silu(net.part(nn.GroupNorm, 3, width)(net.conv(x, width, 3)))
        return functional.leaky_relu(net.conv(x, width, 3, dilation=2))

    def run(x: Any) -> Any:
        skips = []
        for width in 15, 33:
            skips.append(block(x, width))
            x = functional.max_pool2d(skips[-1], 2)
        x = net.part(nn.ConvTranspose2d, 69, 33, 2, 2)(block(x, 69))
        x = block(torch.cat([x, skips[1]], 1), 33)
        x = functional.interpolate(x, scale_factor=2, mode="bilinear")
        return net.conv(block(torch.cat([x, skips[0]], 1), 15), 5, 1)

    return run, {"image": reals(batch, 3, 108, 140)}


def resnext(net: Script, batch: int) -> Example:
    def run(x: Any) -> Any:
        for width, groups in (42, 7), (78, 13), (150, 5):
            x = net.conv(x, width, 3, 2).relu()
            y = net.conv(net.conv(x, width, 1).relu(), width, 3, groups=groups).relu()
            gate = net.conv(net.conv(y.mean((2, 3), True), 11, 1).relu(), width, 1).sigmoid()
            x = (x + net.conv(y * gate, width, 1)).relu()
        return net.dense(x.mean((2, 3)), 99)

    return run, {"image": reals(batch, 3, 61, 75)}


def separator(net: Script, batch: int) -> Example:
    """Masks a learnt spectrum, as Conv-TasNet does."""

    def run(sound: Any) -> Any:
        spectrum = net.conv(sound, 129, 20, 10).relu()
        x = net.conv(spectrum, 43, 1)
        for rate in 1, 2, 4, 8, 16:
            y = net.part(nn.GroupNorm, 1, 115)(net.part(nn.PReLU)(net.conv(x, 115, 1)))
            x = x + net.conv(
                net.part(nn.PReLU)(net.conv(y, 115, 3, groups=115, dilation=rate)), 43, 1
            )
        masked = spectrum * net.conv(x, 129, 1).sigmoid()
        return net.part(nn.ConvTranspose1d, 129, 1, 20, 10)(masked)

    return run, {"sound": reals(batch, 1, 15999)}


def video(net: Script, batch: int) -> Example:
    def run(x: Any) -> Any:
        x = functional.max_pool3d(net.conv(x, 21, (3, 5, 5), (1, 2, 2)).relu(), (1, 2, 2))
        for width in 30, 53:
            x = net.conv(x, width, 3, (1 + (width > 30),) * 3).relu()
            y = net.conv(net.conv(x, width + 15, (1, 3, 3)).relu(), width, (3, 1, 1)).relu()
            x = x + net.conv(y, width, 3, groups=width)
        return net.dense(x.mean((2, 3, 4)), 51)

    return run, {"clip": reals(batch, 3, 11, 90, 70)}


def listener(net: Script, batch: int) -> Example:
    def run(frames: Any) -> Any:
        x = net.part(nn.LSTM, 83, 157, 2, batch_first=True, bidirectional=True)(frames)[0]
        x = net.part(nn.GRU, 314, 99, batch_first=True)(x)[0]
        return net.dense(x, 29).log_softmax(-1)

    return run, {"frames": reals(batch, 61, 83)}


def recommender(net: Script, batch: int) -> Example:
    """Bags of embeddings whose pairs are multiplied, as in DLRM."""

    def run(items: Any, context: Any) -> Any:
        bags = [net.part(nn.Embedding, VOCABULARY, 45)(items[:, i]).mean(1) for i in range(11)]
        dense = net.dense(net.dense(context, 131).relu(), 45).relu()
        features = torch.stack([dense, *bags], 1)
        rows, columns = map(torch.tensor, torch.tril_indices(12, 12, -1).tolist())
        pairs = (features @ features.transpose(1, 2))[:, rows, columns]
        x = net.dense(torch.cat([dense, pairs], 1), 403).relu()
        return net.dense(net.dense(x, 177).relu(), 7)

    return run, {"tokens": tokens(batch, 11, 23), "context": reals(batch, 13)}


def encoder(net: Script, length: int) -> Example:
    def run(words: Any) -> Any:
        x = net.part(nn.Embedding, VOCABULARY, 210)(words)
        mask = (words != 0)[:, None, None]
        for _ in range(2):
            heads = net.dense(x, 630).view(1, length, 3, 5, 42).permute(2, 0, 3, 1, 4)
            y = functional.scaled_dot_product_attention(heads[0], heads[1], heads[2], mask)
            x = net.part(nn.LayerNorm, 210)(x + net.dense(y.transpose(1, 2).flatten(2), 210))
            x = net.part(nn.LayerNorm, 210)(x + net.dense(functional.gelu(net.dense(x, 777)), 210))
        return x

    return run, {"tokens": tokens(1, length)}


def decoder(net: Script, length: int) -> Example:
    """One token of a Llama-like model, whose caches grow and serve three heads each."""
    angles = length * 0.7 ** torch.arange(24.0).repeat(2)

    def normalise(x: Any) -> Any:
        return x * (x.pow(2).mean(-1, True) + 1e-6).rsqrt()

    def heads(x: Any, count: int) -> Any:
        return net.dense(x, 48 * count).view(1, 1, count, 48).transpose(1, 2)

    def turn(x: Any) -> Any:
        return x * angles.cos() + torch.cat([-x[..., 24:], x[..., :24]], -1) * angles.sin()

    def repeat(x: Any) -> Any:
        return x[:, :, None].expand(-1, -1, 3, -1, -1).reshape(1, 9, length + 1, 48)

    def run(word: Any, *past: Any) -> Any:
        x, caches = net.part(nn.Embedding, VOCABULARY, 432)(word), []
        for keys, values in zip(past[::2], past[1::2], strict=True):
            y = normalise(x)
            caches += [torch.cat([keys, turn(heads(y, 3))], 2), torch.cat([values, heads(y, 3)], 2)]
            y = functional.scaled_dot_product_attention(
                turn(heads(y, 9)), *map(repeat, caches[-2:])
            )
            x = x + net.dense(y.transpose(1, 2).flatten(2), 432)
            y = normalise(x)
            x = x + net.dense(functional.silu(net.dense(y, 1100)) * net.dense(y, 1100), 432)
        return net.dense(normalise(x), VOCABULARY), *caches

    return run, {"tokens": tokens(1, 1)} | {f"past{i}": reals(1, 3, length, 48) for i in range(6)}


def detector(net: Script, batch: int) -> Example:
    """A feature pyramid with split blocks, whose boxes are decoded in the graph."""

    def unit(x: Any, *arguments: Any) -> Any:
        return functional.silu(net.conv(x, *arguments))

    def run(x: Any) -> Any:
        x, levels, found = unit(x, 13, 3, 2), [], []
        for width in 26, 54, 106:
            kept, changed = unit(x, width, 3, 2).chunk(2, 1)
            more = changed + unit(unit(changed, width // 2, 3), width // 2, 3)
            levels.append(x := unit(torch.cat([kept, changed, more], 1), width, 1))
        x = unit(torch.cat([x, functional.max_pool2d(x, 5, 1, 2)], 1), 54, 1)
        for level in levels[1], levels[0]:
            x = unit(torch.cat([functional.interpolate(x, scale_factor=2), level], 1), 38, 3)
            found.append(net.conv(x, 4 * 7 + 11, 1).flatten(2))
        boxes, scores = torch.cat(found, 2).split([4 * 7, 11], 1)
        sides = boxes.view(batch, 4, 7, -1).softmax(2) * torch.arange(7.0)[:, None]
        return sides.sum(2), scores.sigmoid()

    return run, {"image": reals(batch, 3, 176, 240)}


def point_cloud(net: Script, batch: int) -> Example:
    def run(points: Any) -> Any:
        local = net.dense(net.dense(points, 35).relu(), 67).relu()
        whole = net.dense(local, 251).relu().amax(1, True)
        x = torch.cat([local, net.dense(whole, 41).expand(-1, 333, -1)], -1)
        return net.dense(net.dense(x, 93).relu(), 13).softmax(-1)

    return run, {"points": reals(batch, 333, 3)}


def write(name: str, size: int, paths: dict[str, Path]) -> None:
    """Takes a path for each form."""
    torch.manual_seed(0)
    net = Script().eval()
    net.function, inputs = globals()[name](net, size)
    example = tuple(inputs.values())
    net(*example)
    torch.onnx.export(net, example, paths["f32"], input_names=list(inputs), dynamo=False)
    if "dyn" in paths:
        quantization.quantize_dynamic(paths["f32"], paths["dyn"])
    if "i8" in paths:
        sample = [x.numpy() for x in example]
        quantize_onnx(paths["f32"], paths["i8"], [sample], activations="QUInt8")
