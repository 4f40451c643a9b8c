"""Seeds for the fuzz targets in tests/fuzz.

As a pytest plug-in, `-p fuzz_seeds --seeds DIR`, it keeps the small models that the tests load.
"""

import collections
import contextlib
import hashlib
import io
import itertools
import os
import zipfile
from pathlib import Path

import numpy as np
import pytest
import soundfile
from PIL import ExifTags, Image

import ulna
from bench.onnx_cases import in_scope, load_cases
from tflite_cases import MAKERS, Draw
from tflite_writer import write
from ulna import _core

LARGEST = 12 << 10
MOST_A_TEST = {"tflite": 12, "onnx": 400, "ulna": 12}


def field_head(number, size):
    """The start of a protobuf field of up to 256 MB."""
    length = [size >> shift & 0x7F | 0x80 for shift in (0, 7, 14)]
    return bytes([number << 3 | 2, *length, size >> 21])


def seed_of(model, arrays):
    """The model's format, and its bytes with the arrays behind them, as exercise.h has it."""
    data = b"".join(a.tobytes() for a in arrays[::-1] if isinstance(a, np.ndarray | np.generic))
    if model[4:8] == b"TFL3":
        return "tflite", model + bytes(-(len(model) + len(data)) % 4) + data
    if model.startswith(b"\x89ULNA"):
        return "ulna", model + data
    return "onnx", model + field_head(6, len(data)) + data  # as the model's doc_string


def save(folder, kind, seed):
    path = Path(folder, kind, hashlib.sha1(seed).hexdigest())
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(seed)
    return path


def operator_seeds(kind):
    """One model of each operator."""
    if kind == "tflite":
        rng = np.random.default_rng(0)
        graphs = (make(Draw(name, rng)).graph for name, make in MAKERS.items())
        runs = [(write(graph), graph.arrays) for graph in graphs]
    else:
        cases = {case.model.graph.node[-1].op_type: case for case in load_cases() if in_scope(case)}
        runs = [(case.model.SerializeToString(), case.data_sets[0][0]) for case in cases.values()]
    return [seed for _, seed in (seed_of(*run) for run in runs) if len(seed) <= LARGEST]


def input_seeds():
    codes = "<f4 >f4 <f2 >f8 i1 u1 >i2 <u2 <i4 >u4 >i8 <u8 ? <c8 >c16"
    for code in codes.split():
        for version, shape, order in (1, (2, 3), "F"), (1, (), "C"), (2, (0, 2), "C"), (3, 5, "C"):
            file = io.BytesIO()
            np.lib.format.write_array(file, np.ones(shape, code, order), (version, 0))
            yield file.getvalue()
    for save_arrays in np.savez, np.savez_compressed:
        file = io.BytesIO()
        save_arrays(file, x=np.ones((2, 3), "f"), mask=np.zeros(4, bool))
        yield file.getvalue()
    yield from (b"background\r\ncat\n\ndog", b"0 cat\n2: dog", b'["a", "b"]', b"{0: 'a', 1: 'b'}")


def sound_seeds():
    forms = (
        "WAV PCM_16, WAV FLOAT, WAV ULAW, AIFF PCM_24, FLAC PCM_16, OGG VORBIS, MP3 MPEG_LAYER_III"
    )
    for form, channels in itertools.product(forms.split(", "), [1, 2]):
        file, (container, subtype) = io.BytesIO(), form.split()
        tone = np.sin(np.arange(300 * channels)).reshape(-1, channels) / 2
        soundfile.write(file, tone, 8000, subtype, format=container)
        yield file.getvalue()


def picture_seeds():
    picture = Image.radial_gradient("L").resize((9, 7))
    for kind, mode in itertools.product(["png", "webp", "bmp", "gif", "tiff"], ["1", "P", "RGBA"]):
        file = io.BytesIO()
        picture.convert(mode).save(file, kind)
        yield file.getvalue()
    turned = Image.Exif()
    turned[ExifTags.Base.Orientation] = 6
    for mode in "L", "RGB", "CMYK":
        file = io.BytesIO()
        picture.convert(mode).save(file, "jpeg", exif=turned)
        yield file.getvalue()


COMMAND_LINE_SEEDS = {"inputs": input_seeds, "picture": picture_seeds, "sound": sound_seeds}


def bundle_seed(models):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for i, model in enumerate(models):
            archive.writestr(zipfile.ZipInfo(f"{i}.tflite"), model)
    return file.getvalue()


def pytest_addoption(parser):
    parser.addoption("--seeds", type=os.path.abspath, required=True)


def pytest_sessionfinish(session):
    for kind, seeds in COMMAND_LINE_SEEDS.items():
        for seed in seeds():
            save(session.config.option.seeds, kind, seed)
    save(session.config.option.seeds, "tflite", bundle_seed(operator_seeds("tflite")[:2]))


@pytest.fixture(autouse=True)
def keep_seeds(request, monkeypatch):
    """Each model that a test loads or builds is kept, with the arrays of the run that follows."""
    runs, load, build = {}, _core.model_load, ulna.Network.build

    def note(model):
        runs[model] = runs.pop(model, ())

    def loading(path, source, *options):
        if path is None:
            note(bytes(source))
        return load(path, source, *options)

    def building(network, **options):
        with contextlib.suppress(ulna.Error):
            note(network.to_bytes())
        return build(network, **options)

    def running(self, *arrays, **more):
        if runs:
            runs[next(reversed(runs))] = arrays
        return ulna.Context.run(self, *arrays, **more)

    monkeypatch.setattr(_core, "model_load", loading)
    monkeypatch.setattr(ulna.Network, "build", building)
    monkeypatch.setattr(ulna.Model, "run", running, raising=False)
    yield
    counts = collections.Counter()
    for model, arrays in runs.items():
        kind, seed = seed_of(model, arrays)
        if len(seed) <= LARGEST and counts[kind] < MOST_A_TEST[kind]:
            counts[kind] += 1
            save(request.config.option.seeds, kind, seed)
