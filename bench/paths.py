"""Where the benchmarks and the tests find the build and the models."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / "build"
MODELS = Path(os.environ.get("ULNA_MODELS", ROOT.parent / "shared" / "models"))
BUILT_MODELS = Path(os.environ.get("ULNA_BUILT_MODELS", BUILD / "models"))
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
ARM_CACHE = Path(os.environ.get("ULNA_ARM_CACHE", CACHE / "ulna" / "arm"))


def write_whole(path: Path, data: bytes) -> None:
    """Writes a cache's file so that another process never reads only a part of it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.{os.getpid()}")
    partial.write_bytes(data)
    partial.replace(path)
