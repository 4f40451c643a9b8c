"""LiteRT's CompiledModel, on Ulna. This module stands in for `ai_edge_litert.compiled_model`."""

from __future__ import annotations

import enum
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike

from . import _tflite
from ._errors import Error
from ._model import Model, load
from ._source import Source
from ._tensors import Array

__all__ = [
    "CompiledModel",
    "CpuKernelMode",
    "CpuOptions",
    "Environment",
    "GpuOptions",
    "HardwareAccelerator",
    "Options",
    "TensorBuffer",
]

_PLACEHOLDER = "<placeholder signature>"  # LiteRT's key for a model that has no signatures
_HOST_MEMORY = 1  # among LiteRT's types of buffer


class HardwareAccelerator(enum.IntFlag):
    CPU = 1
    GPU = 2
    NPU = 4


class CpuKernelMode(enum.IntEnum):
    """REFERENCE chooses the CpuRef backend."""

    DELEGATE = 0
    XNNPACK = 0
    REFERENCE = 1
    BUILTIN = 2


@dataclass
class CpuOptions:
    """The options that tune XNNPACK have no effect."""

    num_threads: int = 0
    kernel_mode: CpuKernelMode | None = None
    enable_ynnpack: bool = False
    xnnpack_flags: int | None = None
    xnnpack_weight_cache_path: str = ""


@dataclass
class GpuOptions:
    """The GPU computes in float16 unless `enforce_f32` is set. The rest have no effect."""

    enforce_f32: bool = False
    constant_tensor_sharing: bool = False
    infinite_float_capping: bool = False
    benchmark_mode: bool = False
    allow_src_quantized_fc_conv_ops: bool = False
    hint_waiting_for_completion: bool = False


@dataclass
class Options:
    hardware_accelerators: HardwareAccelerator = HardwareAccelerator.CPU
    cpu_options: CpuOptions = field(default_factory=CpuOptions)
    gpu_options: GpuOptions = field(default_factory=GpuOptions)

    @classmethod
    def create(cls) -> Self:
        return cls()


class Environment:
    """LiteRT's says where its plug-ins are. Ulna needs none."""

    @classmethod
    def create(cls, options: object = None, **paths: str) -> Self:
        return cls()

    def close(self) -> None:
        """It holds nothing."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class TensorBuffer:
    """Memory that runs read or write in place."""

    def __init__(self, array: Array) -> None:
        self._held: Array | None = array

    @classmethod
    def create_from_host_memory(cls, data_array: Array) -> Self:
        if not isinstance(data_array, np.ndarray) or not data_array.flags.c_contiguous:
            raise ValueError("a buffer's memory must be a C-contiguous NumPy array")
        return cls(data_array.reshape(-1))

    def write(self, data_array: Array) -> None:
        """Copies the array's bytes to the buffer's start."""
        if not isinstance(data_array, np.ndarray):
            raise ValueError(f"a buffer takes a NumPy array, not {type(data_array).__name__}")
        self._view(data_array.shape, data_array.dtype)[...] = data_array

    def read(self, num_elements: int, output_dtype: DTypeLike) -> Array:
        return self._view((num_elements,), np.dtype(output_dtype)).copy()

    def get_tensor_details(self) -> dict[str, Any]:
        return {"dtype": self._array.dtype.name, "shape": list(self._array.shape)}

    def destroy(self) -> None:
        self._held = None

    @property
    def _array(self) -> Array:
        if self._held is None:
            raise RuntimeError("the buffer has been destroyed")
        return self._held

    def _view(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        size = math.prod(shape) * dtype.itemsize
        if size > self._array.nbytes:
            raise RuntimeError(
                f"{dtype} {list(shape)} takes {size} bytes, and the buffer has {self._array.nbytes}"
            )
        return np.ndarray(shape, dtype, self._array)

    def _as(self, port: _Port) -> Array:
        array = self._array
        if array.dtype != port.dtype:
            raise RuntimeError(f"'{port.name}' is {port.dtype}, and its buffer is {array.dtype}")
        return array if array.shape == port.shape else self._view(port.shape, port.dtype)


@dataclass
class _Port:
    name: str
    index: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    allowed: list[int]  # the shape, with -1 where a strict resize may change it
    is_sized_by_data: bool = False

    def describe(self) -> dict[str, Any]:
        shape = list(self.shape)
        return {"name": self.name, "index": self.index, "dtype": self.dtype.name, "shape": shape}

    def buffer(self) -> TensorBuffer:
        return TensorBuffer(np.zeros(self.shape, self.dtype))

    def requirements(self) -> dict[str, Any]:
        size = math.prod(self.shape) * self.dtype.itemsize
        return {"buffer_size": size, "supported_types": [_HOST_MEMORY]}


class _Signature(NamedTuple):
    key: str
    own_index: int  # among the model's signatures
    inputs: dict[str, _Port]
    outputs: dict[str, _Port]


def _read_signature(model: Model, key: str, subgraph: int) -> _Signature:
    assert model._kept is not None
    file = _tflite.Subgraph(model._kept, subgraph)
    own_index = 0 if key == _PLACEHOLDER else model._signature_index(key)
    own = model.signatures[own_index]
    sides: list[dict[str, _Port]] = [{}, {}]
    for side, ports, indices in zip(
        sides, (own.inputs, own.outputs), (file.inputs, file.outputs), strict=True
    ):
        for port, index in zip(ports, indices, strict=True):
            shape = file.ports[index]["shape"].tolist()
            allowed = file.ports[index]["shape_signature"].tolist() or shape
            side[port.alias or port.name] = _Port(
                port.name, index, port.dtype, tuple(shape), allowed
            )
    return _Signature(key, own_index, *sides)


def _look_up(table: Mapping[str, Any], name: str, kind: str) -> Any:
    if name not in table:
        raise RuntimeError(f"there is no {kind} {name!r} among {list(table)}")
    return table[name]


def _load(source: Source, options: Options) -> Model:
    wanted, cpu = options.hardware_accelerators, options.cpu_options
    on_gpu = bool(wanted & HardwareAccelerator.GPU)
    backends = ["GpuAcc"] if on_gpu else []
    if wanted & HardwareAccelerator.CPU:
        backends += (
            ["CpuRef"] if cpu.kernel_mode == CpuKernelMode.REFERENCE else ["CpuAcc", "CpuRef"]
        )
    if not backends:
        raise RuntimeError("Ulna has no NPU backend; add HardwareAccelerator.CPU or GPU")
    float16 = on_gpu and not options.gpu_options.enforce_f32
    return load(source, backends=backends, threads=max(cpu.num_threads, 1), float16=float16)


class CompiledModel:
    """Runs a TFLite model, with the methods and exception types of LiteRT's CompiledModel."""

    def __init__(
        self,
        source: Source,
        hardware_accel: HardwareAccelerator | None = None,
        environment: Environment | None = None,
        options: Options | None = None,
    ) -> None:
        if options and hardware_accel is not None:
            raise ValueError("give either `options` or `hardware_accel`")
        self.environment = environment or Environment()
        try:
            self._model = _load(
                source, options or Options(hardware_accel or HardwareAccelerator.CPU)
            )
            assert self._model._kept is not None
            declared = _tflite.describe_model(self._model._kept)[1]
        except Error as error:
            raise RuntimeError(str(error)) from error
        subgraphs = {key: each.subgraph for key, each in declared.items()} or {_PLACEHOLDER: 0}
        self._by_key = {key: _read_signature(self._model, key, i) for key, i in subgraphs.items()}
        self._signatures = list(self._by_key.values())
        self._shaped: set[str] = set()  # the signatures whose outputs' shapes suit their inputs'

    @classmethod
    def from_file(cls, model_path: str | os.PathLike[str], *args: Any, **kwargs: Any) -> Self:
        """Also takes `hardware_accel`, `environment` and `options`."""
        return cls(os.fspath(model_path), *args, **kwargs)

    @classmethod
    def from_buffer(cls, model_data: bytes, *args: Any, **kwargs: Any) -> Self:
        return cls(model_data, *args, **kwargs)

    def close(self) -> None:
        vars(self).pop("_model", None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    # ---- Descriptions ----

    def get_num_signatures(self) -> int:
        return len(self._signatures)

    def get_signature_list(self) -> dict[str, dict[str, list[str]]]:
        return {
            s.key: {"inputs": list(s.inputs), "outputs": list(s.outputs)} for s in self._signatures
        }

    def get_signature_by_index(self, index: int) -> dict[str, Any]:
        s = self._at(index)
        return {"key": s.key, **self.get_signature_list()[s.key]}

    def get_signature_index(self, key: str) -> int:
        """-1 if there is none."""
        return list(self._by_key).index(key) if key in self._by_key else -1

    def get_input_tensor_details(self, signature_key: str) -> dict[str, Any]:
        return {name: port.describe() for name, port in self._named(signature_key).inputs.items()}

    def get_output_tensor_details(self, signature_key: str) -> dict[str, Any]:
        outputs = self._outputs(self._named(signature_key))
        return {name: port.describe() for name, port in outputs.items()}

    def get_input_buffer_requirements(
        self, input_index: int, signature_index: int = 0
    ) -> dict[str, Any]:
        return list(self._at(signature_index).inputs.values())[input_index].requirements()

    def get_output_buffer_requirements(
        self, output_index: int, signature_index: int = 0
    ) -> dict[str, Any]:
        return list(self._outputs(self._at(signature_index)).values())[output_index].requirements()

    def is_fully_accelerated(self) -> bool:
        """Whether no layer was declined by the first backend."""
        networks = (self._model.network(s.own_index) for s in self._signatures)
        return not any(layer.fallback for network in networks for layer in network.layers)

    # ---- Buffers ----

    def create_input_buffers(self, signature_index: int) -> list[TensorBuffer]:
        return [port.buffer() for port in self._at(signature_index).inputs.values()]

    def create_output_buffers(self, signature_index: int) -> list[TensorBuffer]:
        return [port.buffer() for port in self._outputs(self._at(signature_index)).values()]

    def create_input_buffer_by_name(self, signature_key: str, input_name: str) -> TensorBuffer:
        port: _Port = _look_up(self._named(signature_key).inputs, input_name, "input")
        return port.buffer()

    def create_output_buffer_by_name(self, signature_key: str, output_name: str) -> TensorBuffer:
        port: _Port = _look_up(self._outputs(self._named(signature_key)), output_name, "output")
        return port.buffer()

    def resize_input_tensor(
        self, input_index: int, dims: Sequence[int], signature_index: int = 0, strict: bool = True
    ) -> None:
        """If `strict`, only open dimensions may change. Make the buffers afterwards."""
        s = self._at(signature_index)
        port, shape = list(s.inputs.values())[input_index], tuple(map(int, dims))
        if min(shape, default=0) < 0:
            raise RuntimeError(f"'{port.name}' cannot have the shape {list(shape)}")
        if strict:
            _tflite.check_strict_resize(port.name, port.allowed, shape)
        port.shape = shape
        self._shaped.discard(s.key)

    def resize_input_tensor_by_name(
        self, signature_key: str, input_name: str, dims: Sequence[int], strict: bool = True
    ) -> None:
        s = self._by_key.get(signature_key)
        if not s or input_name not in s.inputs:
            raise ValueError(f"no signature {signature_key!r} has an input {input_name!r}")
        position = list(s.inputs).index(input_name)
        self.resize_input_tensor(position, dims, self.get_signature_index(signature_key), strict)

    # ---- Running ----

    def run_by_index(
        self,
        signature_index: int,
        input_buffers: Sequence[TensorBuffer],
        output_buffers: Sequence[TensorBuffer],
    ) -> None:
        """A buffer of an input's rank resizes its open dimensions."""
        s = self._at(signature_index)
        if len(input_buffers) != len(s.inputs) or len(output_buffers) != len(s.outputs):
            raise RuntimeError(f"the signature takes {list(s.inputs)} and gives {list(s.outputs)}")
        for i, (buffer, port) in enumerate(zip(input_buffers, s.inputs.values(), strict=True)):
            shape = buffer._array.shape
            if shape != port.shape and len(shape) == len(port.shape):
                self.resize_input_tensor(i, shape, signature_index)
        ports = self._outputs(s).values()
        inputs = map(TensorBuffer._as, input_buffers, s.inputs.values())
        pairs = zip(output_buffers, ports, strict=True)
        out = [None if port.is_sized_by_data else buffer._as(port) for buffer, port in pairs]
        try:
            outputs = self._model.run(*inputs, signature=s.own_index, out=out)
        except Error as error:
            raise RuntimeError(str(error)) from error
        for buffer, target, output in zip(output_buffers, out, outputs, strict=True):
            if target is None:
                buffer.write(output)

    def run_by_name(
        self,
        signature_key: str,
        input_map: Mapping[str, TensorBuffer],
        output_map: Mapping[str, TensorBuffer],
    ) -> None:
        s = self._named(signature_key)
        inputs = [_look_up(input_map, name, "buffer for") for name in s.inputs]
        outputs = [_look_up(output_map, name, "buffer for") for name in s.outputs]
        self.run_by_index(self.get_signature_index(signature_key), inputs, outputs)

    def _at(self, index: int) -> _Signature:
        if not 0 <= index < len(self._signatures):
            raise RuntimeError(f"there is no signature {index}; there are {len(self._signatures)}")
        return self._signatures[index]

    def _named(self, key: str) -> _Signature:
        signature: _Signature = _look_up(self._by_key, key, "signature")
        return signature

    def _outputs(self, s: _Signature) -> dict[str, _Port]:
        """An output whose shape depends on data keeps the file's."""
        if s.key not in self._shaped:
            inputs = tuple(np.empty(port.shape, port.dtype) for port in s.inputs.values())
            try:
                shapes = self._model._output_shapes(s.own_index, inputs)
            except Error as error:
                raise RuntimeError(str(error)) from error
            for port, shape in zip(s.outputs.values(), shapes, strict=True):
                port.is_sized_by_data = shape is None
                port.shape = port.shape if shape is None else shape
            self._shaped.add(s.key)
        return s.outputs
