"""A program's InferenceSession under `edgeq exec`."""

import numpy as np
import pytest

from edgeq.store.store import Store
from tests.client.programs import Host
from tests.tiny_models import weights

onnx = pytest.importorskip("onnx")

PRELUDE = """
import onnxruntime
from onnxruntime import InferenceSession, SessionOptions
def sequence(number, batch=1):
    return frames[number : number + batch, : 3 + number % 5]
def attempt(step):
    try: step()
    except Exception as error: say(repr(error))
"""
ONE_CALL = "say(InferenceSession('model.onnx').run(['y'], {'x': sequence(100)})[0])"


def write_model(path, **saving):
    graph = """<ir_version: 8, opset_import: ["" : 17]>
    net (float[N,T,96] x) => (float[N,T,24] y, float[N,T,128] r) {
        h = MatMul(x, first)  r = Relu(h)  y = MatMul(r, second)
    }"""
    rng, model = np.random.default_rng(0), onnx.parser.parse_model(graph)
    for name, shape in {"first": (96, 128), "second": (128, 24)}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights(rng, *shape), name))
    onnx.helper.set_model_props(model, {"character": "abc"})
    onnx.save(model, path, **saving)
    np.save(path.with_name("frames.npy"), rng.normal(size=(200, 8, 96)).astype(np.float32))


@pytest.fixture(scope="module")
def built_once(python, tmp_path_factory):
    host = Host(tmp_path_factory.mktemp("built"), python, prelude=PRELUDE)
    host.set_profile(precisions="dynamic")
    write_model(host.folder / "model.onnx")
    host.program(
        "session = InferenceSession('model.onnx')\n"
        "for n in range(0, 80, 4): session.run(None, {'x': sequence(n, 4)})"
    )
    host.json("build")
    host.json("pin", "model", "dynamic")
    host.await_no_daemon()
    return host


@pytest.fixture
def built(built_once, tmp_path):
    host = Host(tmp_path, built_once.python, built_once, PRELUDE)
    host.set_profile(precisions="dynamic")
    return host


def test_batches_of_any_length_become_samples_row_by_row(built_once):
    kept = np.load(next(built_once.state.glob("models/model/releases/*/samples/kept-*")))
    assert kept["runs_v1"].tolist() == [4] * 20
    assert {kept[f"{run}/x"].shape for run in range(20)} == {(4, 1, length, 96) for length in range(3, 8)}
    assert built_once.cards("model")["dynamic"]["quality_basis"] == "agreement"


def test_names_batches_options_and_errors_are_as_with_the_source(built):
    code = """
from pathlib import Path
options, run_options = SessionOptions(), onnxruntime.RunOptions()
session = InferenceSession(Path("model.onnx").read_bytes(), options, providers=["CPUExecutionProvider"])
say(repr(type(session)), session.get_modelmeta().custom_metadata_map["character"], session.get_providers())
say([str(port) for port in (*session.get_inputs(), *session.get_outputs())])
attempt(lambda: session.run(None, {}))
attempt(lambda: session.run(["z"], {"x": sequence(0)}))
attempt(lambda: session.run(None, {"x": sequence(0).astype(float)}))
attempt(lambda: session.run(None, {"x": sequence(0)[0]}))
run_options.terminate = True
attempt(lambda: session.run(None, {"x": sequence(0)}, run_options))
say(*session.run(["r", "y"], {"x": sequence(100, 7)}))
say(*session.run([], input_feed={"x": sequence(101).tolist()}, run_options=onnxruntime.RunOptions()))
"""
    alone, under = built.program(code, alone=True), built.program(code)
    assert under[:-2] == alone[:-2] and len(alone) == 9
    for wanted, got in zip([*alone[-2], *alone[-1]], [*under[-2], *under[-1]], strict=True):
        assert np.shape(wanted) == np.shape(got) and 0 < np.abs(np.subtract(wanted, got)).max() < 0.2


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        (
            "session = InferenceSession('model.onnx')\nbinding = session.io_binding()\n"
            "binding.bind_cpu_input('x', x := sequence(100).copy())\nbinding.bind_output('y')\n"
            "session.run_with_iobinding(binding)\nsay(binding.copy_outputs_to_cpu()[0])",
            "binds buffers",
        ),
        (
            "options = SessionOptions()\n"
            "ones = onnxruntime.OrtValue.ortvalue_from_numpy(np.ones((128, 24), 'f'))\n"
            "options.add_initializer('second', ones)\n"
            "say(InferenceSession('model.onnx', options).run(['y'], {'x': sequence(100)})[0])",
            "replaces weights",
        ),
        # No GPU is at hand, so the session only claims one.
        (
            f"InferenceSession.get_providers = lambda _: ['CUDAExecutionProvider']\n{ONE_CALL}",
            "a provider other",
        ),
    ],
    ids=["binding", "weights", "provider"],
)
def test_what_a_rung_cannot_serve_the_source_serves_and_status_says_why(built, code, reason):
    assert built.program(code) == built.program(code, alone=True)
    assert reason in built.model("model")["reason"]


def test_a_model_with_its_weights_in_another_file_stays_as_it_is(python, tmp_path):
    host = Host(tmp_path, python, prelude=PRELUDE)
    write_model(tmp_path / "model.onnx", save_as_external_data=True)
    assert host.program(ONE_CALL) == host.program(ONE_CALL, alone=True)
    assert Store(host.state).names() == ["model"] and not host.kept()
    assert "not one .onnx file" in host.model("model")["reason"]


@pytest.mark.slow
def test_state_that_goes_through_open_ports_is_kept_in_order_and_never_reused(python, tmp_path):
    graph = """<ir_version: 8, opset_import: ["" : 17]>
    net (float[N,96] x, float[N,24] state) => (float[A,B] y, float[C,D] next) {
        h = MatMul(x, first)  s = Add(h, state)  next = Tanh(s)  y = MatMul(next, second)
    }"""
    rng, model = np.random.default_rng(0), onnx.parser.parse_model(graph)
    for name, shape in {"first": (96, 24), "second": (24, 512)}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights(rng, *shape), name))
    host = Host(tmp_path, python, prelude=PRELUDE)
    host.set_profile(precisions="fp16")
    write_model(tmp_path / "model.onnx")
    onnx.save(model, tmp_path / "model.onnx")
    code = """
session, state = InferenceSession("model.onnx"), np.zeros((1, 24), "f")
for frame in frames[:65].repeat(2, 0):
    y, state = session.run(None, {"x": frame[:1], "state": state})
    say(state)
"""
    assert host.program(code, flags=["--reuse"]) == host.program(code, alone=True)
    assert "fp16" in [card["name"] for card in host.json("build")["models"]["model"]["variants"]]
    assert np.load(next(host.state.glob("models/model/releases/*/samples/kept-*")))["in_sequence_v1"]
