"""Checks an installed package, with nothing but its own dependencies: installed.py EXAMPLES"""

import ctypes
import pickle
import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import ulna

MODEL, PICTURE = (Path(sys.argv[1]) / name for name in ("shapes.tflite", "star.png"))

shown = subprocess.check_output(["ulna", "run", MODEL, PICTURE, "--top", "1"], text=True)
assert "star" in shown, shown

model = ulna.load(MODEL)
x = model.inputs[0].quantize(np.random.default_rng(0).random(model.inputs[0].shape))
[expected] = ulna.load(MODEL, backends="CpuRef").run(x)
np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).run(x), [expected])

# Threads may share a model, and take turns on a context.
shared = model.context()
with ThreadPoolExecutor(4) as threads:
    for [scores] in threads.map(lambda i: (shared if i % 2 else model).run(x), range(2000)):
        np.testing.assert_array_equal(scores, expected)
assert not sysconfig.get_config_var("Py_GIL_DISABLED") or not sys._is_gil_enabled()

interpreter = ulna.Interpreter(MODEL)
interpreter.allocate_tensors()
interpreter.set_tensor(interpreter.get_input_details()[0]["index"], x)
interpreter.invoke()
[output] = interpreter.get_output_details()
np.testing.assert_array_equal(interpreter.get_tensor(output["index"]), expected)

assert ctypes.CDLL(ulna.library_path()).ulna_model_load
assert ctypes.CDLL(ulna.delegate_path()).tflite_plugin_create_delegate
if "--without-provider" not in sys.argv:
    assert ctypes.CDLL(ulna.provider_path()).CreateEpFactories
assert ctypes.CDLL(ulna.litert_library_path()).TfLiteInterpreterCreate
assert (Path(ulna.include_path()) / "ulna" / "ulna.h").is_file()
print(ulna.__file__, ulna.backends())
