"""The Arm builds, under qemu-user, against the native one. `make test-arm` sets ULNA_ARM_CPUS."""

import os
import platform
import re
import subprocess
import sys

import pytest

import ulna
from bench.arm.guests import pack_inputs, unpack_results
from bench.arm.lab import SYSTEMS, emulator
from support import ROOT, SCALE, assert_portable_result, model_inputs, model_names, relative_rms

CPUS = os.environ.get("ULNA_ARM_CPUS", "").split()
ARM32_CPU = "cortex-a7"
FLOAT16_CPU = "cortex-a76"
SME2_CPU = "max"
# As in real CPUs: 512 bits, and no Neon in streaming mode. The C tests vary the length.
REAL_SME = ",sme-default-vector-length=64,sme_fa64=off"
LARGEST_MODEL = 5e6 * SCALE
# The offsets of `narrower` and `word_pattern`. On Neon, `byte_pattern` rearranges a whole vector.
NEEDLESS = {"copy_kernels": {8, 56}}

pytestmark = pytest.mark.skipif(not CPUS, reason="ULNA_ARM_CPUS names no CPU")


def emulator_and_build(cpu):
    bits = 32 if cpu == ARM32_CPU else 64
    return [
        emulator(bits),
        "-cpu",
        cpu + REAL_SME * (cpu == SME2_CPU),
    ], ROOT / f"build-{SYSTEMS[bits].preset}"


def run_emulated(cpu, path, inputs, like, precision="float32"):
    """A model's outputs, which have the types and shapes of `like`."""
    qemu, build = emulator_and_build(cpu)
    command = [*qemu, build / "bench" / "arm_guest", path, precision, "check"]
    done = subprocess.run(command, input=pack_inputs(inputs), stdout=subprocess.PIPE, check=True)
    return unpack_results(done.stdout, like)[0]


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
    for a, e in both_outputs(models / name, cpu):
        assert_portable_result(models / name, a, e)


@pytest.mark.skipif(FLOAT16_CPU not in CPUS, reason=f"ULNA_ARM_CPUS lacks {FLOAT16_CPU}")
@pytest.mark.parametrize("name", [x for x in model_names() if re.search(r"_f(16|32)\.", x)])
def test_float16_stays_near_float32(models, name):
    for a, e in both_outputs(models / name, FLOAT16_CPU, "float16"):
        assert relative_rms(a, e) <= 0.05


@pytest.mark.skipif(SME2_CPU not in CPUS, reason=f"ULNA_ARM_CPUS lacks {SME2_CPU}")
@pytest.mark.parametrize(("cap", "level"), [("", "sme2"), ("i8mm", "i8mm")])
def test_sme2_is_built_and_found_unless_capped(cap, level):
    qemu, build = emulator_and_build(SME2_CPU)
    command = [*qemu, "-L", build / "sysroot", build / "ulna", "backends"]
    shown = subprocess.check_output(command, env={**os.environ, "ULNA_MAX_ISA": cap}, text=True)
    assert shown.split()[:2] == ["CpuAcc", level]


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


def test_the_debian_package_names_its_libraries_and_runs(tmp_path):
    qemu, build = emulator_and_build(CPUS[0])
    subprocess.run(["cpack", "--config", build / "CPackConfig.cmake", "-B", tmp_path], check=True)
    [package] = tmp_path.glob(f"ulna_*_{'armhf' if CPUS[0] == ARM32_CPU else 'arm64'}.deb")
    depends = subprocess.check_output(["dpkg-deb", "--field", package, "Depends"], text=True)
    for name in "libc6 (>=", "libexif", "libjansson", "libjpeg", "libpng":
        assert name in depends
    assert "cmocka" not in depends
    subprocess.run(["dpkg-deb", "--extract", package, tmp_path / "root"], check=True)
    program = [*qemu, "-L", build / "sysroot", tmp_path / "root" / "usr" / "bin" / "ulna"]
    files = ROOT / "examples" / "shapes.tflite", ROOT / "examples" / "star.png"
    assert "star" in subprocess.check_output([*program, "run", *files, "--top", "1"], text=True)


def test_the_comparison_traces_one_inference_and_names_its_functions():
    cpu = ARM32_CPU if CPUS[0] == ARM32_CPU else "cortex-a53"
    command = [sys.executable, "-m", "bench.arm", cpu, "examples/shapes.tflite", "--profile"]
    shown = subprocess.check_output(command, cwd=ROOT, text=True)
    floor_share = int(re.search(r"Floor: .*, (\d+)% of the run", shown)[1])
    assert 0 < floor_share < 100
    assert ".c) " in shown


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
@pytest.mark.parametrize(("x86", "arm"), [("avx2", "neon"), ("avxvnni", "dotprod")])
def test_every_x86_kernel_has_an_arm_form(x86, arm):
    wanted, found = kernel_tables("build", x86), kernel_tables("build-arm", arm)
    assert wanted["panel_kernels"]
    del wanted["fixed_kernels"]  # They stand in for float16 arithmetic, which Arm has.
    for name, entries in wanted.items():
        assert entries - NEEDLESS.get(name, set()) <= found[name], name
