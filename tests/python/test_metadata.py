"""What a file says about its model in words: metadata, and the names of dimensions."""

import json
import pickle
import subprocess

import onnx
import pytest

import tflite_writer as tflite
import ulna
from onnx_writer import floats, parse
from support import PROGRAM

ALPHABET = "\n".join(map(chr, range(0x4E00, 0x4F00)))
METADATA = {"character": ALPHABET, "names": '{0: "a\\b"}', "domain": "own", "empty": ""}
ORIGIN = {
    "producer_name": "maker",
    "producer_version": "1.2",
    "domain": "org.example",
    "version": "-7",
    "description": "Reads text.",
    "graph_name": "g",
    "graph_description": "One layer.",
}


@pytest.fixture
def path(tmp_path):
    model = parse("g (float[batch, 3, ?] x) => (float[batch, 3, width] y) { y = Relu(x) }")
    onnx.helper.set_model_props(model, METADATA)
    model.producer_name, model.producer_version, model.domain = "maker", "1.2", "org.example"
    model.model_version, model.doc_string, model.graph.doc_string = -7, "Reads text.", "One layer."
    onnx.save(model, tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def saved(path, **options):
    ulna.Network.load(path).save(path.with_suffix(".ulna"), **options)
    return ulna.load(path.with_suffix(".ulna"))


@pytest.mark.parametrize(
    "route",
    [
        ulna.load,
        saved,
        lambda path: saved(path, portable_only=True),
        lambda path: ulna.Network.load(path).build(),
        lambda path: pickle.loads(pickle.dumps(ulna.load(path))),
    ],
)
def test_every_route_keeps_them(path, route):
    model = route(path)
    assert (model.metadata, model.origin) == (METADATA, ORIGIN)
    assert model.inputs[0].dimension_names == ("batch", None, None)
    assert model.outputs[0].dimension_names == ("batch", None, "width")


def test_inspect_shows_them(path):
    report = json.loads(subprocess.check_output([PROGRAM, "inspect", path, "--json"]))
    assert (report["metadata"], report["origin"]) == (METADATA, ORIGIN)
    assert report["outputs"][0]["dimension_names"] == ["batch", None, "width"]
    text = subprocess.check_output([PROGRAM, "inspect", path], text=True)
    assert "named [batch, _, width]" in text and "producer_name: maker" in text
    assert "character: 1023 bytes" in text


def test_a_value_may_hold_zero_bytes(path):
    model = onnx.load(path)
    onnx.helper.set_model_props(model, {"separators": "a\0b"})
    onnx.save(model, path)
    assert saved(path).metadata == {"separators": "a\0b"}


def test_a_tflite_file_has_a_description():
    model = tflite.to_schema(tflite.one_operator("ABS", [tflite.fed(floats(2))], tflite.result()))
    model.description = "Converted."
    loaded = ulna.load(tflite.pack(model))
    assert (loaded.metadata, loaded.origin) == ({}, {"description": "Converted."})
