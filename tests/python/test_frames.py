"""Camera frames, against a plain conversion of every pixel in NumPy."""

import numpy as np
import pytest

import ulna
from support import assert_equal, scaled

FORMATS = ["rgb", "bgr", "grey", "rgba", "bgra", "yuyv", "nv12", "nv21", "i420"]
# The weights of red and blue in luma, by ITU-R BT.601 and BT.709.
LUMA = {"bt601": (0.299, 0.114), "bt709": (0.2126, 0.0722)}


def port_of(shape, dtype="uint8", quantization=None):
    net = ulna.Network()
    net.outputs = [net.input(shape, dtype, quantization)]
    return net.build(threads=1).inputs[0]


def rgb_of(y, u, v, colour_space):
    red, blue = LUMA[colour_space[:5]]
    full = colour_space.endswith("full")
    y = y / 255 if full else (y - 16.0) / 219
    u, v = ((c - 128.0) / (255 if full else 224) for c in (u, v))
    r, b = y + 2 * (1 - red) * v, y + 2 * (1 - blue) * u
    g = (y - red * r - blue * b) / (1 - red - blue)
    return np.clip(np.stack([r, g, b], -1) * 255, 0, 255)


def random_frame(rng, format, width, height, colour_space):
    """A frame whose rows have gaps, and its RGB."""
    pairs, half = (width + 1) // 2, (height + 1) // 2

    def plane(rows, size):
        return rng.integers(0, 256, (rows, size + 5), np.uint8)[:, :size]

    if format == "grey":
        grey = plane(height, width)
        return ulna.Frame(grey), np.stack([grey] * 3, -1)
    if format in FORMATS[:5]:
        pixels = plane(height, width * len(format)).reshape(height, width, -1)
        return ulna.Frame(pixels, format), pixels[..., [format.index(c) for c in "rgb"]]
    if format == "yuyv":
        rows = plane(height, 4 * pairs)
        y, chroma = rows[:, : 2 * width : 2], [rows[:, 1::4], rows[:, 3::4]]
        frame = ulna.Frame.from_buffer(
            rows.base, width, height, format, colour_space, stride=rows.strides[0]
        )
    else:
        y, both = plane(height, width), plane(half, 2 * pairs)
        chroma = [both[:, ::2], both[:, 1::2]][:: -1 if format == "nv21" else 1]
        frame = ulna.Frame([y, *chroma] if format == "i420" else [y, both], format, colour_space)
        chroma = [c.repeat(2, 0)[:height] for c in chroma]
    return frame, rgb_of(y, *(c.repeat(2, 1)[:, :width] for c in chroma), colour_space)


def resized(picture, width, height, antialias):
    for axis, size in enumerate((height, width)):
        step = picture.shape[axis] / size
        distances = ((np.arange(size) + 0.5) * step - 0.5)[:, None] - np.arange(picture.shape[axis])
        weights = np.maximum(1 - np.abs(distances) / (max(step, 1) if antialias else 1), 0)
        weights /= weights.sum(1, keepdims=True)
        picture = np.moveaxis(np.tensordot(weights, picture, (1, axis)), 0, axis)
    return picture


def middle(width, height, aspect):
    scale = min(width / aspect[0], height / aspect[1])
    inner = [max(round(side * scale), 1) for side in aspect]
    return (width - inner[0]) // 2, (height - inner[1]) // 2, *inner


def cut(picture, x, y, width, height):
    return picture[y : y + height, x : x + width]


def plainly(rgb, size, fit, antialias, crop, quarter_turns, mirror):
    picture = cut(rgb, *crop)
    if fit == "centre_crop":
        picture = cut(picture, *middle(*crop[2:], size[:: -1 if quarter_turns % 2 else 1]))
    picture = np.rot90(picture, -quarter_turns)[:, :: -1 if mirror else 1]
    content = middle(*size, picture.shape[1::-1]) if fit == "letterbox" else (0, 0, *size)
    result = np.tile([114.0, 7, 200], (size[1], size[0], 1))
    cut(result, *content)[...] = resized(picture, *content[2:], antialias)
    return result, content


@pytest.mark.parametrize("format", FORMATS)
def test_a_frame_is_within_a_level_of_the_plain_way(format):
    for seed in range(scaled(120)):
        rng = np.random.default_rng(seed)
        width, height, *size = rng.integers([1, 1, 4, 4], [400, 90, 80, 40]).tolist()
        space = rng.choice(["bt601", "bt709"]) + rng.choice(["", "_full"])
        frame, rgb = random_frame(rng, format, width, height, space)
        x, y = rng.integers([width, height]) * (seed % 2)
        where = {
            "crop": (x, y, *rng.integers(1, [width - x + 1, height - y + 1])),
            "quarter_turns": rng.integers(-1, 5),
            "mirror": rng.random() < 0.5,
        }
        how = {
            "fit": rng.choice(["stretch", "letterbox", "centre_crop"]),
            "antialias": seed % 3 == 0,
        }
        expected, content = plainly(rgb, size, **how, **where)
        first, bgr = rng.random(2) < 0.5
        dtype = rng.choice(["uint8", "float32", "float16"])
        port = port_of((3, *size[::-1]) if first else (1, *size[::-1], 3), dtype)
        converter = ulna.Converter(port, (0, 1), padding=(114, 7, 200), bgr=bgr, **how)
        array, mapping = converter(frame, **where)
        actual = (np.moveaxis(array, 0, -1) if first else array[0])[..., :: -1 if bgr else 1]
        assert mapping.content == content, seed
        assert np.abs(actual - expected).max() <= 0.6, seed


@pytest.mark.parametrize("first", [False, True])
@pytest.mark.parametrize("dtype", ["int8", "int16", "float32", "float64"])
def test_each_channel_has_its_scaling(rng, dtype, first):
    pixels, scaling = rng.integers(0, 256, (9, 70, 3), np.uint8), ([120, 110, 100], [58, 57, 56])
    encoding = ulna.Quantization(0.02, 0) if "int" in dtype else None
    port = port_of((3, 9, 70) if first else (9, 70, 3), dtype, encoding)
    reals = (pixels - np.float32(scaling[0])) / np.float32(scaling[1])
    expected = port.quantize(np.moveaxis(reals, -1, 0) if first else reals)
    np.testing.assert_allclose(ulna.Converter(port, scaling)(pixels)[0], expected, rtol=2e-7)


@pytest.mark.parametrize("fit", ["stretch", "letterbox", "centre_crop"])
@pytest.mark.parametrize("turns", range(4))
@pytest.mark.parametrize("mirror", [False, True])
def test_the_mapping_leads_back_to_the_frame(fit, turns, mirror):
    pixels = np.zeros((120, 200), np.uint8)
    pixels[40:56, 80:120] = 255
    converter = ulna.Converter(port_of((1, 300, 400, 1)), (0, 1), fit=fit)
    array, mapping = converter(pixels, crop=(10, 6, 180, 100), quarter_turns=turns, mirror=mirror)
    ys, xs = np.nonzero(array[0, ..., 0] > 127)
    box = mapping.boxes([xs.min(), ys.min(), xs.max() + 1, ys.max() + 1])
    np.testing.assert_allclose(box, [80, 40, 120, 56], atol=0.5)


@pytest.mark.parametrize("format", ["nv12", "i420"])
def test_one_block_with_odd_sizes(rng, format):
    y, u, v = (rng.integers(0, 256, shape, np.uint8) for shape in ((5, 7), (3, 4), (3, 4)))
    planes = [y, u, v] if format == "i420" else [y, np.stack([u, v], -1)]
    frame = ulna.Frame.from_buffer(b"".join(plane.tobytes() for plane in planes), 7, 5, format)
    converter, out = ulna.Converter(port_of((5, 7, 3)), (0, 1)), np.zeros((5, 7, 3), np.uint8)
    assert converter(frame, out=out)[0] is out
    assert_equal(out, converter(ulna.Frame(planes, format))[0])


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda _: ulna.Frame.from_buffer(bytes(23), 4, 4, "nv12"), "ends at byte 24, .* has 23"),
        (lambda _: ulna.Frame.from_buffer(bytes(99), 4, 4, "rgb", stride=4), "stride of 4, but"),
        (lambda _: ulna.Frame.from_buffer(bytes(99), 4, 4, "p010"), "one of rgb, "),
        (lambda _: ulna.Frame(np.zeros((6, 4), np.uint8), "nv12"), "from_buffer"),
        (lambda _: ulna.Frame([np.zeros((4, 4), np.uint8)] * 2, "nv12"), r"\(2, 4\)"),
        (lambda c: c(np.zeros((4, 4), np.uint8), crop=(2, 0, 3, 3)), "does not lie within"),
        (lambda c: c(np.zeros((0, 4), np.uint8)), "no pixels"),
        (lambda c: c(np.zeros((4, 4), np.uint8), out=np.zeros(48, np.uint8)), "the shape"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(ulna.ArgumentError, match=message):
        mistake(ulna.Converter(port_of((4, 4, 3)), (0, 1)))
