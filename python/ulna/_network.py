"""Building, editing and inspecting networks."""

from __future__ import annotations

import functools
import io
import os
import threading
import weakref
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import (
    TYPE_CHECKING,
    Any,
    Concatenate,
    NamedTuple,
    NoReturn,
    ParamSpec,
    Self,
    TypeVar,
    Unpack,
)

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from . import _core
from ._arguments import holds_data, order_operands, raw_constant, raw_parameter, usual_output_count
from ._errors import ArgumentError, UnsupportedError
from ._model import Model
from ._options import Options, Setup
from ._runtime import Runtime
from ._source import Snapshot, Source
from ._table import LayerType, builder_methods, layer_types
from ._tensors import Array, QuantizationLike, Shape, Spec, Value

if TYPE_CHECKING:
    from ._core import NetworkHandle

_P = ParamSpec("_P")
_T = TypeVar("_T")
_NONE = -1


@dataclass(frozen=True, init=False, eq=False)
class Tensor(Spec):
    """A tensor of a network, as it was described when this object was made."""

    id: int
    network: Network = field(repr=False)

    def __init__(self, network: Network, id: int) -> None:
        raw = _core.network_tensor(network._handle, id, False)
        if raw is None:
            raise ArgumentError(f"the network has no tensor {id}")
        self._load(raw)
        vars(self).update(id=id, network=network)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Tensor) and self.network is other.network and self.id == other.id

    def __hash__(self) -> int:
        return self.id

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Tensor does not pickle, since a saved network renumbers them")

    @property
    def data(self) -> Array | None:
        """A copy of a constant's stored values."""
        raw = _core.network_tensor(self.network._handle, self.id, True)
        return raw and Value(raw).data


class Layer(NamedTuple):
    """A layer of a network. In a model's network, `backend` is where it runs and `fallback` is why
    an earlier backend declined it."""

    position: int
    type: str
    name: str
    inputs: tuple[Tensor | None, ...]
    outputs: tuple[Tensor | None, ...]
    parameters: dict[str, Any]
    backend: str | None
    fallback: str | None


@dataclass(frozen=True)
class Support:
    """True if a backend can run a layer. Otherwise `reason` says why not."""

    reason: str | None = None

    def __bool__(self) -> bool:
        return self.reason is None


class Network:
    """Layers and the tensors between them.

    Each layer type is a method, such as `conv` or `mat_mul`, and so is each operation of Unary and
    Binary, such as `sigmoid` or `add`. They take the arguments of `layer`.

    A network with custom operators needs the `runtime` that has them, and its models use that too.
    """

    def __init__(self, runtime: Runtime | None = None) -> None:
        self._start(_core.network_create(runtime._handle if runtime else None, None, None), runtime)

    def _start(self, handle: NetworkHandle, runtime: Runtime | None, editable: bool = True) -> None:
        self._handle, self._runtime, self._editable = handle, runtime, editable
        self._snapshots = weakref.WeakSet[Snapshot]()  # not yet frozen; shared with the bodies
        # Building and saving read the network without the GIL, so edits wait for them.
        self._lock = threading.RLock()  # shared with the bodies

    @classmethod
    def _wrap(cls, handle: NetworkHandle, runtime: Runtime | None, editable: bool = True) -> Self:
        self = cls.__new__(cls)
        self._start(handle, runtime, editable)
        return self

    @classmethod
    def load(cls, source: Source, runtime: Runtime | None = None) -> Self:
        """Reads a model without optimising it. The network holds its own copy."""
        shared = runtime._handle if runtime else None
        if isinstance(source, str | os.PathLike):
            return cls._wrap(_core.network_create(shared, os.fsencode(source), None), runtime)
        source = source if isinstance(source, bytes) else bytes(memoryview(source))
        return cls._wrap(_core.network_create(shared, None, source), runtime)

    # ---- Models and files ----

    def build(self, **options: Unpack[Options]) -> Model:
        """Makes a model, which later edits leave as it is. The options are those of `load`."""
        setup = self._setup(options)
        with self._lock:
            model = Model(_core.model_create(self._whole(), setup.raw), setup)
            model._snapshot = next(iter(self._snapshots), None) or Snapshot(self)
            self._snapshots.add(model._snapshot)
        return model

    def save(
        self, path: str | os.PathLike[str], portable_only: bool = False, **options: Unpack[Options]
    ) -> None:
        """Writes a .ulna file in one step. Unless it is `portable_only`, it also holds the weights
        as packed for this CPU and these options, and a `load` that matches skips that work."""
        setup = self._setup(options)
        with self._lock:
            _core.network_save(self._whole(), setup.raw, portable_only, os.fsencode(path))

    def to_bytes(self) -> bytes:
        """The content of a portable .ulna file."""
        file = io.BytesIO()
        with self._lock:
            _core.network_write(self._whole(), file)
        return file.getvalue()

    def __reduce__(self) -> tuple[Any, ...]:
        return Network.load, (self.to_bytes(), self._runtime)

    def _setup(self, options: Options) -> Setup:
        return Setup(options | Options(runtime=options.get("runtime") or self._runtime))

    # ---- Building ----

    def input(
        self,
        shape: Shape | None,
        dtype: DTypeLike = "float32",
        quantization: QuantizationLike = None,
        name: str = "",
    ) -> Tensor:
        """Adds an input. Dimensions that are None may be resized."""
        name = name or f"input_{len(_core.network_edges(self._handle)[0])}"
        raw = Spec(dtype, shape, quantization, name)._raw()
        return Tensor(self, self._edit(_core.network_add_tensor, "input", raw))

    def constant(
        self,
        values: ArrayLike,
        dtype: DTypeLike | None = None,
        quantization: QuantizationLike = None,
        name: str = "",
        shape: Sequence[int] | None = None,
    ) -> Tensor:
        """Adds a copy of these stored values. Python's floats default to float32.

        With `shape`, the values may be bytes as the library stores them, such as packed int4.
        """
        raw = raw_constant(values, dtype, quantization, name, shape)
        return Tensor(self, self._edit(_core.network_add_tensor, "constant", raw))

    def variable(
        self,
        initial: ArrayLike,
        dtype: DTypeLike | None = None,
        quantization: QuantizationLike = None,
        name: str = "",
    ) -> int:
        """Declares state, and returns the `variable` for `read_variable` and `write_variable`."""
        raw = raw_constant(initial, dtype, quantization, name, None)
        return self._edit(_core.network_add_tensor, "variable", raw)

    def body(self) -> Network:
        """Makes an empty network to be a branch or loop body in this one."""
        body = Network._wrap(self._edit(_core.network_add_body), self._runtime)
        body._snapshots, body._lock = self._snapshots, self._lock
        return body

    def layer(
        self,
        type: str,
        /,
        *operands: Any,
        dtype: DTypeLike | None = None,
        quantization: QuantizationLike = None,
        outputs: int | Sequence[Spec | DTypeLike | None] | None = None,
        name: str = "",
        **keywords: Any,
    ) -> Any:
        """Adds a layer. Returns its output, or a list if it has, or may have, some other number.

        Operands go by position or name, and parameters by name. An operand that is not a Tensor
        becomes a constant, and None leaves it out. `dtype` and `quantization` declare the outputs,
        or `outputs` gives their number or describes each.
        """
        row = layer_types().get(type)
        if row is None:
            raise ArgumentError(f"there is no layer type {type!r}")
        values = order_operands(row, operands, keywords)
        if "name" in row.parameters:
            keywords["name"] = name
        if outputs is None:
            outputs = usual_output_count(row, values, keywords)
        if isinstance(outputs, int):
            outputs = [Spec(dtype, None, quantization)] * outputs
        if len(outputs) < sum(not operand.optional for operand in row.outputs):
            raise ArgumentError(f"{type} needs more than {len(outputs)} outputs")
        specs = [(each if isinstance(each, Spec) else Spec(each))._raw() for each in outputs]
        parameters = [(key, raw_parameter(row, key, value)) for key, value in keywords.items()]
        inputs = self._operand_ids(row, values)
        ids = self._edit(_core.network_add_layer, type, name, inputs, parameters, specs)
        made = [Tensor(self, id) for id in ids]
        return made[0] if len(made) == 1 and not row.outputs[-1].repeated else made

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name not in builder_methods():
            raise AttributeError(f"Network has no attribute or layer {name!r}")
        type, parameters = builder_methods()[name]
        return functools.partial(self.layer, type, **parameters)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *builder_methods()]

    # ---- Inputs, outputs and inspection ----

    @property
    def inputs(self) -> list[Tensor]:
        """Assign to this to cut the network at inner tensors."""
        return [Tensor(self, id) for id in _core.network_edges(self._handle)[0]]

    @inputs.setter
    def inputs(self, tensors: Iterable[Tensor | int | str]) -> None:
        self._edit(_core.network_set_edges, False, [self.tensor(key).id for key in tensors])

    @property
    def outputs(self) -> list[Tensor]:
        """Assign any tensors to this. What none of them needs is left out of a model."""
        return [Tensor(self, id) for id in _core.network_edges(self._handle)[1]]

    @outputs.setter
    def outputs(self, tensors: Iterable[Tensor | int | str]) -> None:
        self._edit(_core.network_set_edges, True, [self.tensor(key).id for key in tensors])

    def tensor(self, key: Tensor | int | str) -> Tensor:
        """The tensor with this name or index. A TFLite file's tensors keep their indices."""
        if isinstance(key, Tensor):
            if key.network is not self:
                raise ArgumentError(f"tensor {key.name!r} belongs to another network")
            return key
        id = _core.network_find(self._handle, key) if isinstance(key, str) else int(key)
        if id == _NONE:
            raise ArgumentError(f"the network has no tensor {key!r}")
        return Tensor(self, id)

    @property
    def layers(self) -> list[Layer]:
        """The layers, in the order that they run."""

        def tensors(ids: list[int]) -> tuple[Tensor | None, ...]:
            return tuple(None if id == _NONE else Tensor(self, id) for id in ids)

        layers = []
        for position, raw in enumerate(_core.network_layers(self._handle)):
            type, name, inputs, outputs, values, backend, fallback = raw
            parameters = dict(values)
            for key, parameter in layer_types()[type].parameters.items():
                if parameter.default is None:
                    parameters[key] = Network._wrap(parameters[key], self._runtime, editable=False)
            operands = tensors(inputs), tensors(outputs)
            layers.append(Layer(position, type, name, *operands, parameters, backend, fallback))
        return layers

    def to_dot(self) -> str:
        """The layers as a Graphviz graph. In a model's network they are coloured by backend."""
        return _core.network_draw(self._handle)

    def supports(self, backend: str, layer: Layer | int) -> Support:
        """Asks a backend whether it can run a layer, or the layer at that position."""
        position = layer.position if isinstance(layer, Layer) else layer
        runtime = self._runtime or Runtime(threads=1)
        try:
            with self._lock:
                _core.network_check_support(self._handle, runtime._handle, backend, position)
        except UnsupportedError as error:
            return Support(str(error))
        return Support()

    def _whole(self) -> NetworkHandle:
        """The handle, for a call that needs every constant's data."""
        if not self._editable:
            raise ArgumentError("this network is only for inspection")
        return self._handle

    def _edit(
        self,
        change: Callable[Concatenate[NetworkHandle, _P], _T],
        *args: _P.args,
        **kwargs: _P.kwargs,
    ) -> _T:
        with self._lock:
            while self._snapshots:
                self._snapshots.pop().freeze()
            return change(self._whole(), *args, **kwargs)

    def _operand_ids(self, row: LayerType, values: list[Any]) -> list[int]:
        """Makes constants as needed. Python's numbers follow the first tensor that holds data."""
        roles = [row.inputs[min(i, len(row.inputs) - 1)] for i in range(len(values))]
        tensors = [
            self.constant(value) if isinstance(value, np.ndarray | np.generic) else value
            for value in values
        ]
        pairs = list(zip(roles, tensors, strict=True))
        like = next((t for role, t in pairs if isinstance(t, Tensor) and holds_data(role)), None)
        return [self._operand_id(t, like if holds_data(role) else None) for role, t in pairs]

    def _operand_id(self, value: Any, like: Tensor | None) -> int:
        if value is None:
            return _NONE
        if isinstance(value, Tensor):
            return self.tensor(value).id
        if like and like.type and like.quantization and like.quantization.scales.size == 1:
            stored = like.quantization.quantize(value, like.type)
            return self.constant(stored, like.type, like.quantization).id
        truncates = like and like.dtype.kind in "biu" and np.asarray(value).dtype.kind == "f"
        return self.constant(value, like.type if like and not truncates else None).id
