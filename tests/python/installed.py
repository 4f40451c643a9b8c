"""Checks an installed package, with nothing but its own dependencies: installed.py MODEL.tflite"""

import ctypes
import pickle
import sys
from pathlib import Path

import numpy as np

import ulna

model = ulna.load(sys.argv[1])
x = model.inputs[0].quantize(np.random.default_rng(0).random(model.inputs[0].shape))
[expected] = ulna.load(sys.argv[1], backends="CpuRef").run(x)
np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).run(x), [expected])

interpreter = ulna.Interpreter(sys.argv[1])
interpreter.allocate_tensors()
interpreter.set_tensor(interpreter.get_input_details()[0]["index"], x)
interpreter.invoke()
[output] = interpreter.get_output_details()
np.testing.assert_array_equal(interpreter.get_tensor(output["index"]), expected)

assert ctypes.CDLL(ulna.library_path()).ulna_model_load
assert ctypes.CDLL(ulna.delegate_path()).tflite_plugin_create_delegate
assert ctypes.CDLL(ulna.provider_path()).CreateEpFactories
assert ctypes.CDLL(ulna.litert_library_path()).TfLiteInterpreterCreate
assert (Path(ulna.include_path()) / "ulna" / "ulna.h").is_file()
print(ulna.__file__, ulna.backends())
