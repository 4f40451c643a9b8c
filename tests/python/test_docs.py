"""Runs the samples in README.md and docs/: Python blocks, C blocks, and `ulna` and `cc` commands.

They run in a folder that looks like the project's root, with small stand-ins for the user's files.
A Python block that imports ulna starts a program, and any other continues the one before it.
"""

import importlib.util
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import soundfile
from PIL import Image

import ulna
from bench.engines import PROVIDER
from onnx_writer import floats, parse
from support import BUILD, PROGRAM, ROOT, SHAPES, STAR
from test_kept_state import MODEL as DECODER

# The samples that are left out, by page, language and a piece of their text, each with its reason.
LEFT_OUT = {
    ("adding-an-operator", "c", ""): "it is an excerpt of the library's source",
    ("adding-an-operator", "python", ""): "it is an excerpt of the tests",
    ("optimizer", "c", ""): "it is written for the inside of the library",
    ("gpu", "python", ""): "it needs a GPU",
    ("language-models", "python", "prefill_128"): "it needs a converted model from a download",
    ("from-onnxruntime", "python", "onnxruntime_genai"): "it needs a model from a download",
    ("building", "sh", "pkg-config"): "test_install.py runs it",
    ("from-litert", "sh", "-lulna_tflite_c"): "test_litert_c_api.py links such a program",
    ("from-onnxruntime", "c", ""): "test_provider.py runs it",
    ("delegate", "python", ""): "test_delegate_options.py runs it",
    ("from-armnn", "c", ""): "test_delegate_options.py runs it",
    ("from-armnn", "sh", ""): "test_delegate_options.py runs it",
}
if not importlib.util.find_spec("torch"):
    LEFT_OUT["python", "python", "import torch"] = "PyTorch is not installed"
if not PROVIDER.exists():
    LEFT_OUT["from-onnxruntime", "python", "provider_path"] = "the provider was not built"


# ---- Finding the samples ----


class Sample(NamedTuple):
    page: str
    language: str
    text: str

    def matches(self, page, language, piece):
        return (self.page, self.language) == (page, language) and piece in self.text


BLOCK = re.compile(r"^```(\w*)\n((?s:.*?))^```|(?<=\n\n)((?: {4}.*\n)+)", re.M)
COMMAND = re.compile(r"^(?:(?:.*\| )?(?:build/)?ulna |cc |\w+=\$\().*\n", re.M)


def samples_in(path):
    for language, fenced, indented in BLOCK.findall(path.read_text()):
        text = fenced or re.sub(r"(?m)^ {4}", "", indented)
        if language in ("python", "c"):
            yield Sample(path.stem, language, text)
        elif text.startswith("$ "):
            yield Sample(path.stem, "console", text)
        elif commands := "".join(COMMAND.findall(text.replace("\\\n", ""))):
            yield Sample(path.stem, "usage" if " MODEL" in commands else "sh", commands)


PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SAMPLES = [sample for path in PAGES for sample in samples_in(path)]


def each(language):
    chosen = []
    for sample in SAMPLES:
        if sample.language != language or any(sample.matches(*key) for key in LEFT_OUT):
            continue
        if language == "python" and not re.search(r"^(import|from) ulna", sample.text, re.M):
            assert chosen and chosen[-1].page == sample.page, f"nothing imports ulna for {sample}"
            sample = sample._replace(text=chosen.pop().text + sample.text)
        chosen.append(sample)
    assert chosen, f"no {language} sample was found"
    return pytest.mark.parametrize("sample", chosen, ids=lambda sample: sample.page)


def test_each_sample_that_is_left_out_exists():
    assert not [key for key in LEFT_OUT if not any(sample.matches(*key) for sample in SAMPLES)]


# ---- Stand-ins for the user's files ----

CLASSIFIER = parse(
    """g (float[1, 3, 224, 224] input) => (float[1, 10] scores) {
        features = Conv<strides = [32, 32]>(input, filters)
        positive = Relu(features)
        flat = Flatten(positive)
        scores = MatMul(flat, weights)
    }""",
    filters=floats(8, 3, 3, 3),
    weights=np.abs(floats(392, 10)),
)
LISTENER = parse("g (float[1, 512] sound) => (float[1, 1] peak) { peak = ReduceMax(sound) }")


def write_stand_in(path):
    """Ulna tells a model's format from its content, so an ONNX model can have any name."""
    path.parent.mkdir(exist_ok=True)
    if path.stem in ("silero_vad", "yamnet"):
        path.write_bytes(LISTENER.SerializeToString())
    elif path.suffix == ".onnx":
        model = DECODER if path.parent.name == "smol" else CLASSIFIER
        path.write_bytes(model.SerializeToString())
    elif path.suffix == ".tflite":
        shutil.copy(SHAPES, path)
    elif path.suffix in (".png", ".jpg"):
        Image.open(STAR).convert("RGB").save(path)
    elif path.suffix in (".wav", ".flac"):
        soundfile.write(path, floats(2000), 16000)
    elif path.suffix == ".npy":
        np.save(path, floats(4, 1, 3, 224, 224))
    elif path.name == "tokenizer.json":
        words = {"type": "WordLevel", "vocab": {str(i): i for i in range(50)}, "unk_token": "0"}
        path.write_text(json.dumps({"model": words, "pre_tokenizer": {"type": "WhitespaceSplit"}}))


@pytest.fixture
def run(sample, tmp_path):
    """Runs a command among the files that the sample names, and gives all that it printed."""
    for name in ("examples", "include"):
        (tmp_path / name).symlink_to(ROOT / name)
    (tmp_path / "build").mkdir()
    for path in [PROGRAM, *BUILD.glob("libulna*")]:
        (tmp_path / "build" / path.name).symlink_to(path)
    names = set(re.findall(r"(?<![\w/.-])(?:\w[\w-]*/)?[\w-]+\.\w+", sample.text))
    if "photos" in sample.text:
        names |= {"photos/0.png", "photos/1.jpg"}
    for name in names | {"microphone.wav"}:
        if not name.startswith(("examples/", "build/")):
            write_stand_in(tmp_path / name)
    for other in SAMPLES:
        if other.matches(sample.page, "c", "int main("):
            (tmp_path / "app.c").write_text(other.text)
    environment = os.environ | {
        "PATH": f"{tmp_path}/build:{Path(sys.executable).parent}:{os.environ['PATH']}",
        "PYTHONPATH": str(Path(ulna.__file__).parents[1]),
        "OCL_ICD_VENDORS": str(tmp_path / "none"),  # GpuAcc drops out, and compiles nothing
    }

    def run(*command):
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        done = subprocess.run(command, cwd=tmp_path, env=environment, text=True, **streams)
        assert done.returncode == 0, f"{sample.text}\n{done.stdout}"
        return done.stdout

    return run


# ---- Running them ----

C_PRELUDE = """#include <stdlib.h>
#include <string.h>
#include <ulna/backend.h>
#include <ulna/buffer.h>
void check(ulna_status status) { if (status) abort(); }
int main(void) { return 0; }
"""
SHELL_PRELUDE = """set -eo pipefail
arecord() { cat microphone.wav; }
dot() { grep digraph; }
"""


@each("python")
def test_python(sample, run):
    run(sys.executable, "-c", sample.text)


@each("c")
def test_c(sample, run, tmp_path):
    """A block without `main` holds functions, which must compile and link."""
    is_whole = "int main(" in sample.text
    (tmp_path / "app.c").write_text(sample.text if is_whole else C_PRELUDE + sample.text)
    run("cc", "-Wall", "-Werror", "app.c", "-Iinclude", "-Lbuild", "-lulna", "-Wl,-rpath,build")
    assert not is_whole or run("./a.out")


@each("sh")
def test_commands(sample, run, tmp_path):
    script = sample.text.replace("ulna bench ", "ulna bench --seconds 0.01 ")
    run("bash", "-c", SHELL_PRELUDE + script)
    for name in re.findall(r" (?:-o|>) (\S+)", script):
        assert (tmp_path / name).stat().st_size


@each("console")
def test_a_command_prints_what_is_shown(sample, run):
    for command, shown in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", sample.text, re.M):
        assert run("bash", "-c", command) == shown


@each("usage")
def test_a_synopsis_names_real_options(sample, run):
    for line in sample.text.splitlines():
        listed = re.findall(r"--[\w-]+", run("ulna", line.split()[1], "--help"))
        assert set(re.findall(r"--[\w-]+", line)) <= set(listed), line
