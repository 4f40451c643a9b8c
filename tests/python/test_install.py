"""What `cmake --install` and the Debian package hold, used from outside the checkout."""

import gzip
import os
import re
import shutil
import subprocess
import sys

import pytest

import ulna
from support import BUILD, ROOT

EXAMPLE = ROOT / "examples" / "build_network.c"


def output_of(*command, **environment):
    done = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | environment, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """An installed tree that has been moved since."""
    folder = tmp_path_factory.mktemp("install")
    output_of("cmake", "--install", BUILD, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


@pytest.fixture(scope="module")
def libraries(prefix):
    return next(prefix.rglob("libulna.a")).parent


def check_example(program, is_shared, **environment):
    assert "y = [4.5, 0]" in output_of(program, **environment)
    assert ("libulna" in output_of("readelf", "--dynamic", program)) == is_shared


@pytest.mark.parametrize("linking", [[], ["--static"]], ids=["shared", "static"])
def test_pkg_config(libraries, tmp_path, linking):
    asking = "pkg-config", "--cflags", "--libs", *linking, "ulna"
    flags = output_of(*asking, PKG_CONFIG_PATH=str(libraries / "pkgconfig")).split()
    output_of("cc", *linking, EXAMPLE, *flags, "-o", tmp_path / "app")
    check_example(tmp_path / "app", not linking, LD_LIBRARY_PATH=str(libraries))


def test_find_package_as_the_manual_shows(prefix, tmp_path):
    [project] = re.findall(r"```cmake\n(.*?)```", (ROOT / "docs/building.md").read_text(), re.S)
    (tmp_path / "CMakeLists.txt").write_text(project)
    shutil.copy(EXAMPLE, tmp_path / "app.c")
    output_of("cmake", "-S", tmp_path, "-B", tmp_path / "b", f"-DCMAKE_PREFIX_PATH={prefix}")
    output_of("cmake", "--build", tmp_path / "b")
    check_example(tmp_path / "b" / "app", True)
    check_example(tmp_path / "b" / "app_static", False)


def exports(library):
    table = [] if library.suffix == ".a" else ["--dynamic"]
    lines = output_of("nm", "--defined-only", "--extern-only", *table, library).splitlines()
    return {line.split()[2] for line in lines if len(line.split()) == 3}


def test_only_public_names_are_exported(prefix, libraries):
    headers = "".join(path.read_text() for path in (prefix / "include" / "ulna").iterdir())
    declared = set(re.findall(r"^ULNA_API[^;(]*?(\w+)\(", headers, re.M)) - {"ulna_backend_entry"}
    assert all(name.startswith("ulna_") for name in declared)
    expected = {
        "libulna.so": declared,
        "libulna.a": declared,
        "libulna_delegate.so": {"tflite_plugin_create_delegate", "tflite_plugin_destroy_delegate"},
    }
    api = (ROOT / "src/litert/api.h").read_text()
    expected["libulna_tflite_c.so"] = set(re.findall(r"\b(TfLite\w+)\(", api))
    if (BUILD / "libulna_onnxruntime.so").exists():
        expected["libulna_onnxruntime.so"] = {"CreateEpFactories", "ReleaseEpFactory"}
    if (BUILD / "libulna_gpuacc.so").exists():
        expected["libulna_gpuacc.so"] = {"ulna_backend_entry"}
    found = (path for path in libraries.iterdir() if path.suffix in (".so", ".a"))
    assert {path.name: exports(path) for path in found} == expected


def test_the_manual_names_every_call(libraries):
    named = set(re.findall(r"ulna_\w+", (ROOT / "docs/c-api.md").read_text()))
    assert not exports(libraries / "libulna.so") - named


def completions(prefix, *words):
    script = """source "$1"; shift; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
        _ulna "$1" "${@: -1}" "${@: -2:1}"; printf '%s\\n' "${COMPREPLY[@]}" """
    file = prefix / "share/bash-completion/completions/ulna"
    return output_of("bash", "-c", script, "-", file, prefix / "bin" / "ulna", *words).split()


def test_the_man_page_and_completion_have_every_command_and_option(prefix):
    page = gzip.decompress((prefix / "share/man/man1/ulna.1.gz").read_bytes()).decode()
    sections = dict(part.split(None, 1) for part in page.replace("\\-", "-").split("\n.SS ")[1:])
    assert {"run", "bench", "inspect", "compare", "backends"} <= set(sections)
    assert completions(prefix, "") == [*sections, "--help", "--version"]
    for command, section in sections.items():
        described = output_of(prefix / "bin" / "ulna", command, "--help")
        options = re.findall(r"^ +(?:-., )?(--\S+)", described, re.M)
        assert re.findall(r"^\.TP\n\\fB(?:-., )?(--[\w-]+)", section, re.M) == options
        assert completions(prefix, command, "--") == options
    assert completions(prefix, "run", "--backends", "CpuAcc,CpuR") == ["CpuAcc,CpuRef"]


def files_in(folder):
    return {path.relative_to(folder) for path in folder.rglob("*")}


@pytest.mark.skipif(not shutil.which("dpkg-shlibdeps"), reason="this is no Debian")
def test_the_debian_package_holds_the_same_files(prefix, tmp_path):
    output_of("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", tmp_path)
    [package] = tmp_path.glob("ulna_*.deb")
    assert "libjansson" in output_of("dpkg-deb", "--field", package, "Depends")
    output_of("dpkg-deb", "--extract", package, tmp_path / "root")
    assert files_in(tmp_path / "root" / "usr") == files_in(prefix)


def test_a_plugin_builds_against_the_installed_headers(prefix, libraries, tmp_path):
    flags = output_of(
        "pkg-config", "--cflags", "ulna", PKG_CONFIG_PATH=str(libraries / "pkgconfig")
    )
    plugin = tmp_path / "libulna_clamp.so"
    source = ROOT / "examples" / "clamp_backend.c"
    output_of("cc", "-shared", "-fPIC", source, *flags.split(), "-o", plugin)
    network = ulna.Network()
    network.outputs = [network.unary(network.input([4]), op="clamp", alpha=0, beta=6)]
    network.save(tmp_path / "clamp.ulna")
    asked = prefix / "bin" / "ulna", "compare", tmp_path / "clamp.ulna", "--against", "CpuRef"
    assert "agree" in output_of(*asked, "--plugin", plugin, "--backends", "Clamp")


def test_the_headers_are_plain_c_for_msvc(prefix, tmp_path):
    """With MSVC's macros and none of GCC's, they use no extension but dllexport."""
    for name in "stdbool.h", "stddef.h", "stdint.h", "stdio.h":
        (tmp_path / name).touch()
    as_msvc = (
        "cc",
        "-E",
        "-P",
        "-undef",
        "-nostdinc",
        f"-I{tmp_path}",
        "-D_WIN32",
        "-D_MSC_VER=1930",
    )
    for header in (prefix / "include" / "ulna").iterdir():
        text = output_of(*as_msvc, f"-I{prefix / 'include'}", "-xc", header)
        assert "ulna_status" in text and set(re.findall(r"\b__\w+", text)) <= {"__declspec"}
        output_of(
            "cc",
            "-fsyntax-only",
            "-std=c11",
            "-pedantic-errors",
            f"-I{prefix / 'include'}",
            "-xc",
            header,
        )


def test_the_python_package_runs_from_the_installed_tree(prefix):
    path = {"PYTHONPATH": str(prefix / "lib/python3/dist-packages"), "PYTHONDONTWRITEBYTECODE": "1"}
    check = sys.executable, ROOT / "tests/python/installed.py", ROOT / "examples"
    check += ("--without-provider",) * (not (BUILD / "libulna_onnxruntime.so").exists())
    assert str(prefix) in output_of(*check, **path, PATH=f"{prefix / 'bin'}:{os.environ['PATH']}")
