"""Times whole applications from PyPI, unedited, on ONNX Runtime and on ulna.onnxruntime."""

import argparse
import os
import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from .paths import ROOT
from .worker import Worker

# An application's work, which gives its answer: texts, which must be equal, and numbers.
Answer = tuple[list[str], Any]
Work = Callable[[], Answer]
ROUNDS = 7
SENTENCES = [
    "The ferry leaves at seven, unless the wind turns.",
    "Please add two eggs.",
    "A compiler turns the text of a program into instructions that a processor can follow.",
    "Our train stops at every village between the coast and the mountains.",
]


def rapidocr() -> Work:
    import cv2
    from rapidocr_onnxruntime import RapidOCR

    page, read = np.full((480, 1280, 3), 255, np.uint8), RapidOCR()
    for row, line in enumerate(SENTENCES * 2):
        cv2.putText(page, line, (20, 50 + 55 * row), cv2.FONT_HERSHEY_SIMPLEX, 0.8, (0, 0, 0), 2)

    def work() -> Answer:
        _, texts, scores = zip(*read(page)[0], strict=True)
        return list(texts), scores

    return work


def magika() -> Work:
    from magika import Magika

    identifier = Magika()
    paths = sorted(path for part in ("cli", "docs", "scripts") for path in (ROOT / part).iterdir())

    def work() -> Answer:
        results = identifier.identify_paths(paths)
        return [str(each.output.label) for each in results], [each.score for each in results]

    return work


def openwakeword() -> Work:
    from openwakeword.model import Model

    listener, moments = Model(), np.arange(1280 * 60) / 16000
    sound = (8000 * np.sin(2000 * moments + 300 * np.sin(9 * moments))).astype(np.int16)

    def work() -> Answer:
        scores = [listener.predict(frame) for frame in sound.reshape(-1, 1280)]
        return list(scores[-1]), [list(each.values()) for each in scores[30:]]

    return work


def piper() -> Work:
    from huggingface_hub import hf_hub_download
    from piper import PiperVoice, SynthesisConfig

    name = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    voice = PiperVoice.load(
        *(hf_hub_download("rhasspy/piper-voices", name + s) for s in ("", ".json"))
    )
    steady = SynthesisConfig(noise_scale=0, noise_w_scale=0)

    def work() -> Answer:
        pieces = voice.synthesize(" ".join(SENTENCES), steady)
        return [], np.concatenate([piece.audio_float_array for piece in pieces])

    return work


def fastembed() -> Work:
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    name = "Xenova/all-MiniLM-L6-v2"
    TextEmbedding.add_custom_model(name, PoolingType.MEAN, True, ModelSource(hf=name), dim=384)
    embedder = TextEmbedding(name)
    texts = [" ".join(SENTENCES[: 1 + i % 4]) for i in range(32)]
    return lambda: ([], list(embedder.embed(texts)))


APPLICATIONS = {each.__name__: each for each in (rapidocr, magika, openwakeword, piper, fastembed)}


class Application:
    def start(self, name: str, on_ulna: bool) -> float:
        """Gives the seconds until the first answer, imports included."""
        start = time.perf_counter()
        if on_ulna:
            import ulna.onnxruntime

            ulna.onnxruntime.install()
        self.work = APPLICATIONS[name]()
        self.work()
        return time.perf_counter() - start

    def repeat(self) -> tuple[float, Answer]:
        start = time.perf_counter()
        answer = self.work()
        return time.perf_counter() - start, answer


def difference(actual: Answer, expected: Answer) -> str:
    if actual[0] != expected[0] or np.shape(actual[1]) != np.shape(expected[1]):
        return "DIFFERS"
    return f"{np.abs(np.subtract(actual[1], expected[1])).max():.0e}"


def compare(name: str) -> str:
    with Worker(Application) as filling:  # downloads and the page cache
        filling.call("start", name, False)
    with Worker(Application) as peer, Worker(Application) as own:
        first = peer.call("start", name, False) / own.call("start", name, True)
        rounds = [(peer.call("repeat"), own.call("repeat")) for _ in range(ROUNDS)]
    theirs, ours = (statistics.median(each[side][0] for each in rounds) for side in (0, 1))
    (_, expected), (_, actual) = rounds[-1]
    cells = f"{theirs * 1e3:.0f} | {ours * 1e3:.0f} | {theirs / ours:.2f} | {first:.2f}"
    return f"| {name} | {cells} | {difference(actual, expected)} |"


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.applications", description=__doc__)
    parser.add_argument("names", nargs="*", default=list(APPLICATIONS), help="default: all")
    names = parser.parse_args().names
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    print("| Application | ONNX Runtime, ms | Ulna, ms | Ratio | First answer | Difference |")
    print("|---|--:|--:|--:|--:|--:|")
    for name in names:
        print(compare(name), flush=True)


if __name__ == "__main__":
    from . import applications  # so that a worker finds these classes by their module's name

    applications.main()
