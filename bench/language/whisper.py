"""Times Whisper on the first 30 seconds of a recording, from its features to its last token."""

import argparse
import contextlib
import statistics
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from examples.transcribe import CLIP, LONGEST_TEXT, Floats, Whisper, log_mel, read_sound

from ..worker import Worker


class OnnxRuntimeWhisper:
    """The example's loop. Its arrays pass to and from ONNX Runtime with no copy."""

    def __init__(self, folder: Path, threads: int, like: Whisper) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.add_session_config_entry("session.force_spinning_stop", "1")  # there are two pools
        self.encoder, self.decoder = (
            onnxruntime.InferenceSession(folder / name, options, ["CPUExecutionProvider"])
            for name in ("encoder.onnx", "decoder.onnx")
        )
        self.prompt, self.end = like.prompt, like.end
        self.heard, self.said = (
            [port.name.replace("present", "past") for port in session.get_outputs()[1:]]
            for session in (self.encoder, self.decoder)
        )

    def tokens(self, features: Floats) -> Iterator[int]:
        _, *heard = self.encoder.run(None, {"audio_features": features})
        inputs = dict(zip(self.heard, heard, strict=True))
        said, tokens = [heard[0][:, :, :0]] * len(self.said), self.prompt
        while said[0].shape[2] < LONGEST_TEXT:
            inputs.update(zip(self.said, said, strict=True), input_ids=np.array([tokens], np.int32))
            logits, *said = self.decoder.run(None, inputs)
            tokens = [int(logits[0, -1, : self.end + 1].argmax())]
            if tokens[0] == self.end:
                return
            yield tokens[0]


class Contestant:
    def start(self, engine: str, folder: Path, recording: str, threads: int) -> None:
        self.ulna = Whisper(folder, threads=threads)
        self.engine = (
            self.ulna if engine == "ulna" else OnnxRuntimeWhisper(folder, threads, self.ulna)
        )
        self.features = log_mel(read_sound(recording)[:CLIP], 80)

    def transcribe(self) -> tuple[float, float, str]:
        """The milliseconds to the first token and to the end, and the text."""
        start = time.perf_counter()
        stamps, tokens = zip(
            *((time.perf_counter(), t) for t in self.engine.tokens(self.features)), strict=True
        )
        whole = time.perf_counter() - start
        return (stamps[0] - start) * 1e3, whole * 1e3, self.ulna.tokenizer.decode(tokens)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="as onnxruntime-genai's builder writes it")
    parser.add_argument("recording")
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--rounds", type=int, default=11)
    args = parser.parse_args()
    for threads in args.threads:
        with contextlib.ExitStack() as stack:
            workers = {
                engine: stack.enter_context(Worker(Contestant)) for engine in ("ulna", "ort")
            }
            for engine, worker in workers.items():
                worker.call("start", engine, args.folder, args.recording, threads)
            rounds = [[w.call("transcribe") for w in workers.values()] for _ in range(args.rounds)]
        for engine, results in zip(workers, zip(*rounds, strict=True), strict=True):
            firsts, wholes, _ = zip(*results, strict=True)
            first, whole = statistics.median(firsts), statistics.median(wholes)
            print(f"{engine}, {threads} thread(s): {whole:.0f} ms, first token at {first:.0f}")
        ours, theirs = (result[2] for result in rounds[-1])
        print(f"The same text:{ours}" if ours == theirs else f"The texts differ:\n{ours}\n{theirs}")


if __name__ == "__main__":
    main()
