"""Includes point one way, as docs/architecture.md says, and the manual's links lead somewhere."""

import re

from support import ROOT

# A folder may include itself and the rows above it.
ROWS = [
    ["include/ulna"],
    ["src/base"],
    ["src/graph"],
    ["src/layers"],
    ["src/formats", "src/optimizer", "src/backends"],
    ["src/runtime/shared"],
    ["src/runtime/compile"],
    ["src/runtime/execute"],
    ["src/runtime/api", "src/utilities"],
    ["src/quantizer", "src/delegate", "src/provider"],
    ["src/litert"],
]
CPU_ACC_ROWS = [
    ["simd"],
    ["kernels"],
    ["gemm", "planning"],
    ["movement"],
    ["indexing"],
    ["elementwise"],
    ["attention", "blocks", "products", "recurrent", "reduction", "resize", "signal"],
]


def includes(folder):
    """Each source file under the folder with each project file that it includes, from the root."""
    paths = [path for path in (ROOT / folder).rglob("*") if path.suffix in (".c", ".h", ".def")]
    assert paths, folder
    for path in paths:
        for name in re.findall(r'^\s*#\s*include "(.+)"', path.read_text(), re.M):
            places = (base / name for base in (path.parent, ROOT / "include", ROOT / "src"))
            if name in ("microkernels.def", "kernel_sources.def"):  # the build writes them
                continue
            found = next(place for place in places if place.exists())
            yield path.relative_to(ROOT), found.resolve().relative_to(ROOT)


def strays(folder, allowed):
    return [
        f"{path} includes {header}"
        for path, header in includes(folder)
        if not any(header.is_relative_to(place) for place in [folder, *allowed])
    ]


def test_a_folder_includes_only_those_above_it():
    above = []
    for row in ROWS:
        for folder in row:
            assert not strays(folder, above)
        above += row
    for path in (ROOT / "src").rglob("*.[ch]"):
        assert any(path.is_relative_to(ROOT / folder) for folder in above), path


def test_the_operating_system_is_behind_one_folder():
    system = r"#\s*include <(sys/|unistd|fcntl|dirent|pthread|sched|signal|time|dlfcn|link|windows)"
    for path in (
        path for folder in ("src", "cli", "python") for path in (ROOT / folder).rglob("*.[ch]")
    ):
        asks = re.search(rf"{system}|_WIN32|__APPLE__|__linux__|__ANDROID__", path.read_text())
        assert not asks or path.is_relative_to(ROOT / "src/base/os"), path


def test_a_room_of_cpu_acc_includes_only_those_above_it():
    above = [*(row[0] for row in ROWS[:4]), "src/backends/backend.h", "src/backends/schedule.h"]
    for row in CPU_ACC_ROWS:
        rooms = [f"src/backends/cpu_acc/{room}" for room in row]
        assert not [stray for room in rooms for stray in strays(room, above)]
        above += rooms
    rooms = {path.name for path in (ROOT / "src/backends/cpu_acc").iterdir() if path.is_dir()}
    assert rooms == {room for row in CPU_ACC_ROWS for room in row}


def test_no_reader_or_backend_includes_another():
    for family in ("src/formats", "src/backends"):
        members = [path.relative_to(ROOT) for path in (ROOT / family).iterdir() if path.is_dir()]
        for member in members:
            for path, header in includes(member):
                assert all(each == member or each not in header.parents for each in members), path


def test_front_ends_use_the_engine_through_the_public_headers_alone():
    system = [f"src/base/os/{name}.h" for name in ("clock", "path", "program")]
    assert not strays("cli", ["include/ulna", *system])
    assert not strays("python", ["include/ulna", *system])
    assert not strays("examples", ["include/ulna"])


def test_the_extension_avoids_what_later_pythons_headers_define_differently():
    for path in (ROOT / "python" / "extension").glob("*.c"):
        assert not re.findall(r'Py_RETURN_\w+|"[^"\s]*[szyuU]#[^"\s]*"', path.read_text()), path


def anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.M)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_to_files_and_headings():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for name, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
            target = page.parent / name if name else page
            assert target.exists(), f"{page.name} links to {name}"
            assert not anchor or anchor in anchors(target), f"{page.name} links to {name}#{anchor}"
