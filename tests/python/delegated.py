"""LiteRT's interpreter with Ulna's delegate."""

import os
from pathlib import Path

import pytest
from ai_edge_litert.interpreter import load_delegate

from bench.engines import DELEGATE
from tflite_writer import BUILTIN, Graph, LiteRT, write

LIBRARY = Path(os.environ.get("ULNA_DELEGATE", DELEGATE))
STRICT = {"disable-tflite-runtime-fallback": True}


def load(options=None):
    return load_delegate(str(LIBRARY), options)


def load_or_skip(options):
    """Skips the test if the options ask for GpuAcc, and this machine has none."""
    try:
        return load(options)
    except ValueError as error:
        if "GpuAcc is not available" not in str(error):
            raise
        pytest.skip(str(error))


class Delegated(LiteRT):
    """`model` is a graph or a file's bytes."""

    def __init__(self, model, options=None, kernels=BUILTIN, delegate=None, **more):
        content = write(model) if isinstance(model, Graph) else model
        super().__init__(
            content, kernels, experimental_delegates=[delegate or load(options)], **more
        )

    @property
    def partitions(self):
        """How many nodes of the first subgraph are a delegate's."""
        nodes = range(self._interpreter.NumNodes())
        return sum(self._interpreter.NodeName(i) == "DELEGATE" for i in nodes)
