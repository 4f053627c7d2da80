"""A program's Interpreter under `edgeq exec`."""

import os
import shutil
import signal
import socket
import struct
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from jsonschema import Draft202012Validator

from edgeq.runtime.interpreter import Session
from edgeq.store.control import SOCKET, ask_daemon
from edgeq.store.locks import holding
from edgeq.store.store import Store
from tests.broker import Broker
from tests.client.programs import Host
from tests.devices import eventually
from tests.fleet.schemas import SCHEMAS
from tests.stateful_models import running_sum_of_features
from tests.tiny_models import images, save, write_classifier

EACH_FRAME = "interpreter = load()\nfor frame in frames[100:108]: say(call(interpreter, frame))"
UNTIL_TOLD = """
import select
interpreter = load()
while not select.select([0], [], [], 0.002)[0]:
    calls = globals().get("calls", 0) + 1
    say(calls % len(frames), call(interpreter, frames[calls % len(frames)]))
"""


def answers(path, frames):
    session = Session(path)
    return [[session.run([frame[None]])[0].tolist()] for frame in frames]


def on_rung(host, frames=None):
    return answers(host.current("model"), images(200)[100:108] if frames is None else frames)


def on_source(host, frames=None):
    return answers(host.folder / "model.tflite", images(200)[100:108] if frames is None else frames)


def change_variant(host, **changes):
    store = Store(host.state)
    release = store.live("model")[1]
    int8 = replace(release.variants["int8"], **changes)
    store.save_release("model", replace(release, variants=release.variants | {"int8": int8}))


def daemon_process(host):
    with socket.socket(socket.AF_UNIX) as line:
        os.chdir(host.state)  # the whole path may be too long for a socket
        line.connect(SOCKET)
        return struct.unpack("3i", line.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0]


def test_a_new_model_is_stored_with_its_inputs_and_answers_bit_for_bit(host):
    assert host.program(EACH_FRAME) == on_source(host)
    (line,) = [line for line in host.errors.splitlines() if line.startswith("edgeq")]
    assert str(host.state / "models/model/captured") in line and "edgeq remove model --state-dir" in line
    assert len(host.kept()) == 8 and not any(path.stat().st_mode & 0o077 for path in host.kept())
    assert "Waiting for real inputs: 8 of 128" in host.model("model")["reason"]
    built = host.run("build")
    assert built.returncode == 0 and "8 of the kept inputs differ" in built.stderr
    assert "8 of the kept inputs differ" in host.model("model")["reason"]
    # A worker's calls come faster than they are written, and it ends without running atexit.
    worker = "lambda: [call(one, frame) for one in [load()] for frame in frames[:60]]"
    host.program(
        f"import multiprocessing\n(child := multiprocessing.Process(target={worker})).start()\nchild.join()"
    )
    assert "Waiting for real inputs: 68 of 128" in host.model("model")["reason"]


def test_a_model_is_known_by_its_content_and_named_after_its_file(host):
    write_classifier(host.folder / "other.tflite", seed=1)
    write_classifier(host.folder / "..über\x1b[31m $(x).tflite", seed=2)
    code = """
import shutil
kept = [load(), load(model_path=None, model_content=open("model.tflite", "rb").read())]
time.sleep(0.3)
shutil.copy("other.tflite", "model.tflite")
kept += [load(), load(model_path="..über\\x1b[31m $(x).tflite")]
os.remove("..über\\x1b[31m $(x).tflite")
"""
    host.program(code)
    odd, first, second = Store(host.state).names()
    assert (odd, first, second[:6]) == ("ber_31m_x_", "model", "model-") and "\x1b" not in host.errors


def test_a_later_run_starts_on_the_rung_in_a_child_process_too(built):
    assert built.program(EACH_FRAME) == on_rung(built) != on_source(built)
    assert "edgeq" not in built.errors
    (built.folder / "child.py").write_text(built.prelude + EACH_FRAME)
    assert built.program("import subprocess; subprocess.run([sys.executable, 'child.py'])") == on_rung(built)


def test_a_program_returns_to_its_own_model_when_the_stored_one_is_removed(built):
    code = """
one = load()
say(first := call(one, frames[100]))
import shutil; shutil.rmtree("state/models/model")
while np.array_equal(answer := call(one, frames[100]), first): time.sleep(0.01)
say(answer)
"""
    wanted = [on_rung(built)[0], on_source(built)[0]]
    assert built.program(code) == wanted


def test_status_tells_a_build_that_runs_from_one_that_was_cut_short(built):
    store = Store(built.state)
    built.json("unpin", "model")
    store.save_release("model", release := replace(store.live("model")[1], is_gathering=True))
    assert "Its build is unfinished. 'edgeq build' goes on" in built.model("model")["reason"]
    with holding(store.release_folder("model", release.id)):
        assert "is being built" in built.model("model")["reason"]


def test_details_views_batches_and_errors_are_as_with_the_source(built):
    code = """
class Mine(Interpreter): pass
interpreter = Mine("model.tflite", None, None, 2)
def attempt(step):
    try: step()
    except Exception as error: say(repr(error))
attempt(interpreter.invoke)
interpreter.allocate_tensors()
(inlet,), (outlet,) = interpreter.get_input_details(), interpreter.get_output_details()
say(repr(interpreter.get_tensor_details()), isinstance(interpreter, Interpreter), repr(Interpreter))
attempt(lambda: interpreter.set_tensor(inlet["index"], frames[0, 0]))
view = interpreter.tensor(outlet["index"])()
attempt(interpreter.invoke)
del view
interpreter.resize_tensor_input(inlet["index"], [3, 12, 12, 3])
attempt(interpreter.invoke)
interpreter.allocate_tensors()
interpreter.tensor(inlet["index"])()[:] = frames[100:103, 0]
interpreter.invoke()
interpreter.get_tensor(outlet["index"])[:] = 0
say(interpreter.tensor(outlet["index"])())
say(*interpreter.get_signature_runner()(image=frames[100]).values())
"""
    *alone, _, _ = built.program(code, alone=True)
    *same, (batch,), single = built.program(code)
    assert same == alone and len(same) == 5
    assert [[[row]] for row in batch] == on_rung(built)[:3] and single == on_rung(built)[0]


def test_an_inner_tensor_is_the_sources_even_after_a_rung_took_the_call(built):
    code = """
interpreter = load(experimental_op_resolver_type=sys.modules[Interpreter.__module__].OpResolverType(3))
call(interpreter, frames[100])
interpreter.set_tensor(interpreter.get_input_details()[0]["index"], frames[101])
inner = interpreter._get_ops_details()[-1]["inputs"][0]
say(interpreter.get_tensor(inner))
interpreter.invoke()
say(interpreter.get_tensor(inner), call(interpreter, frames[102]))
"""
    assert built.program(code) == built.program(code, alone=True)
    assert "uses an inner tensor" in built.model("model")["reason"]


def test_threads_forks_and_an_interpreter_for_every_frame_all_get_the_rung(built):
    code = """
import threading
from concurrent.futures import ThreadPoolExecutor
with ThreadPoolExecutor(8) as pool:
    answers = list(pool.map(lambda frame: call(load(), frame), 20 * list(frames[100:108])))
for answer in answers[-8:]: say(answer)
assert threading.enumerate() == [threading.main_thread()]
interpreter = load()
if os.fork() == 0:
    call(interpreter, frames[0])
    time.sleep(0.3)
    say(call(interpreter, frames[100]))
    sys.exit()
assert os.wait()[1] == 0
"""
    assert built.program(code) == [*on_rung(built), on_rung(built)[0]]


@pytest.mark.parametrize("fault", ["damaged", "refused", "aborts"])
def test_a_rung_that_does_not_load_costs_only_the_saving(built, fault):
    patch = ""
    if fault == "damaged":
        built.current("model").write_bytes(b"rot")
    else:
        # A runtime that is older than the rung, and tells so or dies of it.
        ending = "os.abort()" if fault == "aborts" else "raise ValueError('unknown operator')"
        package = next(built.python.parents[1].glob("lib/*/site-packages/*/interpreter.py")).parent
        shutil.copytree(package, older := built.folder / "older" / package.name, copy_function=os.symlink)
        source = (older / "interpreter.py").read_text()
        (older / "interpreter.py").unlink()
        (older / "interpreter.py").write_text(
            f"{source}\n_real = Interpreter.__init__\n"
            "def _init(self, model_path=None, *others, **named):\n"
            f"    if model_path != 'model.tflite': {ending}\n"
            "    _real(self, model_path, *others, **named)\nInterpreter.__init__ = _init\n"
        )
        change_variant(built, runtime="a later one")
        patch = "older"
    built.environment["PYTHONPATH"] = patch
    assert built.program(EACH_FRAME) == on_source(built)
    assert fault == "damaged" or "does not load or run on the program's" in built.model("model")["reason"]


def test_on_another_runtime_the_source_answers_until_the_rung_has_passed_once(built):
    change_variant(built, runtime="a later one")
    first = built.program("interpreter = load()\nfor frame in frames[100:140]: say(call(interpreter, frame))")
    assert first[:4] == on_source(built)[:4] and first[-1] == on_rung(built, images(200)[139:140])[0]
    assert built.program(EACH_FRAME) == on_rung(built)


@pytest.mark.parametrize("fault", ["a file", "over its quota", "newer"])
def test_a_store_that_takes_no_model_costs_one_line(host, fault):
    if fault == "a file":
        host.state.touch()
    elif fault == "newer":
        host.state.mkdir()
        (host.state / "store.json").write_text('{"version": 99, "crc32": 0, "content": {}}')
    else:
        host.configure("store_quota: 1kB")
    assert host.program(EACH_FRAME) == on_source(host)
    (line,) = [line for line in host.errors.splitlines() if not line.startswith("INFO")]
    assert "runs unchanged, as it cannot be stored" in line


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give the store to another user")
def test_a_model_reaches_another_users_store_through_its_daemon(host):
    (host.state / "models").mkdir(parents=True)
    os.chown(host.state / "models", 12345, -1)
    assert host.program(EACH_FRAME) == on_source(host) and "is another user's" in host.errors
    assert not ask_daemon(host.state, "status") and not any((host.state / "models").iterdir())
    host.configure("share_with_group: on")
    with host.daemon():
        assert host.program(EACH_FRAME + "\ntime.sleep(0.5)") == on_source(host)
        assert eventually(lambda: host.model("model")) and not any((host.state / "inbox").iterdir())
        host.program(EACH_FRAME)
    assert host.kept() and all(path.stat().st_mode & 0o777 == 0o640 for path in host.kept())


def test_the_inputs_stay_within_their_limit_and_can_be_refused(host):
    host.configure("store_quota: 400kB")
    host.program("interpreter = load()\nfor frame in frames: call(interpreter, frame)")
    assert 40_000 < sum(path.stat().st_size for path in host.kept()) <= 50_000
    host.await_no_daemon()
    host.json("remove", "model")
    host.configure("models: {model: {keep_inputs: off}}")
    host.program(EACH_FRAME)
    assert "None of its inputs are kept" in host.errors and not host.kept()
    assert "'keep_inputs' is off" in host.model("model")["reason"]


def test_reuse_answers_a_frame_that_has_hardly_changed(host):
    code = "one = load()\nfor change in (0, 0.001, 1): say(call(one, frames[0] + np.float32(change)))"
    first, same, other = host.program(code, flags=["--reuse"])
    assert first == same != other and host.program(code)[1] != first


def test_a_rung_that_is_wrong_on_real_inputs_is_left(built):
    glaring = images(200, seed=3) * 30
    np.save(built.folder / "frames.npy", glaring[:, None])
    int8 = on_rung(built, glaring)
    said = built.program("interpreter = load()\nfor frame in frames: say(call(interpreter, frame))")
    assert said[0] == int8[0] and said[-50:] == on_source(built, glaring)[-50:] != int8[-50:]
    eventually(lambda: built.model("model")["wrong"])


@pytest.mark.slow
def test_one_long_run_moves_to_a_rung_by_itself_and_outlives_its_daemon(host, monkeypatch):
    monkeypatch.chdir(host.folder)
    host.set_profile(precisions="int8")
    source = on_source(host, images(200))
    with (
        open(host.folder / "said", "w") as said,
        host.start_program(UNTIL_TOLD, stdin=subprocess.PIPE, stdout=said) as program,
    ):

        def differs():
            number, answer = eval((host.folder / "said").read_text().splitlines()[-2])
            return [answer] != source[number]

        eventually(
            lambda: (model := host.model("model")) and "int8" in [each["name"] for each in model["variants"]]
        )
        host.json("pin", "model", "int8")
        eventually(differs)
        eventually(lambda: host.json("savings")["models"]["model"]["calls"] > 200)
        os.kill(daemon_process(host), signal.SIGKILL)
        host.json("pin", "model", "float")
        eventually(lambda: not differs())
        program.communicate("")
    assert program.returncode == 0


@pytest.mark.slow
def test_a_found_model_shows_in_the_fleets_state_and_metrics(host, tmp_path):
    with Broker(tmp_path) as broker:
        messages = broker.subscribe()
        with host.daemon("--broker", broker.url):
            host.program(EACH_FRAME)
            host.json("pin", "model", "source")  # a change of state sends the metrics at once
            state = messages.wait("state", lambda each: "model" in each["models"])
            metrics = messages.wait("metrics", lambda each: each["models"].get("model", {}).get("savings"))
    assert metrics["models"]["model"]["savings"]["calls"] == 8
    Draft202012Validator(SCHEMAS["state"]).validate(state)
    Draft202012Validator(SCHEMAS["metrics"]).validate(metrics)


@pytest.mark.slow
@pytest.mark.parametrize("goal", ["thermal: {hold: 50}", ""])
def test_calls_are_slowed_only_for_a_goal(built, goal):
    built.set_profile(goal, precisions="int8")
    built.sense(celsius=95)
    with built.start_program(UNTIL_TOLD, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as program:
        eventually(lambda: ((built.model("model") or {}).get("rate_scale") or 1) < 0.2)
        advice = ask_daemon(built.state, "report", model="model", application="asker")
        assert advice["for_goal"] == bool(goal)
        if goal:
            eventually(lambda: built.model("model")["rate_hz"] < 30)
        program.communicate("")
    built.await_no_daemon()


@pytest.mark.slow
def test_a_model_with_state_is_built_from_calls_in_order_and_keeps_each_sequence_whole(python, tmp_path):
    host = Host(tmp_path, python)
    host.set_profile(precisions="fp16")
    save(running_sum_of_features(), tmp_path / "model.tflite")
    np.save(tmp_path / "frames.npy", rows := np.random.default_rng(0).normal(size=(64, 1, 512)).astype("f"))
    host.program("interpreter = load()\nfor frame in frames: call(interpreter, frame)")
    host.json("build")
    kept = np.load(next(host.state.glob("models/model/releases/*/samples/kept-*")))
    assert np.array_equal(np.concatenate([kept[f"{run}/row"] for run in range(4)]), rows)
    host.json("pin", "model", "fp16")
    code = """
one, other = load(), load()
for frame in frames[:3]: say(call(one, frame), call(other, -frame))
one.reset_all_variables()
say(call(one, frames[0]), call(other, frames[3]))
"""
    got, wanted = host.program(code), host.program(code, alone=True)
    assert got != wanted and np.allclose(got, wanted, atol=0.1)
