"""Transcribes speech with Whisper: python transcribe.py FOLDER RECORDING [LANGUAGE]

It needs `tokenizers` 1.0 or later, `soundfile` and `soxr`.
docs/language-models.md says how to make FOLDER.
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import soundfile
import soxr
from numpy.typing import NDArray
from tokenizers import Tokenizer

import ulna

Floats = NDArray[np.float32]

RATE, WINDOW, HOP = 16000, 400, 160  # in samples
CLIP = 30 * RATE  # what the model hears at once
LONGEST_TEXT = 448


def read_sound(path: str) -> Floats:
    samples, rate = soundfile.read(path, dtype="float32", always_2d=True)
    sound: Floats = soxr.resample(samples.mean(1), rate, RATE)
    return sound


def log_mel(clip: Floats, bands: int) -> Floats:
    """Whisper's features. Slaney's mel scale is linear up to 1 kHz, and logarithmic above."""
    step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(RATE / 2000) / step, bands + 2)
    edges = np.where(mels < 15, mels * 200 / 3, 1000 * np.exp((mels - 15) * step))[:, None]
    low, middle, high, hertz = edges[:-2], edges[1:-1], edges[2:], np.fft.rfftfreq(WINDOW, 1 / RATE)
    filters = np.minimum((hertz - low) / (middle - low), (high - hertz) / (high - middle))
    padded = np.pad(np.pad(clip, (0, CLIP - len(clip))), WINDOW // 2, "reflect")
    frames = np.lib.stride_tricks.sliding_window_view(padded, WINDOW)[:-1:HOP]
    power = np.abs(np.fft.rfft(frames * np.hanning(WINDOW + 1)[:-1])) ** 2
    levels = np.log10(np.maximum(filters.clip(0) * 2 / (high - low) @ power.T, 1e-10))
    features: Floats = ((np.maximum(levels, levels.max() - 8) + 4) / 4).astype(np.float32)
    return features[None]


class Whisper:
    def __init__(self, folder: Path, language: str = "en", threads: int = 0) -> None:
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json")).compile()
        names = "endoftext", "startoftranscript", language, "transcribe", "notimestamps"
        self.end, *self.prompt = (self.tokenizer.token_to_id(f"<|{name}|>") for name in names)
        if None in self.prompt:
            sys.exit(f"the model knows no language '{language}'")
        runtime = ulna.Runtime(threads=threads)
        self.encoder = ulna.load(folder / "encoder.onnx", runtime=runtime)
        self.decoder = ulna.load(folder / "decoder.onnx", runtime=runtime)
        self.decoder.keep("present_*", "past_*")

    def tokens(self, features: Floats) -> Iterator[int]:
        heard = zip(self.encoder.outputs[1:], self.encoder.run(features)[1:], strict=True)
        inputs = {port.name.replace("present", "past"): array for port, array in heard}
        self.decoder.reset()
        tokens = self.prompt
        while self.decoder.length < LONGEST_TEXT:
            [logits] = self.decoder.run({"input_ids": np.array([tokens], np.int32), **inputs})
            tokens = [int(logits[0, -1, : self.end + 1].argmax())]  # the others are not text
            if tokens[0] == self.end:
                return
            yield tokens[0]

    def transcribe(self, sound: Floats) -> Iterator[str]:
        _, bands, _ = self.encoder.inputs[0].shape or ()
        for start in range(0, len(sound), CLIP):
            stream = self.tokenizer.decode_stream(skip_special_tokens=True)
            for token in self.tokens(log_mel(sound[start : start + CLIP], bands or 80)):
                yield stream.step(token) or ""


if __name__ == "__main__":
    if len(sys.argv) not in (3, 4):
        sys.exit(__doc__)
    folder, recording, language = [*sys.argv[1:], "en"][:3]
    for words in Whisper(Path(folder), language).transcribe(read_sound(recording)):
        print(words, end="", flush=True)
    print()
