"""Loading a model and running it."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, Self, TypeAlias, Unpack

import numpy as np
from numpy.typing import DTypeLike

from . import _core
from ._errors import ArgumentError
from ._options import Options, Setup
from ._ports import Port, Signature, Target
from ._source import Kept, Snapshot, Source, has_its_files
from ._tensors import Array

if TYPE_CHECKING:
    from ._core import ModelHandle, NetworkHandle
    from ._network import Network

# A signature's index, its inputs, and nothing or else a target for each output.
Arranged: TypeAlias = tuple[int, tuple[Array, ...], tuple[Target, ...]]


class Step(NamedTuple):
    """One step of a profiled plan. `seconds` covers all runs; `multiply_adds` and `bytes`, one."""

    layer: str
    layer_type: str
    backend: str
    kernel: str
    runs: int
    seconds: float
    multiply_adds: int
    bytes: int


class _BackendMemory:
    """Bytes that a model's backend has allocated, for NumPy to take as an array's base."""

    def __init__(self, model: ModelHandle, size: int) -> None:
        self._buffer, address = _core.buffer_create(model, size)
        self.__array_interface__ = {
            "version": 3,
            "typestr": "|u1",
            "shape": (size,),
            "data": (address, False),
        }


class Context(_core.Context):
    """One caller's buffers and state for a model. Calls from several threads take turns."""

    _handle: ModelHandle
    _setup: Setup
    _declared: tuple[Signature, ...]
    signatures: tuple[Signature, ...]

    def __new__(
        cls, handle: ModelHandle, setup: Setup, signatures: tuple[Signature, ...] = ()
    ) -> Self:
        self = super().__new__(cls, handle)
        self._handle, self._setup = handle, setup
        self._declared = signatures or tuple(
            Signature(name, tuple(map(Port, inputs)), tuple(map(Port, outputs)))
            for name, inputs, outputs in _core.model_signatures(handle)
        )
        self._hide_ports(itertools.repeat(False))
        return self

    def _hide_ports(self, hidden: Iterator[bool]) -> None:
        """Takes a flag for each input and then each output of each signature."""
        signatures, ports = [], []
        for s in self._declared:
            inputs, outputs = (
                {i: port for i, port in enumerate(side) if not next(hidden)}
                for side in (s.inputs, s.outputs)
            )
            shown = Signature(s.name, tuple(inputs.values()), tuple(outputs.values()))
            dtypes = tuple(port.dtype for port in shown.inputs + shown.outputs)
            signatures.append(shown)
            ports.append((len(inputs), dtypes, (*inputs, *outputs)))
        names = {
            key: (index, signature._positions)
            for index, signature in reversed(list(enumerate(signatures)))
            for key in (index, signature.name)
        }
        self.signatures = tuple(signatures)
        self._set_ports(tuple(ports), names)

    def keep(
        self,
        outputs: str,
        inputs: str,
        *,
        capacity: int | None = None,
        float16: bool = False,
        shape: Sequence[int] | None = None,
    ) -> None:
        """Keeps outputs in the context, and feeds them to inputs in the next run.

        Both names may hold one `*`, which stands for the same text, as in "present.*" and
        "past_key_values.*". Those ports then leave `inputs`, `outputs` and `run`. A state starts as
        zeros, or empty if it grows, and may grow to `capacity` positions. `shape` is the first
        shape of a single input that does not declare it. `float16` stores attention's caches in
        half the memory.
        """
        if capacity is not None and capacity < 1:
            raise ArgumentError(f"the capacity is {capacity}, and must be at least 1")
        if shape is not None and "*" in inputs:
            raise ArgumentError("a shape is for one input, whose name has no '*'")
        first = None if shape is None else tuple(shape)
        self._hide_ports(iter(self._keep(outputs, inputs, capacity or 0, float16, first)))

    @property
    def inputs(self) -> tuple[Port, ...]:
        """The inputs of the first signature."""
        return self.signatures[0].inputs

    @property
    def outputs(self) -> tuple[Port, ...]:
        """The outputs of the first signature."""
        return self.signatures[0].outputs

    def empty(self, shape: Sequence[int], dtype: DTypeLike = "float32") -> Array:
        """An uninitialised array that the model's GPU reaches without a further copy.

        Use it as an input, or in `out`. It is pinned for a separate GPU, shared with an integrated
        one, and ordinary memory for a model that runs on the CPU.
        """
        element = np.dtype(dtype)
        if element.hasobject or min(shape, default=0) < 0:
            raise ArgumentError(f"there is no tensor of {element} with the shape {tuple(shape)}")
        memory = _BackendMemory(self._handle, math.prod(shape) * element.itemsize)
        return np.ndarray(shape, element, np.asarray(memory))

    @contextlib.contextmanager
    def profile(self) -> Iterator[list[Step]]:
        """Times the runs inside a `with` block. The list is filled when the block ends."""
        steps: list[Step] = []
        self._set_profiling(True)
        try:
            yield steps
        finally:
            steps.extend(Step(*step) for step in self._steps())
            self._set_profiling(False)

    def _signature_index(self, key: int | str) -> int:
        for index, signature in enumerate(self.signatures):
            if key in (index, signature.name):
                return index
        names = ", ".join(repr(signature.name) for signature in self.signatures)
        raise ArgumentError(f"there is no signature {key!r}; the model has {names}")

    def _arrange(self, args: tuple[Any, ...], kwargs: dict[str, Any] | None) -> Arranged:
        """Turns any call of `run` into arrays that are ready to bind."""
        by_name = dict(kwargs or ())
        index = self._signature_index(by_name.pop("signature", 0))
        signature = self.signatures[index]
        out = None if "out" in signature._positions else by_name.pop("out", None)
        if out is not None and (
            not isinstance(out, list | tuple) or len(out) != len(signature.outputs)
        ):
            raise ArgumentError(f"`out` must be a list of {len(signature.outputs)}")
        wanted = None if "outputs" in signature._positions else by_name.pop("outputs", None)
        if wanted is not None:
            out = signature._skipping(wanted, out)
        if len(args) == 1 and isinstance(args[0], Mapping):
            by_name.update(args[0])
            args = ()
        inputs = tuple(map(Port._convert, signature.inputs, signature._order(args, by_name)))
        return index, inputs, tuple(map(Port._target, signature.outputs, out or ()))

    def _refuse_target(self, index: int, array: Array, shape: tuple[int, ...]) -> NoReturn:
        raise ArgumentError(f"output {index} has shape {shape}, and its array has {array.shape}")

    def _refuse_lost_state(self) -> None:
        networks = [_core.model_network(self._handle, i) for i in range(len(self.signatures))]
        if any(map(_has_state, networks)) or self.signatures != self._declared:
            raise ArgumentError(
                "the process forked while another thread was running this context, so its state"
                " is lost; call reset() to start again"
            )


def _has_state(network: NetworkHandle) -> bool:
    return any(
        kind == "WriteVariable"
        or any(_has_state(value) for _, value in parameters if isinstance(value, type(network)))
        for kind, _, _, _, parameters, _, _ in _core.network_layers(network)
    )


class Model(Context):
    """A loaded model, with a context of its own. Make one with `load` or `Network.build`.

    It pickles as its network and options. State does not go along.
    """

    # The library drops the weights once it has packed them, so one of these is kept for pickling.
    _kept: Kept | None = None
    _snapshot: Snapshot | None = None
    _overridden: Sequence[str] = ()

    def __reduce__(self) -> tuple[Any, ...]:
        content = self._snapshot.content() if self._snapshot else self._source_content()
        return functools.partial(load, overridden=self._overridden, **self._setup.options), (
            content,
        )

    def _source_content(self) -> bytes:
        """A file is checked after it is read again, so that no change to it can slip between."""
        from ._network import Network  # which imports this module

        assert self._kept is not None
        if not self._kept.path or self._overridden:
            return bytes(self._kept.content())
        if has_its_files(self._handle):  # an ONNX model may have others beside it
            content = Network.load(self._kept.path, self._setup.runtime).to_bytes()
            if has_its_files(self._handle):
                return content
        content = bytes(self._kept.content())
        self._kept.check()
        try:
            return Network.load(content, self._setup.runtime).to_bytes()
        except ArgumentError:  # it has external data, which is not kept
            _core.model_check_files(self._handle)
            raise

    @property
    def is_precompiled(self) -> bool:
        """True if it came from a .ulna file whose packed weights fit this CPU and these options."""
        return _core.model_is_precompiled(self._handle)

    @property
    def metadata(self) -> dict[str, str]:
        """What the model's author stored in it, such as class names: ONNX's `metadata_props`."""
        entries = _core.model_metadata(self._handle)
        return {key: value for key, value, is_standard in entries if not is_standard}

    @property
    def origin(self) -> dict[str, str]:
        """The format's own fields that the file fills in, such as `producer_name`."""
        entries = _core.model_metadata(self._handle)
        return {key: value for key, value, is_standard in entries if is_standard}

    def context(self) -> Context:
        """A new context with fresh state. It shares the weights, and runs alongside the others."""
        return Context(self._handle, self._setup, self._declared)

    def network(self, signature: int | str = 0) -> Network:
        """The network after optimising, to inspect."""
        from ._network import Network  # which imports this module

        handle = _core.model_network(self._handle, self._signature_index(signature))
        return Network._wrap(handle, self._setup.runtime, editable=False)


def load(source: Source, *, overridden: Sequence[str] = (), **options: Unpack[Options]) -> Model:
    """Loads a TFLite, ONNX or .ulna model from a path or from bytes.

    `backends` are in order of preference, by default CpuAcc and then CpuRef. Without `optimize` the
    layers run as the file gives them. `float16` lets a backend compute float32 layers in float16.
    `memory_limit` bounds the bytes of the model and its contexts. `observe` is called with each
    output of each layer. `map_file` uses a .ulna file in place and unchecked, so nobody may write
    to it while the model lives. The model uses `runtime`, or a private one made with the other
    options. An ONNX input that has an initialiser is a constant, unless `overridden` names it.
    """
    setup, names = Setup(options), [overridden] if isinstance(overridden, str) else list(overridden)
    if isinstance(source, str | os.PathLike):
        model = Model(_core.model_load(os.fsencode(source), b"", setup.raw, names), setup)
    else:
        model = Model(_core.model_load(None, source, setup.raw, names), setup)
    model._overridden = names
    model._kept = Kept(source)
    model._kept.confirm(model._handle)
    return model
