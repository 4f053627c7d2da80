import itertools
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import edgeq
from edgeq.errors import InputError
from edgeq.runtime.interpreter import Session
from edgeq.store.store import Store
from tests.devices import eventually
from tests.tiny_models import images


def test_calls_from_several_threads_never_fail_across_switches(device):
    done, inputs = threading.Event(), images(4)
    with edgeq.Model("m", device.state) as model, ThreadPoolExecutor() as pool:
        expected = [model(each) for each in inputs]

        def call_until_done(number):
            errors = []
            while not done.wait(0.001):
                errors.append(np.abs(model(inputs[number]) - expected[number]).max())
            return max(errors)

        callers = [pool.submit(call_until_done, number) for number in range(4)]
        try:
            for rung in ("int8", "fp16", "float"):
                device.json("pin", "m", rung)
                eventually(lambda rung=rung: model.variant == rung)
        finally:
            done.set()
        assert all(0 < caller.result() < 0.1 for caller in callers)


def test_preloaded_rungs_are_switched_to_without_loading(device, monkeypatch):
    with edgeq.Model("m", device.state, preload=True) as model:
        before = model(images(1))
        monkeypatch.delattr("edgeq.client.loaded.open_runner")
        device.json("pin", "m", "int8")
        eventually(lambda: model.variant == "int8")
        assert 0 < np.abs(model(images(1)) - before).max() < 0.1


def test_a_back_end_with_a_field_from_a_later_version_is_still_switched_to(device):
    device.json("pin", "m", "int8")
    store = Store(device.state)
    entry = store.entry("m")
    device.json("pin", "m", "float")
    with edgeq.Model("m", device.state) as model:
        later = replace(entry.active, backend=entry.active.backend | {"added_later": 1})
        with store.locked():
            store.save_entry("m", replace(entry, active=later))
        eventually(lambda: model.variant == "int8")


def test_a_wrong_input_is_named(device):
    with edgeq.Model("m", device.state) as model, pytest.raises(InputError, match="1×12×12×3 and got 3×3"):
        model(np.zeros((3, 3)))


def test_with_the_active_file_damaged_and_no_daemon_a_whole_one_is_used(device):
    device.current().write_bytes(b"rot")
    with edgeq.Model("m", device.state) as model:
        assert model.variant != "float" and model(images(1)).sum() == pytest.approx(1, abs=0.02)


def test_the_daemon_learns_the_real_latency_and_nothing_is_kept_without_consent(device):
    device.configure("models: {m: {latency_budget: 0.001ms}}")
    with device.daemon(), edgeq.Model("m", device.state) as model:
        eventually(lambda: model(images(1)) is not None and model.rate_scale < 1)
        assert device.model()["latency_ms"] > 0 and device.model()["rate_hz"] > 0
    assert not (device.state / "models/m/captured").exists()


@pytest.mark.slow
def test_int8_recovers_unaided_after_the_inputs_drift(device):
    device.json("pin", "m", "int8")
    device.configure("models: {m: {keep_inputs: 48, keep_every: 0s}}")
    shifted, unseen = (images(200, seed) * 6 for seed in (1, 2))
    store = Store(device.state)
    source = Session(next(device.state.glob("models/m/releases/*/source.tflite")))

    def int8_file():
        release = store.live("m")[1]
        return store.release_folder("m", release.id) / release.variants["int8"].file

    def error(inputs):
        """Of the file itself, as edgeq.Model may have left it for the source."""
        int8 = Session(int8_file())
        return np.mean([np.abs(int8.run([x[None]])[0] - source.run([x[None]])[0]).max() for x in inputs])

    fallen, stream, old_file = error(unseen), itertools.cycle(shifted), int8_file()
    with edgeq.Model("m", device.state) as model, device.daemon():
        eventually(lambda: model(next(stream)) is not None and int8_file() != old_file)
        eventually(lambda: model(next(stream)) is not None and device.current().resolve() == int8_file())
        eventually(lambda: model(next(stream)) is not None and model.variant == "int8")
    assert fallen > 0.1 and "Real inputs have drifted" in device.log.read_text()
    assert error(unseen) < fallen / 5 and error(images(200, seed=3)) < 0.02
    kept = list(device.state.glob("models/m/captured/input-*"))
    assert len(kept) == 48 and not any(path.stat().st_mode & 0o077 for path in kept)
    device.configure()
    with device.daemon():
        assert not (device.state / "models/m/captured").exists()


def test_the_camera_example_runs_on_pictures(device, tmp_path, monkeypatch):
    Image.new("RGB", (64, 48), "orange").save(tmp_path / "frame.jpg")
    monkeypatch.setenv("EDGEQ_STATE_DIR", str(device.state))
    example = Path(__file__).parents[2] / "examples/camera_loop.py"
    assert "on float" in subprocess.check_output(
        [sys.executable, example, "m", tmp_path / "frame.jpg"], text=True
    )
