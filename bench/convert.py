"""Converts and quantises networks with each format's own tools, which are imported on use."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any


def quantize_onnx(
    source: Path,
    target: Path,
    samples: Iterable[Sequence[Any]],
    form: str = "QDQ",
    activations: str = "QInt8",
) -> None:
    """Statically and by channel. A sample has an array for each input, in the model's order."""
    import onnx
    from onnxruntime import quantization

    names = [port.name for port in onnx.load(source, load_external_data=False).graph.input]
    feeds = (dict(zip(names, sample, strict=True)) for sample in samples)
    quantization.quantize_static(
        source,
        target,
        SimpleNamespace(get_next=lambda: next(feeds, None)),
        quantization.QuantFormat[form],
        per_channel=True,
        activation_type=quantization.QuantType[activations],
    )


def converter_of(model: Any, ports: Sequence[Any]) -> Any:
    """A TFLite converter for a Keras model, whose inputs these TensorSpecs describe."""
    import tensorflow as tf
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    traced = tf.function(lambda *x: model(x if len(x) > 1 else x[0])).get_concrete_function(*ports)
    frozen = convert_variables_to_constants_v2(traced, lower_control_flow=False)
    return tf.lite.TFLiteConverter.from_concrete_functions([frozen])


def to_tflite(converter: Any, form: str, samples: Sequence[Any], int8_ports: bool = True) -> bytes:
    """The form is f32, f16, dyn (dynamic range), or i8 or 16x8, which the samples calibrate."""
    import tensorflow as tf

    if form != "f32":
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
    if form == "f16":
        converter.target_spec.supported_types = [tf.float16]
    if form in ("i8", "16x8"):
        converter.representative_dataset = lambda: samples
    if form == "i8" and int8_ports:
        converter.inference_input_type = converter.inference_output_type = tf.int8
    if form == "16x8":
        wide = tf.lite.OpsSet.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8
        converter.target_spec.supported_ops = [wide, tf.lite.OpsSet.TFLITE_BUILTINS]
    return bytes(converter.convert())
