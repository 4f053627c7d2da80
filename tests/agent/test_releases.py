"""What `add` stores besides a model: samples to judge on, a metric, smaller models; and how it builds."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import edgeq
from edgeq.agent.building import queue as job_queue
from edgeq.errors import EdgeqError
from edgeq.files import sha256_of
from edgeq.quantizer.jobs import BuildJob
from edgeq.runtime.child import run_job
from edgeq.spec import Spec
from edgeq.store.store import Store
from tests.devices import Device, eventually
from tests.endurance.stores import catch_up, command
from tests.tiny_models import dense_rows, write_classifier, write_dense_onnx, write_samples


def test_a_first_int8_goes_live_before_the_rest_and_the_full_one_replaces_it(stocked, tmp_path, monkeypatch):
    device, seen = Device(tmp_path), []
    device.set_profile(precisions="int8")

    def watch(job, *arguments):
        if isinstance(job, BuildJob):
            model = device.model()
            seen.append((job.request.effort, model and {card["precision"] for card in model["variants"]}))
        return run_job(job, *arguments)

    monkeypatch.setattr(job_queue, "run_job", watch)
    assert command(device, "add", "m", stocked.source, "--data", stocked.samples, "--effort", "normal") == 0
    assert seen == [("fast", None), ("normal", {"float", "int8"})]
    assert not Store(device.state).live("m")[1].variants["int8"].is_provisional


def test_a_build_that_fails_shows_in_the_exit_code_and_in_status_until_it_is_made(
    device, stocked, monkeypatch
):
    def crash(job, *arguments):
        if isinstance(job, BuildJob) and Spec("dynamic") in job.specs:
            raise EdgeqError("The runtime crashed.")
        return run_job(job, *arguments)

    words = ("add", "m", stocked.source, "--data", stocked.samples, "-p", "dynamic")
    with monkeypatch.context() as patch:
        patch.setattr(job_queue, "run_job", crash)
        assert command(device, *words) == 1
    assert "dynamic failed: The runtime crashed." in device.run("status").stdout
    assert command(device, *words) == 0 and device.model()["failed"] == {}


def test_eval_a_metric_and_a_smaller_model_are_kept_with_the_release(stocked, tmp_path):
    device, given = Device(tmp_path), tmp_path / "given"
    device.set_profile(precisions="int8")
    given.mkdir()
    (given / "mine.py").write_text(
        "def closeness(source, variant):\n    return 1 - abs(source - variant).max()\n"
    )
    options = [
        "--eval",
        write_samples(given / "eval.npz", 21, seed=5),
        "--metric",
        f"{given}/mine.py:closeness",
    ]
    options += ["--also", shutil.copy(stocked.source, given / "Twin.tflite")]
    options += ["--also", write_classifier(given / "other.tflite", seed=7)]
    assert (
        command(
            device, "add", "m", stocked.source, "--data", stocked.samples, "--min-quality", "0.98", *options
        )
        == 0
    )
    assert {"twin-float", "twin-int8"} <= set(device.cards()) and "other-float" in device.model()["refused"]
    shutil.rmtree(given)
    device.set_profile(precisions="int8, fp16")
    catch_up(device)
    assert "fp16" in device.cards()
    assert {(card["metric"], card["samples"]) for card in device.cards().values()} == {("closeness", 21)}


def test_the_first_releases_cards_are_judged_again_by_their_task(tmp_path):
    device = Device(tmp_path)
    device.set_profile(precisions="fp16")
    shutil.copytree(Path(__file__).parents[1] / "stability/version-1/store", device.state, symlinks=True)
    files = {path: sha256_of(path) for path in device.state.glob("models/m/releases/*/*.tflite")}
    assert {card["metric"] for card in device.cards().values()} == {None}
    catch_up(device)
    assert all(card["metric"] for card in device.cards().values())
    assert files == {path: sha256_of(path) for path in files}  # judged, and not built again


def test_a_rollback_returns_once(device, stocked, tmp_path):
    assert "no previous model" in device.run("rollback", "m").stderr
    assert command(device, "add", "m", write_classifier(tmp_path / "new.tflite", seed=1), "-p", "fp16") == 0
    assert json.loads(device.run("rollback", "m", "--json").stdout)["models"]["m"]["sha256"] == sha256_of(
        stocked.source
    )
    assert (
        command(device, "rollback", "m") == 2 and device.current().read_bytes() == stocked.source.read_bytes()
    )


def test_an_onnx_model_is_added_switches_under_pressure_and_serves_an_application(tmp_path):
    pytest.importorskip("onnxruntime")
    device, source = (
        Device(tmp_path),
        write_dense_onnx(tmp_path / "dense.onnx", hidden=16384),
    )  # so that memory tells
    device.set_profile(precisions="int8")
    np.savez(tmp_path / "rows.npz", x=dense_rows(48))
    assert command(device, "add", "m", source, "--data", tmp_path / "rows.npz") == 0
    link = device.state / "models/m/current.onnx"
    assert link.read_bytes() == source.read_bytes()
    with device.daemon(), edgeq.Model("m", device.state) as model:
        exact = model(row := dense_rows(1, seed=9))
        device.sense(available_kb=20_000)
        eventually(lambda: model.variant.startswith("int8"))
        assert 0 < np.abs(model(row) - exact).max() < 0.1 * np.abs(exact).max()
    assert link.stat().st_size < source.stat().st_size / 2
