"""Times a camera frame's way into a letterboxed int8 tensor, beside OpenCV, on one thread."""

import argparse
import statistics
import timeit
from collections.abc import Callable
from functools import partial
from typing import Any

import cv2
import numpy as np

import ulna

from .report import table
from .timing import median_us

# The format, the frame's width and height, the tensor's side, and quarter turns.
CASES = [
    ("nv12", 1920, 1080, 640, 0),
    ("nv12", 1920, 1080, 416, 0),
    ("nv12", 1280, 720, 640, 0),
    ("nv12", 1920, 1080, 640, 1),
    ("i420", 3840, 2160, 640, 0),
    ("yuyv", 640, 480, 640, 0),
    ("bgra", 1920, 1080, 320, 0),
]
# OpenCV's conversion, and its array's rows for each of the frame's, and channels.
FORMATS = {
    "nv12": (cv2.COLOR_YUV2RGB_NV12, 1.5, 1),
    "i420": (cv2.COLOR_YUV2RGB_I420, 1.5, 1),
    "yuyv": (cv2.COLOR_YUV2RGB_YUYV, 1, 2),
    "bgra": (cv2.COLOR_BGRA2RGB, 1, 4),
}


def with_opencv(pixels: Any, format: str, turns: int, side: int, content: Any) -> Callable[[], Any]:
    """Every step has its output ready. The last change, from uint8 to int8, is left out."""
    left, top, width, height = content
    rgb, size = (
        cv2.cvtColor(pixels, FORMATS[format][0]),
        (height, width) if turns else (width, height),
    )
    small, upright = cv2.resize(rgb, size), np.empty((height, width, 3), np.uint8)
    out = np.empty((side, side, 3), np.uint8)
    borders = top, side - top - height, left, side - left - width

    def convert() -> Any:
        scaled = cv2.resize(cv2.cvtColor(pixels, FORMATS[format][0], rgb), size, small)
        scaled = cv2.rotate(scaled, cv2.ROTATE_90_CLOCKWISE, upright) if turns else scaled
        return cv2.copyMakeBorder(scaled, *borders, cv2.BORDER_CONSTANT, out, (114, 114, 114))

    return convert


def measure(format: str, width: int, height: int, side: int, turns: int) -> list[str]:
    net = ulna.Network()
    net.outputs = [net.input((1, side, side, 3), "int8", ulna.Quantization(1 / 255, -128))]
    converter = ulna.Converter(net.build().inputs[0], (0, 255), fit="letterbox", padding=114)
    _, rows, channels = FORMATS[format]
    pixels = np.random.default_rng(0).integers(
        16, 236, (int(height * rows), width, channels), "uint8"
    )
    frame = ulna.Frame.from_buffer(pixels, width, height, format)
    out, mapping = converter(frame, quarter_turns=turns)
    own = partial(converter, frame, quarter_turns=turns, out=out)
    peer = with_opencv(pixels, format, turns, side, mapping.content)
    rounds = [[median_us(timeit.Timer(call), 0.05) for call in (own, peer)] for _ in range(9)]
    ours, theirs = (statistics.median(column) / 1e3 for column in zip(*rounds, strict=True))
    name = f"{format.upper()} {width}x{height} to {side}{', turned' * turns}"
    gap = np.abs(out[0].astype(int) + 128 - peer()).max()
    return [name, f"{ours:.3f}", f"{theirs:.3f}", f"{theirs / ours:.1f}", str(gap)]


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    cv2.setNumThreads(1)
    heads = ["Frame", "Ulna, ms", "OpenCV, ms", "Ratio", "Largest difference"]
    print(table([heads, *(measure(*case) for case in CASES)]))


if __name__ == "__main__":
    main()
