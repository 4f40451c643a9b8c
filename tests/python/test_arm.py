"""The Arm builds, under qemu-user, against the native one. `make test-arm` sets ULNA_ARM_CPUS."""

import os
import platform
import re
import subprocess

import numpy as np
import pytest

import ulna
from support import ROOT, SCALE, model_inputs, model_names, relative_rms

CPUS = os.environ.get("ULNA_ARM_CPUS", "").split()
ARM32_CPU = "cortex-a7"
FLOAT16_CPU = "cortex-a76"
LARGEST_MODEL = 5e6 * SCALE
# copy_kernels.word_pattern, since byte_pattern already rearranges a whole Neon vector.
NEEDLESS = {"copy_kernels": {40}}

pytestmark = pytest.mark.skipif(not CPUS, reason="ULNA_ARM_CPUS names no CPU")


def run_emulated(cpu, path, inputs, like, *options):
    """A model's outputs, which have the types and shapes of `like`."""
    qemu, libraries, build = (
        ("qemu-arm", "/usr/arm-linux-gnueabihf", "build-arm32")
        if cpu == ARM32_CPU
        else ("qemu-aarch64", "/usr/aarch64-linux-gnu", "build-arm")
    )
    program = ROOT / build / "tests" / "pipe_model"
    command = [qemu, "-cpu", cpu, "-L", libraries, program, path, *options]
    data = b"".join(np.array([x.ndim, *x.shape], np.int64).tobytes() + x.tobytes() for x in inputs)
    data = subprocess.run(command, input=data, stdout=subprocess.PIPE, check=True).stdout
    outputs, at = [], 0
    for each in like:
        outputs.append(np.frombuffer(data, each.dtype, each.size, at).reshape(each.shape))
        at += each.nbytes
    assert at == len(data)
    return outputs


def both_outputs(path, cpu, *options):
    """Each of a model's outputs under qemu, with the native one."""
    if path.stat().st_size > LARGEST_MODEL:
        pytest.skip("the model is too large for this ULNA_TEST_SCALE")
    model = ulna.load(path)
    inputs = model_inputs(path, model.inputs)
    expected = model.run(*inputs)
    return zip(run_emulated(cpu, path, inputs, expected, *options), expected, strict=True)


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize("name", model_names())
def test_model_gives_the_native_outputs(models, name, cpu):
    numerics = (models / name).stem.rsplit("_", 1)[-1]
    for a, e in both_outputs(models / name, cpu):
        if numerics in ("i8", "u8", "16x8"):
            assert a.tobytes() == e.tobytes()
        elif numerics in ("hybrid", "mixed"):  # a float's last bit can move a rounded activation
            assert relative_rms(a, e) <= 1e-2
        else:
            assert relative_rms(a, e) <= 1e-4


@pytest.mark.skipif(FLOAT16_CPU not in CPUS, reason=f"ULNA_ARM_CPUS lacks {FLOAT16_CPU}")
@pytest.mark.parametrize("name", [x for x in model_names() if re.search(r"_f(16|32)\.", x)])
def test_float16_stays_near_float32(models, name):
    for a, e in both_outputs(models / name, FLOAT16_CPU, "--float16"):
        assert relative_rms(a, e) <= 0.05


@pytest.mark.parametrize("name", model_names("*kws*"))
def test_a_file_compiled_here_runs_there(models, name, tmp_path):
    ulna.Network.load(models / name).save(tmp_path / "model.ulna")
    model = ulna.load(models / name)
    inputs = model_inputs(models / name, model.inputs)
    like = model.run(*inputs)
    from_source, from_file = (
        [a.tobytes() for a in run_emulated(CPUS[0], path, inputs, like)]
        for path in (models / name, tmp_path / "model.ulna")
    )
    assert from_file == from_source


def kernel_tables(build, level):
    """For each of a level's tables, the offsets at which it holds a function."""
    listing = subprocess.check_output(
        ["readelf", "--wide", "--syms", "--relocs", ROOT / build / "libulna.so"], text=True
    )
    pointers = {int(x, 16) for x in re.findall(r"^(\w+) +\w+ R_\w+_RELATIVE", listing, re.M)}
    tables = re.findall(rf"\d+: (\w+) +(\d+) OBJECT .* (\w+_kernels)_{level}$", listing, re.M)
    return {
        name: {at for at in range(int(size)) if int(start, 16) + at in pointers}
        for start, size, name in tables
    }


@pytest.mark.skipif(platform.machine() != "x86_64", reason="there are no x86 kernels here")
@pytest.mark.parametrize(
    ("x86", "arm"), [("avx2", "neon"), ("avxvnni", "dotprod"), ("avxvnni", "i8mm")]
)
def test_every_x86_kernel_has_an_arm_form(x86, arm):
    wanted, found = kernel_tables("build", x86), kernel_tables("build-arm", arm)
    assert wanted["gemm_kernels"]
    for name, entries in wanted.items():
        assert entries - NEEDLESS.get(name, set()) <= found[name], name
