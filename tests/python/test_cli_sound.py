"""Recordings on the command line."""

import json
from pathlib import Path

import flatbuffers
import numpy as np
import pytest
import soundfile
from ai_edge_litert import schema_py_generated as schema

from test_cli import identity, onnx_model, refusal, saved, ulna

pytestmark = pytest.mark.usefixtures("scratch_folder")

PASSES = "g (float[1, n] x) => (float[1, n] y) { y = Identity(x) }"
SUMS = """g (float[1, 4] x, float[1, 1] total, int64 sr) => (float[1, 1] y, float[1, 1] next) {
    s = ReduceSum(x)  next = Add(s, total)  rate = Cast<to=1>(sr)  y = Add(next, rate) }"""


def tone(rate, count):
    return 0.5 * np.sin(2 * np.pi * 440 * np.arange(count) / rate)


def recorded(name, samples, rate=16000, **settings):
    soundfile.write(name, samples, rate, **settings)
    return name


def windows(*arguments, **settings):
    lines = ulna("run", *arguments, "--json", **settings).stdout.splitlines()
    return np.array([json.loads(line)["outputs"][0]["values"] for line in lines])


@pytest.mark.parametrize(
    ("name", "subtype"),
    [
        ("a.wav", "PCM_16"),
        ("a.wav", "PCM_24"),
        ("a.wav", "FLOAT"),
        ("a.flac", None),
        ("a.aiff", None),
        ("a.ogg", None),
        ("a.mp3", None),
    ],
)
def test_formats_are_mixed_to_one_channel(name, subtype):
    wave = tone(16000, 4000)
    [got] = windows(onnx_model(PASSES), recorded(name, np.outer(wave, [1.5, 0.5]), subtype=subtype))
    assert np.abs(got - wave)[1000:3000].max() < (0.05 if name in ("a.ogg", "a.mp3") else 1e-4)


def with_rate(path, rate):
    """The TFLite model, with metadata whose input has AudioProperties."""
    builder = flatbuffers.Builder()

    def table(slot, add, value, tag=None):
        builder.StartObject(4)
        add(slot, value, 0)
        if tag:
            builder.PrependUint8Slot(0, tag, 0)
        return builder.EndObject()

    def list_of(item):
        builder.StartVector(4, 1, 4)
        builder.PrependUOffsetTRelative(item)
        return builder.EndVector()

    link = builder.PrependUOffsetTRelativeSlot
    port = table(3, link, table(1, link, table(0, builder.PrependUint32Slot, rate), tag=4))
    builder.Finish(table(3, link, list_of(table(2, link, list_of(port)))), b"M001")
    model = schema.ModelT.InitFromPackedBuf(Path(path).read_bytes())
    model.metadata = [schema.MetadataT("TFLITE_METADATA", len(model.buffers))]
    model.buffers.append(schema.BufferT(np.frombuffer(builder.Output(), np.uint8)))
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return saved(path, bytes(builder.Output()))


def test_a_recording_is_resampled_to_the_models_rate():
    path = recorded("a.wav", tone(44100, 11025), 44100)
    for model in onnx_model(PASSES, {"sample_rate": "8000"}), with_rate(identity((1, 500)), 8000):
        assert np.abs(windows(model, path).ravel()[100:1900] - tone(8000, 1900)[100:]).max() < 1e-3
    assert abs(windows("model.onnx", path, "--rate", 4000).size - 1000) <= 1
    assert "cannot resample" in refusal("run", "model.onnx", path, "--rate", 1)


@pytest.mark.parametrize(
    ("hop", "starts"), [(4, [0, 4, 8]), (3, [0, 3, 6]), (9, [0, 9]), (99, [0])]
)
def test_windows(hop, starts):
    path, padded = recorded("a.wav", np.arange(1, 11, dtype="int16")), [*range(1, 11), 0, 0, 0]
    got = windows(identity((1, 4), "int16"), path, "--hop", hop)
    assert got.tolist() == [padded[start : start + 4] for start in starts]


def test_state_passes_from_window_to_window():
    model, path = onnx_model(SUMS), recorded("a.wav", np.full(12, 0.25))
    assert windows(model, path).ravel().tolist() == [16001, 16002, 16003]
    assert windows(model, "-", input=Path(path).read_bytes()).size == 3
    assert windows(model, path, "--keep", "y=total").ravel().tolist() == [1, 16002, 32003]
    done = ulna("run", model, path)
    assert done.stdout.splitlines()[2].split() == ["0.001", "s", "y:", "16003"]
    assert "takes output 'next' (a guess; --keep" in done.stderr
    assert "does not name" in refusal("run", model, path, "--keep", "z=total", status=2)


def test_cut_off_recordings(rng):
    model, noise = identity((1, 1000)), rng.uniform(-0.5, 0.5, 20000)
    wav, flac = (Path(recorded(name, noise)).read_bytes() for name in ("a.wav", "a.flac"))
    assert_close = np.testing.assert_allclose
    assert_close(windows(model, saved("cut", wav[:-20000])).ravel(), noise[:10000], atol=1e-4)
    assert "is cut off" in ulna("run", model, "cut").stderr
    assert "cut off" not in ulna("run", model, "a.wav").stderr
    for part in wav[:30], flac[:30], flac[: len(flac) // 2]:
        assert "cut off" in refusal("run", model, saved("cut", part))
    assert "no samples" in refusal("run", model, recorded("empty.wav", []))
    assert "takes no waveform" in refusal("run", identity((1, 49, 40)), "a.wav")
