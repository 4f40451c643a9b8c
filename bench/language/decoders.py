"""One way to feed tokens to a decoder from onnxruntime-genai's builder, for each engine."""

import json
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Logits = NDArray[np.float32]


class Decoder:
    length = 0

    def __init__(self, folder: Path, capacity: int) -> None:
        self.path = folder / "model.onnx"
        config = json.loads((folder / "genai_config.json").read_text())["model"]["decoder"]
        self.cache_shape = (1, config["num_key_value_heads"], capacity, config["head_size"])
        self.mask = np.ones((1, capacity), np.int64)

    def feed(self, tokens: Sequence[int]) -> Logits:
        """The logits after each token."""
        ids = np.array([tokens], np.int64)
        logits = self.run(ids, self.mask[:, : self.length + len(tokens)])
        self.length += len(tokens)
        rows: Logits = logits[0]
        return rows

    def rewind(self, length: int) -> None:
        self.length = length

    def run(self, ids: NDArray[np.int64], mask: NDArray[np.int64]) -> Logits:
        raise NotImplementedError


class Kept(Decoder):
    """The context keeps the cache."""

    def __init__(self, folder: Path, threads: int, capacity: int, float16: bool = False) -> None:
        import ulna

        super().__init__(folder, capacity)
        self.model = ulna.load(self.path, threads=threads)
        self.model.keep("present.*", "past_key_values.*", capacity=capacity, float16=float16)

    def rewind(self, length: int) -> None:
        super().rewind(length)
        self.model.rewind(length)

    def run(self, ids: NDArray[np.int64], mask: NDArray[np.int64]) -> Logits:
        return self.model.run(ids, mask)[0]


class Bound(Decoder):
    """The caller holds the cache, and binds each output over its input."""

    def __init__(self, folder: Path, threads: int, capacity: int) -> None:
        import ulna

        super().__init__(folder, capacity)
        self.model = ulna.load(self.path, threads=threads)
        caches = {
            port.name.replace("past_key_values", "present"): np.zeros(self.cache_shape, np.float32)
            for port in self.model.inputs[2:]
        }
        self.caches = list(caches.values())
        self.out = [caches.get(port.name) for port in self.model.outputs]

    def run(self, ids: NDArray[np.int64], mask: NDArray[np.int64]) -> Logits:
        return self.model.run(ids, mask, *self.caches, out=self.out)[0]


class OnnxRuntime(Decoder):
    """As onnxruntime-genai runs it, with each output bound over its input."""

    def __init__(self, folder: Path, threads: int, capacity: int) -> None:
        import onnxruntime

        super().__init__(folder, capacity)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 4
        self.session = onnxruntime.InferenceSession(self.path, options, ["CPUExecutionProvider"])
        self.binding = self.session.io_binding()
        self.binding.bind_output("logits")
        self.caches = []
        for port in self.session.get_inputs()[2:]:
            cache = onnxruntime.OrtValue.ortvalue_from_numpy(np.zeros(self.cache_shape, np.float32))
            self.binding.bind_ortvalue_input(port.name, cache)
            self.binding.bind_ortvalue_output(
                port.name.replace("past_key_values", "present"), cache
            )
            self.caches.append(cache)
        self.logits: dict[int, Any] = {}  # for each number of tokens, so that none is copied

    def run(self, ids: NDArray[np.int64], mask: NDArray[np.int64]) -> Logits:
        count = ids.shape[1]
        if count not in self.logits:
            _, rows, width = self.session.get_outputs()[0].shape
            self.logits[count] = np.empty((1, 1 if rows == 1 else count, width), np.float32)
        logits: Logits = self.logits[count]
        self.binding.bind_cpu_input("input_ids", ids)
        self.binding.bind_cpu_input("attention_mask", mask)
        self.binding.bind_output("logits", "cpu", 0, np.float32, logits.shape, logits.ctypes.data)
        self.session.run_with_iobinding(self.binding)
        return logits


DECODERS: dict[str, Callable[[Path, int, int], Decoder]] = {
    "ulna-kept": Kept,
    "ulna-kept-f16": partial(Kept, float16=True),
    "ulna-bound": Bound,
    "ort": OnnxRuntime,
}
