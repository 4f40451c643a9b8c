"""The Ray example against a plain loop. It is skipped where Ray is not installed."""

import csv
import importlib.util
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from PIL import Image

import ulna
from support import ROOT

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="Ray is not installed")


def check_on_two_workers(folder):
    import ray
    import score_pictures as example

    ray.init("local", num_cpus=2, include_dashboard=False, object_store_memory=100 << 20)
    model, scaling = ulna.load(ROOT / "examples" / "shapes.tflite", threads=1), (127.5, 127.5)
    rows = example.pictures_in(folder)
    looped = list(map(example.Scorer(model, scaling), rows))
    assert [Path(row["path"]).name for row in looped if row["error"]] == ["broken.png"]
    assert len({row["score"] for row in looped}) > 10

    def lines(scored):
        return sorted([str(row[column]) for column in example.COLUMNS] for row in scored)

    sys.argv[1:] = map(str, (ROOT / "examples" / "shapes.tflite", folder, folder / "scores.csv"))
    example.main()
    with open(folder / "scores.csv", newline="") as file:
        assert lines(csv.DictReader(file)) == lines(looped)

    class Doomed(example.Scorer):
        """The first worker to meet one picture is killed while it holds it."""

        def __call__(self, row):
            time.sleep(0.05)
            if row == rows[30] and not (folder / "killed").exists():
                (folder / "killed").write_text(str(os.getpid()))
                os.kill(os.getpid(), signal.SIGKILL)
            return super().__call__(row) | {"worker": os.getpid()}

    scored = list(example.score(rows, 2, Doomed, model, scaling))
    assert lines(scored) == lines(looped)
    assert {row["worker"] for row in scored} - {int((folder / "killed").read_text())}
    ray.shutdown()


def test_ray_gives_a_loops_scores_even_if_a_worker_is_killed(tmp_path):
    star = Image.open(ROOT / "examples" / "star.png")
    for i in range(60):
        star.rotate(7 * i).resize((20 + i, 90 - i)).save(tmp_path / f"{i}.png")
    (tmp_path / "broken.png").write_text("no picture")
    # Without this file Ray asks the cloud's metadata service, even with its statistics off.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")
    environment = {
        "HOME": str(tmp_path),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # keeps it on loopback, on Linux too
        "PYTHONPATH": os.pathsep.join([str(ROOT / "examples"), str(Path(ulna.__path__[0]).parent)]),
    }
    command = [sys.executable, __file__, tmp_path]
    subprocess.run(command, env=os.environ | environment, check=True, timeout=600)


if __name__ == "__main__":
    check_on_two_workers(Path(sys.argv[1]))
