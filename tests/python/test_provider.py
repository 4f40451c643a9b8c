"""The execution provider, inside ONNX Runtime."""

import json
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime as ort
import pytest

import ulna
from bench.engines import PROVIDER, Job, OnnxRuntime, provider_options
from bench.onnx_cases import compare, in_scope
from onnx_writer import floats, parse, peer
from support import BUILD, ROOT, assert_equal, assert_same, model_inputs, model_names
from test_onnx_backend import PARTS, REFUSED, REJUDGED, cases, look_up

pytestmark = pytest.mark.skipif(not PROVIDER.exists(), reason="the provider was not built")


def session_of(model, **options):
    """This fails unless Ulna takes the whole model."""
    settings = provider_options(**{"threads": 1, **options})
    settings.log_severity_level, settings.intra_op_num_threads = 4, 1
    settings.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    source = model.SerializeToString() if hasattr(model, "graph") else model
    return ort.InferenceSession(source, settings, enable_fallback=False)


def run(session, *inputs):
    return session.run(None, {x.name: a for x, a in zip(session.get_inputs(), inputs, strict=True)})


def placed(model, tmp_path, *inputs):
    """The outputs, and what ran each node: "Ulna", or else the node's operator."""
    settings = provider_options(threads=1)
    settings.enable_profiling, settings.profile_file_prefix = True, str(tmp_path / "profile")
    session = ort.InferenceSession(model.SerializeToString(), settings, enable_fallback=False)
    outputs = run(session, *inputs)
    with open(session.end_profiling()) as file:
        nodes = [event["args"] for event in json.load(file) if "provider" in event.get("args", ())]
    return outputs, ["Ulna" if "Ulna" in x["provider"] else x["op_name"] for x in nodes]


@pytest.mark.parametrize("name", model_names("*.onnx"))
def test_a_real_model_is_one_partition_with_ulnas_results(models, name):
    model = ulna.load(models / name, threads=1)
    inputs = model_inputs(models / name, model.inputs)
    assert_same(run(session_of(models / name), *inputs), model.run(*inputs), 1e-4)


def suits_peer(model):
    """ONNX Runtime loads it, and its Python module has a NumPy type for each port."""
    try:
        session = OnnxRuntime(Job(content=model.SerializeToString())).session
    except Exception:
        return False
    types = " ".join(x.type for x in session.get_inputs() + session.get_outputs())
    return "bfloat16" not in types and "int4" not in types


@pytest.mark.parametrize("part", range(PARTS))
def test_onnx_node_cases(part):
    """Each that ONNX Runtime can load, and Ulna can run, passes with no fallback."""
    problems, passed = {}, 0
    for case in cases()[part::PARTS]:
        if not in_scope(case) or look_up(REFUSED | REJUDGED, case) or not suits_peer(case.model):
            continue
        try:
            session = session_of(case.model)
            compare(case, lambda inputs, session=session: run(session, *inputs))
            passed += 1
        except Exception as error:
            problems[case.name] = " ".join(str(error).split())[:200]
    assert not problems, "\n".join(f"{name}: {text}" for name, text in problems.items())
    assert passed > 100


def test_a_string_operator_in_the_middle_stays_with_onnx_runtime(tmp_path):
    """`h` also goes round the strings, so the partitions cannot be one."""
    model = parse(
        """g (float[n, 3] x) => (float[n, 3] y, string[n, 3] words) {
            h = MatMul(x, w)
            digits = Cast<to = 7>(h)
            text = Cast<to = 8>(digits)
            words = StringConcat(text, text)
            twice = Cast<to = 1>(words)
            sum = Add(twice, h)
            y = MatMul(sum, w)
        }""",
        w=np.abs(floats(3, 3)) * 9,
    )
    x = np.abs(floats(5, 3))
    [y, words], nodes = placed(model, tmp_path, x)
    assert nodes == ["Ulna", "Cast", "StringConcat", "Cast", "Ulna"]
    assert_same([y], peer(model, x)[:1])
    assert words.tolist() == peer(model, x)[1].tolist()


@pytest.mark.parametrize("inner", ["Sigmoid(v)", "Cast<to = 1>(text)"])
def test_a_branch_goes_whole_or_else_in_parts(tmp_path, inner):
    strings = "text = Cast<to = 8>(v)" if "text" in inner else ""
    model = parse(
        f"""g (float[2, 3] x, bool go) => (float[2, 3] y) {{
            y = If(go) <
                then_branch = a () => (float[2, 3] r) {{ v = MatMul(x, w) {strings} r = {inner} }},
                else_branch = b () => (float[2, 3] r) {{ r = Neg(x) }}>
        }}""",
        w=floats(3, 3),
    )
    inputs = floats(2, 3), np.array(True)
    outputs, nodes = placed(model, tmp_path, *inputs)
    assert nodes == (["Ulna", "Cast", "Cast", "If"] if strings else ["Ulna"])
    assert_same(outputs, peer(model, *inputs))


SHAPELY = parse(
    """g (float[n, 3] x, float[3] w) => (float[n, 3] y, int64[2, ?] found) {
        y = Mul(x, w)
        positive = Relu(y)
        found = NonZero(positive)
    }""",
    w=floats(3),
)


def test_threads_run_at_once_on_changing_shapes():
    session = session_of(SHAPELY)
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda i: run(session, floats(i % 7, 3)), range(100))
    for i, (y, found) in enumerate(results):
        assert_equal(y, floats(i % 7, 3) * floats(3))
        assert_equal(found, np.argwhere(y > 0).T)


@pytest.mark.parametrize("width", [2, 400])
def test_an_initialiser_can_be_overridden(width):
    """The caller's array starts equal to the initialiser, and is then changed in place."""
    text = f"g (float[2, 3] x, float[3, {width}] w) => (float[2, ?] y) {{ y = MatMul(x, w) }}"
    x, w = floats(2, 3), floats(3, width)
    session = session_of(parse(text, w=w))
    for _ in range(3):
        assert_same(session.run(None, {"x": x, "w": w}), [x @ w])
        assert_same(session.run(None, {"x": x}), [x @ floats(3, width)])
        w[-1, -1] += 1


def test_a_failed_run_names_its_cause_and_the_session_goes_on():
    session = session_of(parse("g (float[3] x, int64[1] i) => (float[1] y) { y = Gather(x, i) }"))
    with pytest.raises(Exception, match="INVALID_ARGUMENT.*index 7"):
        run(session, floats(3), np.int64([7]))
    assert_equal(run(session, floats(3), np.int64([2]))[0], floats(3)[2:])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"threads": "many"}, "takes a whole number, not 'many'"),
        ({"float16": 2}, "takes 0 or 1"),
        ({"thread": 1}, "there is no option 'thread'"),
        ({"backends": "Npu"}, "Npu"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(Exception, match=message):
        session_of(SHAPELY, **options)


def test_the_manuals_c(tmp_path):
    """With no fallback, the session is made only if Ulna takes the whole model."""
    [sample] = re.findall("```c\n(.*?)```", (ROOT / "docs/from-onnxruntime.md").read_text(), re.S)
    (tmp_path / "model.onnx").write_bytes(SHAPELY.SerializeToString())
    (tmp_path / "app.c").write_text(f"""#include <onnxruntime_c_api.h>
        {sample}
        int main(int count, char **arguments) {{
          const OrtApi *api = OrtGetApiBase()->GetApi(ORT_API_VERSION);
          OrtEnv *env; OrtSessionOptions *options; OrtSession *session;
          return api->CreateEnv(ORT_LOGGING_LEVEL_ERROR, "", &env) ||
                 api->DisableTelemetryEvents(env) || api->CreateSessionOptions(&options) ||
                 api->AddSessionConfigEntry(options, "session.disable_cpu_ep_fallback", "1") ||
                 use_ulna(api, env, options, arguments[1]) ||
                 api->CreateSession(env, "model.onnx", options, &session);
        }}""")
    [library] = Path(ort.__file__).parent.glob("capi/libonnxruntime.so*")
    (tmp_path / "libonnxruntime.so.1").symlink_to(library)
    headers = re.search(
        r"-isystem (\S+onnxruntime\S+)", (BUILD / "compile_commands.json").read_text()
    )[1]
    subprocess.check_call(["cc", "app.c", "-I", headers, library, "-Wl,-rpath,."], cwd=tmp_path)
    subprocess.check_call(["./a.out", PROVIDER], cwd=tmp_path)
