"""The command line, run as a user runs it. ULNA_CLI names the program (default build/ulna)."""

import io
import itertools
import json
import os
import pty
import struct
import subprocess
import zipfile
import zlib
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from onnx import helper
from PIL import Image, ImageOps

from onnx_writer import parse
from support import PROGRAM, SHAPES, STAR, assert_equal
from tflite_writer import Graph, Operator, constant, fed, one_operator, options, result, write
from ulna import Network

AS_IS = ("--mean", "0", "--std", "1")

pytestmark = pytest.mark.usefixtures("scratch_folder")


def ulna(*arguments, status=0, **settings):
    done = subprocess.run([PROGRAM, *map(str, arguments)], capture_output=True, **settings)
    done.stdout, done.stderr = (
        text.decode(errors="replace") for text in (done.stdout, done.stderr)
    )
    assert "Sanitizer" not in done.stderr and "runtime error" not in done.stderr, done.stderr
    assert done.returncode == status, done.stderr
    return done


def refusal(*arguments, status=1):
    return ulna(*arguments, status=status).stderr


def saved(name, contents):
    if isinstance(contents, Image.Image):
        contents.save(name)
    elif isinstance(contents, bytes):
        Path(name).write_bytes(contents)
    else:
        np.save(name, contents)
    return name


def model(graph):
    return saved("model.tflite", write(graph))


def onnx_model(text, metadata=None, **constants):
    proto = parse(text, **constants)
    helper.set_model_props(proto, metadata or {})
    return saved("model.onnx", proto.SerializeToString())


def identity(shape, dtype="float32", quantization=None, **fields):
    """A model that gives back its input, at any shape."""
    x = fed(np.zeros(shape, dtype), quantization, **fields)
    order = np.arange(len(shape), dtype="int32")
    return model(one_operator("TRANSPOSE", [x, order], result(dtype, quantization, shape)))


def difference():
    a, b = (fed(np.zeros(2, "float32"), name=name) for name in "ab")
    return model(one_operator("SUB", [a, b], result(shape=[2]), options("Sub")))


def output(*arguments, **settings):
    ulna("run", *arguments, "--output-dir", "out/deep", **settings)
    return np.load("out/deep/output_0.npy")


# ---- Usage ----


def test_help_and_version():
    assert ulna("--version").stdout.startswith("ulna 0.")
    for command in "run", "bench", "inspect", "compile", "quantize", "compare", "backends":
        assert f"ulna {command}" in ulna("--help").stdout
        assert f"Usage: ulna {command}" in ulna(command, "--help").stdout
    assert {"CpuAcc", "CpuRef"} <= set(ulna("backends").stdout.split())


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "ulna run"),
        (["walk"], "no command 'walk'"),
        (["run"], "needs a model"),
        (["run", SHAPES, "--dot"], "no option --dot"),
        (["run", SHAPES, "--fit", "zoom"], "stretch, letterbox or crop"),
        (["quantize", SHAPES], "a folder of samples"),
        (["run", SHAPES, "--backend", "CpuRef"], "Try 'ulna run --help'"),
        (["run", SHAPES, "-xy"], "no option -x"),
        (["inspect", SHAPES, "--json=1"], "--json takes no value"),
        (["run", SHAPES, "--top"], "--top needs a value"),
        (["run", SHAPES, "--threads", "0"], "--threads takes a whole number"),
        (["run", SHAPES, "--std", "0"], "other than 0"),
        (["run", SHAPES, "--mean", "1,2"], "one number or three"),
        (["run", SHAPES, "--output-dir", ""], "--output-dir takes"),
        (["run", SHAPES, STAR, "--backends", "Npu"], "Npu"),
        (["run", SHAPES, STAR, "--signature", "encode"], "it has 'serving_default'"),
        (["run", SHAPES, "--log", "loud"], "--log takes debug"),
        (["run", SHAPES, "--memory-limit", "1T"], "--memory-limit takes"),
        (["bench", SHAPES, "--seconds", "nan"], "--seconds takes"),
        (["bench", SHAPES, "--shape", "1x-3"], "--shape takes"),
        (["inspect", SHAPES, STAR], "no use for"),
        (["inspect", SHAPES, "--json", "--dot"], "not both"),
        (["compare", SHAPES], "--against"),
    ],
)
def test_bad_usage(arguments, words):
    assert words in refusal(*arguments, status=2)


def test_bad_models():
    assert "No such file" in refusal("inspect", "absent")
    assert "empty" in refusal("inspect", saved("m", b""))
    assert "cut.tflite" in refusal("inspect", saved("cut.tflite", SHAPES.read_bytes()[:9000]))
    assert "star.png" in refusal("inspect", STAR)
    assert "director" in refusal("inspect", ".")


def test_unwritable_outputs():
    assert "file/" in refusal("run", SHAPES, STAR, "--output-dir", saved("file", b""))
    with open("/dev/full", "w") as full:
        done = subprocess.run([PROGRAM, "backends"], stdout=full, stderr=subprocess.PIPE)
    assert done.returncode == 1 and b"No space left" in done.stderr


# ---- Arrays ----


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["<f4", ">f4", ">f8", "<f2", ">i8", "u1"])
def test_npy_forms(version, order, dtype):
    values = np.arange(24).reshape(2, 3, 4)
    file = io.BytesIO()
    np.lib.format.write_array(file, values.astype(dtype, order=order), version)
    assert_equal(output(identity((2, 3, 4)), saved("x", file.getvalue())), values.astype("f4"))


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        ([2**62 + 1, -(2**63)], "int64"),
        ([2**31 - 1, -(2**31)], "int32"),
        ([3.0, -128.0], "int8"),
        ([0, 1], "bool"),
        ([0.5, np.inf], "float16"),
        ([np.nan, 1e-50], "float32"),
        ([1 + 2j, -3j], "complex64"),
    ],
)
def test_numpy_defaults_convert(values, dtype):
    assert_equal(output(identity([2], dtype), saved("x.npy", values)), np.array(values, dtype))


@pytest.mark.parametrize(
    ("values", "dtype", "words"),
    [
        ([1, 2**31], "int32", "element 1 is 2147483648"),
        ([1, -1], "uint8", "element 1 is -1"),
        ([0.5, 1], "int32", "element 0 is 0.5"),
        ([np.nan, 1], "int32", "element 0 is nan"),
        ([1, 1e300], "float32", "element 1 is 1e+300"),
        ([1, 2], "bool", "element 1 is 2"),
        ([1j, 2], "float32", "holds complex64"),
        (["a", "b"], "float32", "'U1'"),
        (np.zeros([1] * 9), "float32", "more than 8 dimensions"),
    ],
)
def test_values_that_do_not_fit(values, dtype, words):
    assert words in refusal("run", identity([2], dtype), saved("x.npy", values))


def test_floats_are_quantised_and_integers_stored():
    path = identity([3], "int8", (0.5, 3))
    assert_equal(output(path, saved("x.npy", [1.0, -2.2, 500])), np.int8([5, -1, 127]))
    assert_equal(output(path, saved("x.npy", [1, -2, 100])), np.int8([1, -2, 100]))


@pytest.mark.parametrize("shape", [(3, 5), (0, 2), (1, 1)])
def test_npy_resizes_the_input(shape, rng):
    values = rng.random(shape, "float32")
    assert_equal(output(identity((1, 4)), saved("x.npy", values)), values)


@pytest.mark.parametrize("size", [4, 7])
def test_npy_gains_a_missing_batch(size):
    assert output(identity((1, 4)), saved("x.npy", np.ones(size))).shape == (1, size)


@pytest.mark.parametrize(
    ("contents", "more", "words"),
    [
        (np.uint8([[[255]]]), [], "uint8 array to float32, not scaled"),
        (np.float32([[[255]]]), ["--mean", 128], "--mean and --std do not apply"),
        (b"1.5\n", [], "raw bytes of float32 [1, 1, 1]"),
        (Image.new("L", (1, 1)), ["--mean", 0.485, "--std", 0.229], "multiplied by 255"),
    ],
)
def test_likely_mistakes_draw_a_note(contents, more, words):
    path = saved("x.npy" if isinstance(contents, np.ndarray) else "x.png", contents)
    arguments = "run", identity((1, 1, 1)), path, *more
    assert words in ulna(*arguments).stderr
    assert not ulna(*arguments, "--log", "error").stderr


def test_wrong_shape_names_both_shapes():
    message = refusal("run", SHAPES, saved("x.npy", np.zeros((1, 3, 48, 48))))
    assert "[1, 3, 48, 48]" in message and "[1, 48, 48, 3]" in message


def test_damaged_npy():
    path = identity([2])
    whole = Path(saved("x.npy", np.ones(2, "f4"))).read_bytes()
    for size in 6, 9, 40, len(whole) - 1:
        assert "cut off" in refusal("run", path, saved("cut", whole[:size]))
    for shape, words in (b"(99999999999999,)", "cut off"), (b"(0,99999999999999999999)", "large"):
        huge = whole.replace(b"(2,), }".ljust(40), (shape + b"}").ljust(40))
        assert words in refusal("run", path, saved("x", huge))
    assert "malformed" in refusal("run", path, saved("x", whole.replace(b"(2,)", b"(-2)")))


def test_raw_bytes():
    values = np.float32([[1, 2], [3, 4]])
    path = identity((2, 2))
    assert_equal(output(path, "/dev/stdin", input=values.tobytes()), values)
    assert_equal(output(path, saved("x", values.tobytes()), "--shape", "4x1"), values.reshape(4, 1))
    assert "has 3 bytes" in refusal("run", path, saved("x", b"abc"))
    assert "is empty" in refusal("run", path, saved("x", b""))


def test_inputs_by_order_and_name():
    path, five, two = difference(), saved("five.npy", [5, 5]), saved("b=two.npy", [2, 2])
    for inputs in [five, two], [f"b={two}", f"a={five}"], [two, f"a={five}"], [f"1={two}", five]:
        assert_equal(output(path, *inputs), np.float32([3, 3]))
    assert "needs a file for input 'b'" in refusal("run", path, five)
    assert "no input left" in refusal("run", path, five, five, five)
    assert "no input 'c'" in refusal("run", path, f"c={five}")
    assert "given twice" in refusal("run", path, f"a={five}", f"a={five}")
    assert "absent.npy: No such file" in refusal("run", path, five, "absent.npy")


@pytest.mark.parametrize("write", [np.savez, np.savez_compressed])
def test_npz_gives_named_inputs(write):
    path, five = difference(), saved("five.npy", [5, 5])
    for arrays, named, more in (
        ([], {"b": [2, 2], "a": [5, 5]}, []),
        ([[5, 5], [2, 2]], {}, []),
        ([], {"b": [2, 2]}, [five]),
    ):
        write("x.npz", *arrays, **named)
        assert_equal(output(path, "x.npz", *more), np.float32([3, 3]))
    write("x.npz", a=[1, 1], c=[1, 1])
    assert "no input 'c'" in refusal("run", path, "x.npz")
    assert "cut off" in refusal("run", path, saved("cut", Path("x.npz").read_bytes()[:-40]))
    write("x.npz", image=[1, 2])
    assert_equal(output(identity([2]), "x.npz"), np.float32([1, 2]))


def bundle(members, lead=b"\0\0", method=zipfile.ZIP_STORED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", method) as archive:
        for name, contents in members.items():
            archive.writestr(name, contents)
    return lead + file.getvalue()


def test_each_model_of_a_task_bundle_is_a_signature():
    inner = bundle({"minus.tflite": Path(difference()).read_bytes()})
    members = {"notes.txt": b"?", "shapes.tflite": SHAPES.read_bytes(), "inner.task": inner}
    path, five = saved("m.task", bundle(members)), saved("five.npy", [5, 5])
    done = ulna("run", path, STAR, "--top", 1)
    assert ranking(done) == [["3", "star"]] and "signature 'shapes'" in done.stderr
    assert not output(path, five, five, "--signature", "minus").any()
    assert "cut off" in refusal("inspect", saved("m", bundle(members)[:-9]))
    assert "unpack" in refusal("inspect", saved("m", bundle(members, b"", zipfile.ZIP_DEFLATED)))
    assert "nested" in refusal("inspect", saved("m", bundle({"a.task": bundle(members)})))
    assert "a.tflite: this is not" in refusal("inspect", saved("m", bundle({"a.tflite": b"?"})))


# ---- Pictures ----


@pytest.fixture
def picture(rng):
    return Image.fromarray(rng.integers(0, 256, (5, 7, 3), "uint8")).resize((28, 20))


def pixels_of(path, height=20, width=28):
    return output(identity((1, height, width, 3), "uint8"), path)[0]


@pytest.mark.parametrize(
    ("suffix", "mode", "settings"),
    [
        *(("png", mode, {}) for mode in ("RGB", "RGBA", "L", "LA", "P", "1")),
        ("png", "P", {"transparency": 0}),
        *(("jpg", mode, {}) for mode in ("RGB", "L", "CMYK")),
        ("jpg", "RGB", {"progressive": True}),
        *(("webp", mode, {"lossless": True}) for mode in ("RGB", "RGBA")),
        ("webp", "RGB", {}),
        *(("bmp", mode, {}) for mode in ("RGB", "L", "P", "1")),
        ("gif", "P", {"interlace": True}),
        ("gif", "P", {"transparency": 3}),
        *(("tif", mode, {}) for mode in ("RGB", "RGBA", "L", "P", "1")),
        ("tif", "RGB", {"compression": "tiff_lzw"}),
        *(
            (suffix, "P", {"save_all": True, "append_images": [Image.new("RGB", (28, 20))]})
            for suffix in ("gif", "tif", "webp")
        ),
    ],
)
def test_picture_forms(picture, suffix, mode, settings):
    picture.convert(mode).save(f"p.{suffix}", **settings)
    stored = np.asarray(Image.open(f"p.{suffix}").convert("RGBA")).astype(int)
    expected = np.where(stored[..., 3:], stored[..., :3], 255)
    assert np.abs(pixels_of(f"p.{suffix}") - expected).max() <= (2 if suffix == "jpg" else 0)


@pytest.mark.parametrize(("channels", "suffix"), [(2, "png"), (4, "png"), (4, "tif")])
def test_a_transparent_picture_is_laid_over_white(rng, channels, suffix):
    stored = rng.integers(0, 256, (20, 28, channels), "uint8")
    path, opacity = saved(f"p.{suffix}", Image.fromarray(stored)), stored[..., -1:] / 255
    assert np.abs(pixels_of(path) - (stored[..., :-1] * opacity + 255 * (1 - opacity))).max() <= 0.5
    assert "laid over white" in ulna("run", SHAPES, path).stderr
    assert "white" not in ulna("run", SHAPES, STAR).stderr


def png_bytes(width, height, depth, interlaced, rows):
    header = struct.pack(">IIBBBBB", width, height, depth, 2, 0, 0, interlaced)
    data = zlib.compress(b"".join(b"\0" + row.tobytes() for row in rows))
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in (b"IHDR" + header, b"IDAT" + data, b"IEND")
    )


def test_interlaced_16_bit_png(picture):
    deep = (np.asarray(picture).astype("u2") * 257).astype(">u2")
    adam7 = (0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2)
    rows = [row for y, x, dy, dx in (*adam7, (1, 0, 2, 1)) for row in deep[y::dy, x::dx]]
    assert_equal(pixels_of(saved("p", png_bytes(28, 20, 16, 1, rows))), np.asarray(picture))


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_pictures_are_turned_upright(picture, suffix, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    picture.save(f"p.{suffix}", exif=exif)
    expected = np.asarray(ImageOps.exif_transpose(Image.open(f"p.{suffix}"))).astype(int)
    assert np.abs(pixels_of(f"p.{suffix}", *expected.shape[:2]) - expected).max() <= 2


@pytest.mark.parametrize("size", [(9, 6), (50, 33), (5, 40), (1, 1)])
def test_resizing_is_pillows_bilinear(picture, size):
    expected = np.asarray(picture.resize(size, Image.Resampling.BILINEAR)).astype(int)
    assert np.abs(pixels_of(saved("p.png", picture), *size[::-1]) - expected).max() <= 1


def test_default_scaling(picture):
    path, pixels = saved("p.png", picture), np.asarray(picture)[None]
    np.testing.assert_allclose(output(identity(pixels.shape), path), pixels / 127.5 - 1, atol=1e-6)
    assert "--mean 127.5 --std 127.5 (a guess" in ulna("run", "model.tflite", path).stderr
    assert_equal(output(identity(pixels.shape, "uint8", (0.02, 99)), path), pixels)
    assert_equal(output(identity(pixels.shape, "int8", (0.3, -7)), path), (pixels ^ 128).view("i1"))
    assert_equal(output(identity(pixels.shape, "int32"), path), pixels.astype("int32"))
    imagenet = (pixels / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    planes = output(identity((1, 3, 20, 28)), path)
    np.testing.assert_allclose(planes, imagenet.transpose(0, 3, 1, 2), atol=1e-5)


@pytest.mark.parametrize(
    ("layers", "constant", "metadata", "words"),
    [
        ("y = Div(x, c)", 255, {}, "--mean 0 --std 1 (from"),
        (
            "t = Transpose<perm=[0, 2, 3, 1]>(x) y = Mul(c, t)",
            1 / 127.5,
            {},
            "--mean 0 --std 1 (from",
        ),
        ("y = Sub(x, c)", [[[0.485]], [[0.456]], [[0.406]]], {}, "--mean 0 --std 255 (from"),
        ("y = Add(x, c)", -117, {}, "--mean 0 --std 1 (from"),
        ("y = Mul(x, c)", 2, {}, "(a guess: ImageNet's)\n  The file does not state"),
        ("y = Mul(x, c)", 2, {"author": "Ultralytics"}, "--mean 0 --std 255 (from"),
        ("y = Mul(x, c)", 2, {"image.nominalpixelrange": "Normalized_1_1"}, "--std 127.5 (from"),
        ("y = Mul(x, c)", 2, {"Image.BitmapPixelFormat": "Bgr8"}, "blue first"),
    ],
)
def test_scaling_follows_what_the_file_says(layers, constant, metadata, words):
    graph = f"g (float[1, 3, 8, 8] x) => (float y) {{ {layers} }}"
    path = onnx_model(graph, metadata, c=np.float32(constant))
    ulna("compile", path, "-o", "m.ulna")
    assert words in ulna("run", path, STAR).stderr
    assert words in ulna("run", "m.ulna", STAR).stderr


def test_given_scaling_and_grey_inputs(picture):
    path, pixels = saved("p.png", picture), np.asarray(picture, "float32")[None]
    scaled = output(identity(pixels.shape), path, "--mean", "1,2,3", "--std", "4")
    assert_equal(scaled, (pixels - np.float32([1, 2, 3])) / 4)
    grey = output(identity((1, 20, 28, 1)), path, *AS_IS)
    assert_equal(grey[0, ..., 0], np.asarray(picture.convert("L"), "float32"))


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "bmp", "gif", "tif"])
def test_cut_off_pictures(picture, suffix):
    whole = Path(saved(f"p.{suffix}", picture)).read_bytes()
    for size in 12, len(whole) // 2, len(whole) - 30:
        assert "cut off" in refusal("run", SHAPES, saved("cut", whole[:size]))


def test_unusable_pictures():
    assert "million pixels" in refusal("run", SHAPES, saved("p", png_bytes(10**5, 10**5, 8, 0, [])))
    assert "it is a picture, but input" in refusal("run", identity([4]), STAR)
    assert "1 or 3 channels" in refusal("run", identity((1, 8, 8, 5)), STAR)


# ---- What run prints ----


def ranking(done):
    return [line.split(maxsplit=2)[1:] for line in done.stdout.splitlines()[1:]]


def test_demo_uses_the_models_metadata():
    done = ulna("run", SHAPES, STAR, "--top", 1)
    assert ranking(done) == [["3", "star"]]
    assert "from the model's metadata" in done.stderr


@pytest.mark.parametrize(
    "text",
    [
        "é a\nb\nc",
        "\ufeffé a\r\nb\r\nc\r\n\r\n",
        "é a\rb\rc\r",
        " é a \nb\t\nc\n",
        "0  é a\n1\tb\n2: c\n",
        "\né a\n\nb\n\nc\n",
        "0 é a\n\n1 b\n2 c\n",
        "background\né a\nb\nc\n",
    ],
)
def test_label_files(text):
    labels = saved("labels", text.encode())
    done = ulna("run", identity((1, 3)), saved("x.npy", [[2, np.nan, 3]]), "--labels", labels)
    assert ranking(done) == [["2", "c"], ["0", "é a"], ["1", "b"]]


def test_labels_may_skip_classes():
    arguments = "run", identity((1, 3)), saved("x.npy", [[1, 2, 3]]), "--top", 1, "--labels"
    assert ranking(ulna(*arguments, saved("labels", b"0 a\n2 c"))) == [["2", "c"]]
    assert ranking(ulna(*arguments, saved("labels", b"a\n\nc"))) == [["2", "c"]]
    assert ranking(ulna(*arguments, saved("labels", b"1 p\n2 p\n5 p"))) == [["2", "5 p"]]


def test_a_thousand_labels_skip_a_models_background():
    labels = saved("labels", "\n".join(f"class {i}" for i in range(1000)).encode())
    scores = saved("x.npy", np.arange(1001) == 286)
    done = ulna("run", identity((1, 1001)), scores, "--labels", labels, "--top", 2)
    assert ranking(done) == [["286", "class 285"], ["0", "background"]]


def test_labels_that_do_not_fit():
    done = ulna("run", SHAPES, STAR, "--labels", saved("labels", b"a\nb\n"), "--top", 1)
    assert ranking(done) == [["3"]] and "has 2 labels" in done.stderr
    assert "no labels" in refusal("run", SHAPES, STAR, "--labels", saved("labels", b"\n"))
    assert "UTF-16" in refusal("run", SHAPES, STAR, "--labels", saved("l", "a".encode("utf-16")))


def test_integers_print_exactly():
    done = ulna("run", identity([2], "int64"), saved("x.npy", [2**62 + 1, -5]))
    assert done.stdout.split()[-2:] == [str(2**62 + 1), "-5"]


def test_a_folder_of_inputs():
    os.makedirs("in/inner")
    for name, values in ("10", [1, 2, 3]), ("9", [4, 5]), (".hidden", [6]), ("11", [7, 8]):
        saved(f"in/{name}.npy", values)
    saved("in/notes.txt", b"?")
    done = ulna("run", identity([2], "int32"), "in", "--output-dir", "out", status=1)
    assert done.stdout.index("in/9.npy") < done.stdout.index("in/10.npy")
    assert "in/notes.txt: " in done.stderr and "1 of 4 files failed" in done.stderr
    assert [np.load(f"out/{n}.npy/output_0.npy").sum() for n in (9, 10, 11)] == [9, 6, 15]
    assert "has no files" in refusal("run", "model.tflite", "in/inner")


def test_folders_pair_their_files_by_name():
    for folder, name, value in ("a", "x", 5), ("a", "y", 7), ("b", "y", 1), ("b", "x", 2):
        os.makedirs(folder, exist_ok=True)
        saved(f"{folder}/{name}.npy", [value] * 2)
    ulna("run", difference(), "b=b/", "a", "--output-dir", "out", "--dump-dir", "dump")
    assert [np.load(f"out/{name}.npy/output_0.npy")[0] for name in "xy"] == [3, 6]
    assert np.load("dump/y.npy/0002_Binary_t2.npy")[0] == 6
    ulna("run", difference(), "a", "b/x.npy", "--output-dir", "out")
    assert [np.load(f"out/{name}.npy/output_0.npy")[0] for name in "xy"] == [3, 5]


def test_progress_shows_on_a_terminal_alone():
    os.mkdir("in")
    for name in "ab":
        saved(f"in/{name}.npy", [1, 2])
    assert ulna("run", identity([2]), "in").stderr == ""
    screen, terminal = pty.openpty()
    subprocess.run([PROGRAM, "run", "model.tflite", "in"], stdout=terminal, stderr=terminal)
    os.close(terminal)
    shown = b""
    with open(screen, "rb", buffering=0) as file:
        while b"b.npy" not in shown:
            shown += file.read(4096)
    assert b"[1/2] in/a.npy" in shown and b"[2/2] in/b.npy" in shown


@pytest.mark.parametrize(
    ("outputs", "order"),
    [
        ("float[1, 3, 4] b, float[1, 3] c, float[1, 3] s, float[1] n", "top, left, bottom, right"),
        ("float[1, 3] s, float[1, 3, 4] b, float[1] n, float[1, 3] c", "top, left, bottom, right"),
        ("float[3, 4] b, int64[3] c, float[3] s", "the model gives it"),
        ("int64[1, 3] c, float[1, 3, 4] b, float[1, 3] s", "the model gives it"),
    ],
)
def test_detections_in_each_order(outputs, order):
    values = {"b": np.arange(12).reshape(3, 4), "c": [1, 0, 1], "s": [0.5, 0.75, 0.25], "n": [2]}
    files = [saved(f"{port[0]}.npy", values[port[0]]) for port in outputs.split("] ")[1:]]
    path = onnx_model(f"g ({outputs}) => ({outputs}) {{}}")
    done = ulna("run", path, *files, "--labels", saved("labels", b"cat\ndog"), "--top", 2)
    assert [line.split() for line in done.stdout.split(f"{order}\n")[1].splitlines()] == [
        ["0.7500", "0", "4.000", "5.000", "6.000", "7.000", "cat"],
        ["0.5000", "1", "0.000", "1.000", "2.000", "3.000", "dog"],
    ]


def test_the_original_layers_can_be_dumped():
    path = onnx_model("g (float[2] x) => (float[2] y) { a = Neg(x) b = Neg(x) y = Add(a, b) }")
    for folder, more, count in ("optimised", [], 3), ("original", ["--original"], 4):
        ulna("run", path, saved("x.npy", [1, 2]), "--dump-dir", folder, *more)
        assert len(os.listdir(folder)) == count


def test_log_levels_and_the_memory_limit():
    assert "planned" in ulna("run", SHAPES, STAR, "--log", "debug").stderr
    assert (
        "planned" not in ulna("run", SHAPES, STAR, "--log", "info", "--memory-limit", "9m").stderr
    )
    assert "limit of 2048 bytes" in refusal("run", SHAPES, STAR, "--memory-limit", "2K")


def test_dump_names_stay_in_the_folder():
    x, negated = fed(np.zeros(2, "float32")), result(name="../a/b\n")
    path = model(Graph([Operator("NEG", [x], negated), Operator("TILE", [negated, [2]], result())]))
    ulna("run", path, saved("x.npy", [1, 2]), "--dump-dir", "dump")
    given, first, _ = sorted(os.listdir("dump"))
    assert (given, first) == ("0000_Input_t0.npy", "0001_Unary____a_b_.npy")
    assert_equal(np.load(f"dump/{first}"), np.float32([-1, -2]))


# ---- Other commands ----


def test_bench():
    figures = json.loads(ulna("bench", SHAPES, "--seconds", 0.01, "--threads", 3, "--json").stdout)
    assert 0 < figures["min_ms"] <= figures["median_ms"] <= figures["p90_ms"]
    assert min(figures[key] for key in ("load_ms", "first_run_ms", "peak_rss_bytes")) > 0
    assert figures["threads"] == 3


def test_bench_profile_and_shapes():
    def multiply_adds(*arguments):
        done = ulna("bench", SHAPES, "--seconds", 0, "--profile", "--json", *arguments)
        return sum(step["multiply_adds"] for step in json.loads(done.stdout)["steps"])

    assert multiply_adds("--shape", "picture=2x48x48x3") == 2 * multiply_adds() > 0
    assert "GMAC/s" in ulna("bench", SHAPES, "--seconds", 0, "--profile").stdout
    assert "too large" in refusal("bench", SHAPES, "--shape", "99999999x99999999x3")


def test_bench_says_when_fallback_takes_the_time():
    graph = "g (double[64, 64] x) => (double y) { y = Softmax(x) }"
    notes = ulna("bench", onnx_model(graph), "--seconds", 0).stderr
    assert "CpuAcc does not run" in notes and "Softmax" in notes and "--log" not in notes
    assert not ulna("bench", SHAPES, "--seconds", 0).stderr


def traced_events(path):
    ulna("bench", path, "--seconds", 0, "--trace", "trace.json")
    return json.loads(Path("trace.json").read_bytes())["traceEvents"]


def test_trace():
    events = traced_events(SHAPES)
    assert {(e["ph"], e["pid"], e["tid"], e["cat"]) for e in events} == {("X", 1, 1, "CpuAcc")}
    for event, following in itertools.pairwise(events):  # as Perfetto rounds them
        assert round(event["ts"] * 1e3) + round(event["dur"] * 1e3) <= round(following["ts"] * 1e3)
        assert event["dur"] > 0
    assert "absent/t" in refusal("bench", SHAPES, "--seconds", 0, "--trace", "absent/t")


def test_random_indices_are_valid():
    table = constant(np.ones((2, 3), "float32"))
    graph = one_operator(
        "GATHER", [table, fed(np.zeros(500, "int32"))], result(), options("Gather")
    )
    assert "median" in ulna("bench", model(graph), "--seconds", 0).stdout


def test_inspect():
    text = ulna("inspect", SHAPES).stdout
    assert "input 0, picture: int8 [1, 48, 48, 3]" in text and "has 5 labels" in text
    described = json.loads(ulna("inspect", SHAPES, "--json", "--backends", "CpuRef").stdout)
    assert described["inputs"][0]["shape"] == [1, 48, 48, 3]
    assert {layer["backend"] for layer in described["layers"]} == {"CpuRef"}
    first = json.loads(ulna("inspect", SHAPES, "--json", "--original").stdout)["layers"][0]
    assert (first["type"], first["backend"], first["params"]["strides"][0]) == ("Conv", None, 2)


def drawn_lines(*arguments):
    """The text in the picture that Graphviz makes of the graph."""
    source = subprocess.check_output([PROGRAM, "inspect", *arguments, "--dot"])
    done = subprocess.run(["dot", "-Tsvg"], input=source, capture_output=True, check=True)
    assert not done.stderr
    return [node.text for node in ElementTree.fromstring(done.stdout).iterfind(".//{*}text")]


@pytest.mark.parametrize(
    ("name", "in_json", "drawn"),
    [
        (b'"];\\N/../&lt;\n\x1b[2J\\', None, '"];\\N/../&lt; \xa0[2J\\'),
        (b"a\xff\xe2\x82", "a???", "a???"),
        ("é".encode() * 9000 + b"!", None, "..." + "é" * 29 + "!"),
    ],
    ids=["syntax", "not UTF-8", "long"],
)
def test_odd_names_stay_text(name, in_json, drawn):
    path = model(one_operator("NEG", [fed([1.0], name=name)], result(name=name)))
    in_json = in_json or name.decode()
    described = json.loads(ulna("inspect", path, "--json").stdout)
    assert described["inputs"][0]["name"] == described["layers"][0]["name"] == in_json
    assert drawn_lines(path).count(drawn) == 3
    assert traced_events(path)[0]["args"]["layer"] == in_json
    ulna("run", path, saved("x.npy", [1]), "--dump-dir", "dump")
    assert len(os.listdir("dump")) == 2
    assert "\x1b" not in ulna("inspect", path).stdout
    wrong = model(one_operator("NEG", [result(shape=[1], name=name)], result()))
    assert "\x1b" not in refusal("inspect", wrong)


def test_a_body_is_shown_once_however_often_it_is_used():
    network, inner = Network(), None
    for net in [*(network.body() for _ in range(30)), network]:
        x = net.input((1,), "bool")
        net.outputs = (
            net.if_(x, x, then_body=inner, else_body=inner)
            if inner is not None
            else [net.unary(x, op="not")]
        )
        inner = net
    network.save("model.ulna", portable_only=True)
    described = json.loads(ulna("inspect", "model.ulna", "--json", "--original").stdout)
    body, depth = described, 0
    while (layer := body["layers"][0])["type"] == "If":
        body, depth = described["bodies"][layer["params"]["else_body"]], depth + 1
    assert depth == len(described["bodies"]) == 30
    assert drawn_lines("model.ulna", "--original").count("Unary not") == 1


def test_compare(rng):
    assert "identical" in ulna("compare", SHAPES, STAR, "--against", "CpuRef").stdout
    x, negated, y = fed(np.zeros((4, 999), "float32")), result(), result(name="sums")
    dense = [negated, constant(rng.standard_normal((9, 999), "float32")), None]
    layers = [Operator("NEG", [x], negated), Operator("FULLY_CONNECTED", dense, y)]
    arguments = "compare", model(Graph(layers)), "--against", "CpuRef"
    assert "the backends agree" in ulna(*arguments).stdout
    assert "MatMul 'sums'" in ulna(*arguments, "--tolerance", 0, status=1).stdout


def test_takes_no_library_from_the_working_folder(tmp_path):
    (tmp_path / "libm.so.6").write_text("not a library")
    assert "CpuAcc" in ulna("backends").stdout


# ---- Real models ----


@pytest.mark.parametrize("name", ["mobilenet_v1_025_224_f32", "mobilenet_v2_i8", "mobilenet_v2_u8"])
@pytest.mark.parametrize(("photo", "label"), [("cat", "Egyptian cat"), ("coffee", "espresso")])
def test_mobilenets(models, name, photo, label):
    files = models / f"{name}.tflite", models / f"photo_{photo}.png"
    done = ulna("run", *files, "--labels", models / "imagenet_labels.txt")
    assert ranking(done)[0][1] == label


def test_detections(models):
    done = ulna("run", models / "ssd_mobilenet_v1_coco_u8.tflite", models / "photo_cat.png")
    assert done.stdout.split("right\n")[1].splitlines()[0].endswith(" cat")


def test_wrong_files(models):
    for path in models.glob("wrong_*"):
        assert path.name in refusal("inspect", path)
