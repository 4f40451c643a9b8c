"""One C program, built with LiteRT's own headers, on LiteRT's library and on Ulna's."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

import ulna
from support import BUILD, MODELS, ROOT, SHAPES, model_names, relative_rms
from tflite_writer import fed, one_operator, result, write

# Debian's package, with the C library of its release. `scripts/setup litert` unpacks it.
LITERT = BUILD / "litert"
pytestmark = pytest.mark.skipif(not LITERT.exists(), reason="LiteRT's headers are missing")

# With state, several signatures, or outputs that data sizes.
NAMES = ["hello_world", "keyword_svdf", "lyra", "mnist_lstm_f32", "ssd_mobilenet_v1"]
PATHS = [SHAPES, *(MODELS / name for start in NAMES for name in model_names(f"{start}*"))]
TYPES = {1: "float32", 2: "int32", 3: "uint8", 4: "int64", 9: "int8"}


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    """The commands that run the program on Ulna and on LiteRT."""
    folder = tmp_path_factory.mktemp("litert")
    [library] = LITERT.glob("usr/lib/*/libtensorflow-lite.so")
    [loader] = library.parent.glob("ld-linux*")
    source = ["cc", ROOT / "tests/litert/program.c", "-idirafter", LITERT / "usr/include"]
    subprocess.check_call([*source, ulna.litert_library_path(), "-o", folder / "ulna"])
    subprocess.check_call([*source, library, "-Wl,--allow-shlib-undefined", "-o", folder / "peer"])
    return (
        ["env", f"LD_LIBRARY_PATH={BUILD}", folder / "ulna"],
        [loader, "--library-path", library.parent, folder / "peer"],
    )


def transcript(command, model, values):
    said = subprocess.check_output([*command, model, values], text=True)
    with open(values, "rb") as file:
        saved = re.findall(r"^saved (\d+) (\d+)", said, re.M)
        return said, [np.frombuffer(file.read(int(size)), TYPES[int(t)]) for t, size in saved]


@pytest.mark.parametrize("path", [*PATHS, "NEG", "WHERE"], ids=lambda path: Path(path).stem)
def test_the_program_says_the_same(programs, path, tmp_path):
    if isinstance(path, str):  # an operator, whose input is also resized
        x = fed(np.ones((1, 30), "float32"), shapeSignature=[-1, 30])
        graph = one_operator(path, [x], result("int64" if path == "WHERE" else "float32"))
        (path := tmp_path / "model.tflite").write_bytes(write(graph))
    (said, outputs), (expected, peers) = (transcript(c, path, tmp_path / "out") for c in programs)
    assert said.splitlines() == expected.splitlines()
    assert len(outputs) >= 3
    if any(port.quantization for port in ulna.load(path).inputs):
        return  # integer models round differently, and are checked below
    for actual, wanted in zip(outputs, peers, strict=True):
        assert relative_rms(actual, wanted) < 1e-4


@pytest.mark.parametrize("path", PATHS, ids=lambda path: path.stem)
def test_the_outputs_are_ulnas(programs, path, tmp_path):
    model = ulna.load(path, threads=2)
    patterns = {"f": lambda i: i % 23 / 23, "i": lambda i: i * 7, "u": lambda i: i * 7}
    inputs = [
        (np.ones_like if p.dtype == "int32" else patterns[p.dtype.kind])(
            np.arange(np.prod(p.shape))
        )
        .astype(p.dtype)
        .reshape(p.shape)
        for p in model.inputs
    ]
    expected = [*model.run(*inputs), *model.run(*inputs)]
    outputs = transcript(programs[0], path, tmp_path / "out")[1]
    for actual, wanted in zip(outputs, expected, strict=False):
        assert relative_rms(actual, wanted.ravel()) < 1e-6


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (SHAPES.read_bytes()[:900], "cut"),
        (b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        (b"", "empty"),
    ],
    ids=["cut", "pointer", "empty"],
)
def test_a_bad_file_is_reported(programs, tmp_path, content, message):
    (tmp_path / "bad.tflite").write_bytes(content)
    command = [*programs[0], tmp_path / "bad.tflite", tmp_path / "out"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 1
    assert re.search(f"bad.tflite: .*{message}", done.stderr)
