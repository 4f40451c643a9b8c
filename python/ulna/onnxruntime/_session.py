"""InferenceSession, and what it tells about its model."""

from __future__ import annotations

import contextlib
import itertools
import os
import threading
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .. import _core
from .._errors import Error
from .._model import Context, Model, load
from .._network import Network
from .._ports import Port, Target
from .._runtime import Runtime
from .._source import Source
from .._tensors import Array
from ._errors import Fail, InvalidArgument, NoSuchFile, of_loading, of_running
from ._options import RunOptions, SessionOptions
from ._values import IOBinding, OrtValue, type_text

PROVIDER = "CPUExecutionProvider"
_NO_VERSION = 2**63 - 1  # what ONNX Runtime reports for a model that has none
_NEW_ARRAYS = itertools.repeat(None)
_UNWATCHED = contextlib.nullcontext()

Providers = Sequence[str | tuple[str, Mapping[str, Any]]]


@dataclass(frozen=True)
class NodeArg:
    """An input or output. A dimension is its size, or its name, or None."""

    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    custom_metadata_map: dict[str, str]
    version: int
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str


def _describe(port: Port) -> NodeArg:
    sizes = zip(port.shape or (), port.dimension_names, strict=True)
    shape = [name if size is None else size for size, name in sizes]
    return NodeArg(port.name, type_text(str(port.type)), shape)


class _Variant:
    """A model, and those of its contexts that no run is using."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.idle: list[Context] = [model]


class InferenceSession:
    """A loaded model. Several threads may run it at once."""

    def __init__(
        self,
        path_or_bytes: Source,
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **kwargs: Any,
    ) -> None:
        self._options = sess_options or SessionOptions()
        self.set_providers(providers)
        if isinstance(path_or_bytes, str | os.PathLike):
            self._model_path: str | None = os.fspath(path_or_bytes)
            if not os.path.exists(path_or_bytes):
                raise NoSuchFile(f"{self._model_path} does not exist")
        elif isinstance(path_or_bytes, bytes):
            self._model_path = None
        else:
            raise TypeError(f"a model is a path or bytes, not {type(path_or_bytes).__name__}")
        self._runtime = Runtime(threads=self._options.intra_op_num_threads or None)
        self._source = os.path.abspath(self._model_path) if self._model_path else path_or_bytes
        self._model = self._load(())
        self._overridable = self._model.origin.get("overridable_inputs", "").splitlines()
        # Initialisers are folded into a model, so each set that runs override has one of its own.
        self._variants = {frozenset[str](): _Variant(self._model)}
        self._usual = self._variants[frozenset()]
        self._output_count = len(self._model.outputs)
        self._inputs = [port.name for port in self._model.inputs]
        self._outputs = {port.name: i for i, port in enumerate(self._model.outputs)}

    def _load(self, overridden: Sequence[str]) -> Model:
        try:
            if overridden:
                _core.model_check_files(self._model._handle)
            return load(self._source, overridden=overridden, runtime=self._runtime)
        except Error as error:
            raise of_loading(error) from error

    def get_inputs(self) -> list[NodeArg]:
        return list(map(_describe, self._model.inputs))

    def get_outputs(self) -> list[NodeArg]:
        return list(map(_describe, self._model.outputs))

    def get_overridable_initializers(self) -> list[NodeArg]:
        if not self._overridable:
            return []
        tensors = map(Network.load(self._source).tensor, self._overridable)
        return [NodeArg(t.name, type_text(str(t.type)), list(t.shape or ())) for t in tensors]

    def get_modelmeta(self) -> ModelMetadata:
        origin = self._model.origin
        keys = "producer_name", "graph_name", "domain", "description", "graph_description"
        texts = {key: origin.get(key, "") for key in keys}
        return ModelMetadata(self._model.metadata, int(origin.get("version", _NO_VERSION)), **texts)

    def get_session_options(self) -> SessionOptions:
        return self._options

    def get_providers(self) -> list[str]:
        return [PROVIDER]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {PROVIDER: {}}

    def set_providers(
        self,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        for provider in providers or ():
            name = provider if isinstance(provider, str) else provider[0]
            if name != PROVIDER:
                warnings.warn(f"{name} is not available, so {PROVIDER} is used", stacklevel=2)

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Array]:
        return self._run(output_names, input_feed, run_options)

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return list(map(OrtValue, self.run(output_names, input_dict_ort_values, run_options)))

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Array], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Another thread calls back with the outputs, `user_data`, and an error's text or ""."""
        feed = dict(input_feed)
        self._require_inputs(feed)

        def work() -> None:
            try:
                outputs, problem = self.run(output_names, feed, run_options), ""
            except Exception as error:  # the caller waits for the callback, whatever went wrong
                outputs, problem = [], str(error) or repr(error)
            callback(outputs, user_data, problem)

        threading.Thread(target=work).start()

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        targets = iobinding._shared_targets()
        try:
            iobinding._results = self._run(
                list(targets), iobinding._inputs, run_options, targets.values()
            )
        except (Fail, InvalidArgument, ValueError) as error:
            raise RuntimeError(str(error)) from error

    def _require_inputs(self, feed: Mapping[str, Any]) -> None:
        if missing := [name for name in self._inputs if name not in feed]:
            raise ValueError(f"the inputs {missing} are missing from {list(feed)}")

    def _variant_for(self, feed: Mapping[str, Any]) -> _Variant:
        overridden = frozenset(feed).intersection(self._overridable)
        if overridden not in self._variants:
            self._variants[overridden] = _Variant(self._load(sorted(overridden)))
        return self._variants[overridden]

    def _run(
        self,
        names: Sequence[str] | None,
        feed: Mapping[str, Any],
        options: RunOptions | None,
        targets: Iterable[Array | None] = _NEW_ARRAYS,
    ) -> list[Array]:
        try:
            positions = [self._outputs[name] for name in names] if names else ()
        except KeyError as error:
            raise InvalidArgument(f"the model has no output {error}") from None
        out: list[Target] = [False] * self._output_count
        for position, target in zip(positions, targets, strict=False):
            out[position] = target
        variant = self._variant_for(feed) if self._overridable else self._usual
        try:
            context = variant.idle.pop()
        except IndexError:
            context = variant.model.context()
        try:
            with options._watch(context) if options else _UNWATCHED:
                outputs = context.run(feed, out=out) if names else context.run(feed)
        except Error as error:
            self._require_inputs(feed)
            raise of_running(error) from error
        finally:
            variant.idle.append(context)
        return [outputs[position] for position in positions] if names else outputs
