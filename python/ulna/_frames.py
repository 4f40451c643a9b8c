"""Camera frames, and their conversion into a model's input."""

from __future__ import annotations

import math
import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, cast

import numpy as np
from numpy.typing import ArrayLike

from . import _core
from ._errors import ArgumentError
from ._tensors import Array, Spec

if TYPE_CHECKING:
    from ._ports import Port

Scaling: TypeAlias = tuple[ArrayLike, ArrayLike]
Rectangle: TypeAlias = tuple[int, int, int, int]  # x, y, width and height

# In the order of the library's enumerations.
_FORMATS = ("rgb", "bgr", "grey", "rgba", "bgra", "yuyv", "nv12", "nv21", "i420")
_COLOUR_SPACES = ("bt601", "bt601_full", "bt709", "bt709_full")
_FITS = ("stretch", "letterbox", "centre_crop")

_PIXEL_BYTES = {"rgb": 3, "bgr": 3, "rgba": 4, "bgra": 4, "yuyv": 2}  # in the first plane; else 1


def _code(name: str, names: tuple[str, ...], kind: str) -> int:
    if name.lower() not in names:
        raise ArgumentError(f"the {kind} is {name!r}, and must be one of {', '.join(names)}")
    return names.index(name.lower())


def _plane_shapes(format: str, width: int, height: int) -> list[tuple[int, int]]:
    """The rows of each plane, and the bytes of a row."""
    pairs, half = (width + 1) // 2, (height + 1) // 2
    first = height, 4 * pairs if format == "yuyv" else width * _PIXEL_BYTES.get(format, 1)
    if format == "i420":
        return [first, (half, pairs), (half, pairs)]
    return [first, (half, 2 * pairs)] if format.startswith("nv") else [first]


def _rows(plane: Array) -> Array:
    """The plane as rows of bytes, copied only if a row's bytes are not neighbours."""
    rows = plane.reshape(len(plane), math.prod(plane.shape[1:]))
    return rows if rows.strides[1] == 1 and rows.strides[0] >= rows.shape[1] else rows.copy()


class Frame:
    """Pixels as a camera or a decoder gives them. It refers to their memory, and copies nothing.

    `pixels` is a uint8 array of (height, width[, channels]), or a list of such an array for each
    plane. The format is by default grey, RGB or RGBA, as the channels suggest.
    """

    def __init__(
        self,
        pixels: ArrayLike | Sequence[ArrayLike],
        format: str | None = None,
        colour_space: str = "bt601",
    ) -> None:
        is_planar = format and len(_plane_shapes(format.lower(), 1, 1)) > 1
        if is_planar and not isinstance(pixels, list | tuple):
            raise ArgumentError(f"{format} takes a list of planes, or else Frame.from_buffer")
        planes = [np.asarray(p) for p in (cast(Any, pixels) if is_planar else [pixels])]
        for plane in planes:
            if plane.dtype != np.uint8 or plane.ndim not in (2, 3):
                raise ArgumentError(
                    f"a picture is uint8 (height, width[, depth]), not {plane.dtype} {plane.shape}"
                )
        height, width, *channels = planes[0].shape
        format = format or {(3,): "rgb", (4,): "rgba"}.get(tuple(channels), "grey")
        self._describe(list(map(_rows, planes)), format, colour_space, width, height)

    @classmethod
    def from_buffer(
        cls,
        data: Any,
        width: int,
        height: int,
        format: str,
        colour_space: str = "bt601",
        *,
        stride: int | None = None,
        chroma_stride: int | None = None,
    ) -> Frame:
        """For planes that follow each other in one block of bytes. Strides are in bytes."""
        _code(format, _FORMATS, "format")
        if min(width, height) < 1:
            raise ArgumentError(f"a frame of {width}x{height} has no pixels")
        block, planes, start = np.frombuffer(data, np.uint8), [], 0
        shapes = _plane_shapes(format.lower(), width, height)
        stride = stride or shapes[0][1]
        for i, (rows, size) in enumerate(shapes):
            step = chroma_stride or max(-(-stride // (len(shapes) - 1)), size) if i else stride
            end = start + step * (rows - 1) + size
            if step < size:
                raise ArgumentError(f"plane {i} has a stride of {step}, but rows of {size} bytes")
            if end > block.size:
                raise ArgumentError(
                    f"plane {i} of a {width}x{height} {format} frame ends at byte {end},"
                    f" and the buffer has {block.size}"
                )
            planes.append(np.ndarray((rows, size), np.uint8, block, start, (step, 1)))
            start += step * rows
        self = cls.__new__(cls)
        self._describe(planes, format, colour_space, width, height)
        return self

    def _describe(
        self, planes: list[Array], format: str, colours: str, width: int, height: int
    ) -> None:
        codes = _code(format, _FORMATS, "format"), _code(colours, _COLOUR_SPACES, "colour space")
        given, wanted = [p.shape for p in planes], _plane_shapes(format.lower(), width, height)
        if given != wanted:
            raise ArgumentError(
                f"a picture is uint8 with {format} planes of {wanted} bytes, not {given}"
            )
        if len(planes) == 3 and planes[1].strides != planes[2].strides:
            planes[1:] = [plane.copy() for plane in planes[1:]]
        self.width, self.height, self._planes = width, height, planes
        self._codes = codes

    def _raw(self) -> tuple[Any, ...]:
        addresses = [*(plane.ctypes.data for plane in self._planes), 0, 0][:3]
        strides = self._planes[0].strides[0], self._planes[-1].strides[0]
        return *self._codes, self.width, self.height, addresses, *strides


class FrameMapping(NamedTuple):
    """Takes coordinates in a tensor back to its frame. Both are in pixels, from the corner.

    `matrix` is the 2x3 affine map. `content` is the part of the tensor that is not padding.
    """

    matrix: tuple[tuple[float, float, float], tuple[float, float, float]]
    content: Rectangle

    def points(self, points: ArrayLike) -> Array:
        """The last axis holds x and y."""
        matrix = np.array(self.matrix)
        return cast(Array, np.asarray(points) @ matrix[:, :2].T + matrix[:, 2])

    def boxes(self, boxes: ArrayLike) -> Array:
        """The last axis holds left, top, right and bottom."""
        first, second = (self.points(corner) for corner in np.split(np.asarray(boxes), 2, -1))
        return np.concatenate([np.minimum(first, second), np.maximum(first, second)], -1)


class Converter:
    """Turns frames into arrays for one input of a model.

    A pixel stands for (pixel - mean) / std. `scaling` is (mean, std), for all channels or for each,
    and defaults to the port's own. `fit` is "stretch", "letterbox" or "centre_crop", and `padding`
    is a letterbox's colour. With `antialias`, shrinking averages all pixels. With `bgr`, the model
    takes blue first. `shape` closes an input's open sizes.
    """

    def __init__(
        self,
        port: Port,
        scaling: Scaling | None = None,
        *,
        fit: str = "stretch",
        padding: int | Sequence[int] = 0,
        antialias: bool = False,
        bgr: bool = False,
        shape: Sequence[int] | None = None,
    ) -> None:
        scaling = scaling or port.scaling
        if scaling is None:
            raise ArgumentError(f"the model gives no pixel scaling for '{port.name}'; pass one")
        sizes = list(shape or port.shape or ())
        if len(sizes) == 4:
            sizes[0] = sizes[0] or 1
        if None in sizes:
            raise ArgumentError(f"input '{port.name}' has the open shape {port.shape}")
        mean, std, colour = (np.broadcast_to(each, 3).tolist() for each in (*scaling, padding))
        if 0 in std:
            raise ArgumentError("pixel scaling needs a std other than 0")
        self._options = mean, std, _code(fit, _FITS, "fit"), colour, antialias, bgr
        self._port, self._shape = port, cast(tuple[int, ...], tuple(sizes))
        self._tensor = Spec(port.type, sizes, port.quantization)._raw()[:-1]
        self._handle, self._lock = _core.converter_create(), threading.Lock()

    def __call__(
        self,
        frame: Frame | ArrayLike,
        *,
        crop: Rectangle | None = None,
        quarter_turns: int = 0,
        mirror: bool = False,
        out: Array | None = None,
    ) -> tuple[Array, FrameMapping]:
        """The frame is cropped, turned clockwise, mirrored and fitted, in that order."""
        source = frame if isinstance(frame, Frame) else Frame(frame)
        array = np.empty(self._shape, self._port.dtype) if out is None else self._port._target(out)
        if not isinstance(array, np.ndarray) or array.shape != self._shape:
            raise ArgumentError(f"`out` must have the shape {self._shape}")
        options = *self._options, crop or (0, 0, 0, 0), quarter_turns, mirror
        tensor = *self._tensor, array.reshape(-1).view(np.uint8)
        with self._lock:
            mapping = _core.converter_run(self._handle, source._raw(), options, tensor)
        return array, FrameMapping(*mapping)
