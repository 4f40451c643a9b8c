"""Each test is a program for ONNX Runtime, and runs both on it and on ulna.onnxruntime."""

import queue
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pytest

import ulna.onnxruntime
from onnx_writer import floats, parse
from support import assert_equal

MODEL = parse("""g (float[batch, 3] x, int64[?] picks) => (float[batch, 3] y, float[n, 3] rows) {
    y = Neg(x)
    rows = Gather(x, picks)
}""")
onnx.helper.set_model_props(MODEL, {"stride": "32"})
MODEL.producer_name = "maker"
X, PICKS = floats(4, 3), np.int64([2, 0])
FEED = {"x": X, "picks": PICKS}
ENDLESS = parse("""g (float[1] x) => (float[1] y) {
    yes = Constant<value = bool {1}>()
    y = Loop("", yes, x) <body = b (int64 i, bool go, float[1] v) => (bool on, float[1] w) {
        on = Identity(go)
        w = Neg(v)
    }>
}""")


@pytest.fixture(params=[onnxruntime, ulna.onnxruntime], ids=["onnxruntime", "ulna"])
def ort(request):
    return request.param


@pytest.fixture
def session(ort):
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 2, 4
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return ort.InferenceSession(MODEL.SerializeToString(), options, ["CPUExecutionProvider"])


def failure(call, *arguments):
    """The name of the exception's class."""
    with pytest.raises(Exception, match=".") as caught:
        call(*arguments)
    return caught.type.__name__


def test_the_model_is_described(session):
    assert [(x.name, x.type, x.shape) for x in session.get_inputs() + session.get_outputs()] == [
        ("x", "tensor(float)", ["batch", 3]),
        ("picks", "tensor(int64)", [None]),
        ("y", "tensor(float)", ["batch", 3]),
        ("rows", "tensor(float)", ["n", 3]),
    ]
    meta = session.get_modelmeta()
    assert meta.custom_metadata_map == {"stride": "32"}
    assert (meta.producer_name, meta.graph_name, meta.domain) == ("maker", "g", "")
    assert meta.version == 2**63 - 1
    assert session.get_providers() == ["CPUExecutionProvider"]
    assert session.get_session_options().intra_op_num_threads == 2


@pytest.mark.parametrize("names", [None, [], ["rows"], ["rows", "y"]])
def test_outputs_come_as_they_are_named(session, names):
    expected = {"y": -X, "rows": X[PICKS]}
    for name, output in zip(names or expected, session.run(names, FEED), strict=True):
        assert_equal(output, expected[name])


def test_inputs_may_be_lists_views_and_values(ort, session):
    for x in X.tolist(), np.asfortranarray(X), ort.OrtValue.ortvalue_from_numpy(X):
        assert_equal(session.run(["y"], {"x": x, "picks": [1]})[0], -X)


@pytest.mark.parametrize(
    ("names", "feed", "kind"),
    [
        (None, {"x": X}, "ValueError"),
        (None, {**FEED, "z": X}, "InvalidArgument"),
        (["z"], FEED, "InvalidArgument"),
        (None, {**FEED, "x": X.astype("float64")}, "InvalidArgument"),
        (None, {**FEED, "x": X[0]}, "InvalidArgument"),
        (None, {**FEED, "x": X[:, :2]}, "InvalidArgument"),
        (None, {**FEED, "picks": np.int64([9])}, "InvalidArgument"),
    ],
)
def test_a_bad_run_raises_and_the_session_goes_on(session, names, feed, kind):
    assert failure(session.run, names, feed) == kind
    assert_equal(session.run(["y"], FEED)[0], -X)


def test_an_input_with_an_initialiser_can_be_overridden(ort, tmp_path):
    text = """g (float[4, 3] x, float[3] w, int64[2] shape) => (float[?, ?] y) {
        scaled = Mul(x, w)
        y = Reshape(scaled, shape)
    }"""
    onnx.save(parse(text, w=X[0], shape=np.int64([2, 6])), tmp_path / "model.onnx")
    session = ort.InferenceSession(tmp_path / "model.onnx")
    assert [x.name for x in session.get_inputs()] == ["x"]
    assert [(x.name, x.type, x.shape) for x in session.get_overridable_initializers()] == [
        ("w", "tensor(float)", [3]),
        ("shape", "tensor(int64)", [2]),
    ]
    for more in {}, {"w": X[1]}, {"shape": np.int64([6, 2])}, {"w": X[2]}, {}:
        expected = (X * more.get("w", X[0])).reshape(more.get("shape", (2, 6)))
        assert_equal(session.run(None, {"x": X, **more})[0], expected)


def test_bad_models(ort, tmp_path):
    assert failure(ort.InferenceSession, tmp_path / "absent.onnx") == "NoSuchFile"
    assert failure(ort.InferenceSession, MODEL.SerializeToString()[:60]) == "InvalidProtobuf"
    assert failure(ort.InferenceSession, b"<html>Not found</html>") == "InvalidProtobuf"
    assert failure(ort.InferenceSession, 7) == "TypeError"


def test_a_missing_provider_gives_way_to_the_cpu(ort):
    providers = [("CUDAExecutionProvider", {"device_id": 0}), "CPUExecutionProvider"]
    with pytest.warns(UserWarning, match="CUDAExecutionProvider"):
        session = ort.InferenceSession(MODEL.SerializeToString(), providers=providers)
    assert session.get_providers() == ["CPUExecutionProvider"]


def test_runs_go_on_at_once_until_they_are_terminated(ort):
    """The second run ends while the first, which came before it, is still looping."""
    session = ort.InferenceSession(ENDLESS.SerializeToString())
    first, second = ort.RunOptions(), ort.RunOptions()
    with ThreadPoolExecutor(2) as pool:
        runs = [
            pool.submit(failure, session.run, None, {"x": X[0, :1]}, o) for o in (first, second)
        ]
        threading.Event().wait(0.05)
        try:
            second.terminate = True
            assert runs[1].result(60) == "Fail" and not runs[0].done()
        finally:
            first.terminate = True
    assert runs[0].result() == "Fail"
    assert failure(session.run, None, {"x": X[0, :1]}, first) == "Fail"


def test_threads_get_their_own_results(session):
    def negated(i):
        return session.run(["y"], {"x": X[: i % 4 + 1] * i, "picks": [0]})[0]

    with ThreadPoolExecutor(4) as pool:
        for i, y in enumerate(pool.map(negated, range(200))):
            assert_equal(y, -X[: i % 4 + 1] * i)


def test_an_asynchronous_run_calls_back(session):
    calls = queue.Queue()
    session.run_async(["y"], FEED, lambda *arguments: calls.put(arguments), "mine")
    [y], user_data, problem = calls.get(timeout=60)
    assert_equal(y, -X)
    assert (user_data, problem) == ("mine", "")
    session.run_async(["y"], {**FEED, "x": X[0]}, lambda *arguments: calls.put(arguments), 0)
    assert calls.get(timeout=60)[2]


def test_an_asynchronous_run_calls_back_after_any_error():
    model = parse("g (float[2, 2] x) => (float[2, 2] y) { y = Neg(x) }")
    session, calls = ulna.onnxruntime.InferenceSession(model.SerializeToString()), queue.Queue()
    session.run_async(None, {"x": [[1.0, 2.0], [3.0]]}, lambda *given: calls.put(given), "mine")
    outputs, user_data, problem = calls.get(timeout=60)
    assert (outputs, user_data) == ([], "mine")
    assert "inhomogeneous" in problem


def test_values_share_their_memory(ort, session):
    x = X.copy()
    value = ort.OrtValue.ortvalue_from_numpy(x)
    assert (value.shape(), value.data_type(), value.element_type()) == ([4, 3], "tensor(float)", 1)
    assert (value.data_ptr(), value.device_name(), value.is_tensor()) == (
        x.ctypes.data,
        "cpu",
        True,
    )
    value.update_inplace(X * 2)
    assert_equal(x, X * 2)
    feed = {"x": value, "picks": ort.OrtValue.ortvalue_from_numpy(PICKS)}
    assert_equal(session.run_with_ort_values(["y"], feed)[0].numpy(), -2 * X)


def test_bound_memory_is_read_and_written_in_each_run(ort, session):
    x, y, binding = X.copy(), np.zeros_like(X), session.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_cpu_input("picks", PICKS)
    binding.bind_output("rows")
    binding.bind_output("y", "cpu", 0, onnx.TensorProto.FLOAT, y.shape, y.ctypes.data)
    for _ in range(2):
        x += 1
        session.run_with_iobinding(binding)
        assert_equal(y, -x)
        assert_equal(binding.copy_outputs_to_cpu()[0], x[PICKS])
        assert binding.get_outputs()[1].data_ptr() == y.ctypes.data
    binding.bind_ortvalue_output("y", ort.OrtValue.ortvalue_from_shape_and_type([2, 3], np.float32))
    assert failure(session.run_with_iobinding, binding) == "RuntimeError"
    binding.clear_binding_inputs()
    assert failure(session.run_with_iobinding, binding) == "RuntimeError"


def test_libraries_that_import_onnxruntime_get_ulna():
    program = """if True:
        import ulna.onnxruntime
        ulna.onnxruntime.install()
        import onnxruntime.capi.onnxruntime_pybind11_state as state
        from onnxruntime import InferenceSession
        from onnxruntime.capi.onnxruntime_pybind11_state import Fail
        from onnxruntime.quantization import QuantType
        print(InferenceSession.__module__, Fail is state.Fail)"""
    said = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert said.split() == ["ulna.onnxruntime._session", "True"]
    with pytest.raises(ImportError, match="imported already"):
        ulna.onnxruntime.install()
