"""Ulna behind the `onnx.backend` interface. This module needs the onnx package."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import onnx
from onnx.backend import base

from ._model import Model, load


class Prepared(base.BackendRep):
    """A loaded model."""

    def __init__(self, model: Model) -> None:
        self.model = model

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes a list of arrays, a mapping from names to arrays, or one array."""
        if isinstance(inputs, Mapping) or not isinstance(inputs, list | tuple):
            inputs = [inputs]
        return tuple(self.model.run(*inputs))


class Backend(base.Backend):
    """Keyword arguments go to `ulna.load`."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device == "CPU"

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> Prepared:
        if not cls.supports_device(device):
            raise ValueError(f"the device must be 'CPU', not {device!r}")
        return Prepared(load(model.SerializeToString(), **kwargs))
