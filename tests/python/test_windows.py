"""The Windows build, under Wine, against the native one. `make test-windows` sets WINEPREFIX."""

import os
import re
import subprocess

import pytest

import ulna
from bench.arm.guests import pack_inputs, unpack_results
from support import ROOT, assert_portable_result, model_inputs, model_names

BUILD = ROOT / "build-windows"

pytestmark = pytest.mark.skipif("WINEPREFIX" not in os.environ, reason="see `make test-windows`")


def run_under_wine(path, inputs, like):
    command = ["wine", BUILD / "arm_guest.exe", path, "float32", "check"]
    done = subprocess.run(command, input=pack_inputs(inputs), stdout=subprocess.PIPE, check=True)
    return unpack_results(done.stdout, like)[0]


@pytest.mark.parametrize("name", model_names())
def test_model_gives_the_native_outputs(models, name):
    model = ulna.load(models / name)
    inputs = model_inputs(models / name, model.inputs)
    expected = model.run(*inputs)
    for a, e in zip(run_under_wine(models / name, inputs, expected), expected, strict=True):
        assert_portable_result(models / name, a, e)


def test_a_file_compiled_here_runs_there_under_any_name(tmp_path):
    source, path = ROOT / "examples" / "shapes.tflite", tmp_path / "é 模型.ulna"
    ulna.Network.load(source).save(path)
    model = ulna.load(source)
    inputs = model_inputs(source, model.inputs)
    [expected] = model.run(*inputs)
    assert run_under_wine(path, inputs, [expected])[0].tobytes() == expected.tobytes()


@pytest.mark.parametrize("library", sorted(path.stem for path in ROOT.glob("build/libulna*.so")))
def test_a_dll_exports_what_the_native_library_does_and_needs_only_the_system(library):
    command = ["x86_64-w64-mingw32-objdump", "-p", BUILD / f"{library}.dll"]
    headers = subprocess.check_output(command, text=True)
    command = ["nm", "--dynamic", "--defined-only", "-j", ROOT / "build" / f"{library}.so"]
    native = subprocess.check_output(command, text=True).split()
    assert sorted(re.findall(r"^\t\[ *\d+\] (\w+)$", headers, re.M)) == sorted(native)
    for needed in re.findall(r"DLL Name: (\S+)", headers):
        assert re.match(r"api-ms-win-crt-|KERNEL32|ADVAPI32", needed)
