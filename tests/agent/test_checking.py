"""edgeq.Model checks its rung on real inputs. The tiny classifier's int8 clips the glaring ones."""

import shutil
import weakref
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import edgeq
from edgeq.client.rungs import StoredRungs
from edgeq.runtime.interpreter import Session
from edgeq.store.appearances import read_appearances
from edgeq.store.checks import read_checks
from edgeq.store.control import ask_daemon
from edgeq.store.memory_limits import MemoryLimits, read_memory_limits, save_memory_limits
from edgeq.store.store import Store
from tests.devices import Device, eventually
from tests.stateful_models import running_sum_of_features
from tests.tiny_models import SHAPE, dense_rows, images, save, write_dense_onnx
from tests.vision_models import CELL, CELLS, SIDE, detector

USUAL, DIM, GLARING = images(200, seed=1), images(200, seed=2) / 4, images(200, seed=3) * 30
STORED = Path(__file__).parents[1] / "stability/version-1"


@pytest.fixture(scope="module")
def on_int8(stocked, tmp_path_factory):
    device = Device(tmp_path_factory.mktemp("on_int8"), copy_of=stocked)
    device.json("pin", "m", "int8")
    return device


@pytest.fixture
def device(on_int8, tmp_path):
    return Device(tmp_path, copy_of=on_int8)


@pytest.fixture
def sources(monkeypatch):
    """A weak reference to each source that was loaded for a check."""
    loaded, load = [], StoredRungs.source

    def watched(rungs, release):
        loaded.append(weakref.ref((rung := load(rungs, release)).loaded))
        return rung

    monkeypatch.setattr(StoredRungs, "source", watched)
    return loaded


def rung_after(model, inputs):
    for each in inputs:
        model(each)
    return model.variant


def still(picture, count=100):
    return picture + np.random.default_rng(0).normal(0, picture.std() / 50, (count, *picture.shape))


@pytest.mark.parametrize("reuse", [False, True])
def test_a_wrong_rung_is_left_within_50_calls(device, stocked, reuse):
    with edgeq.Model("m", device.state, reuse=reuse) as model:
        assert rung_after(model, USUAL[:32]) == "int8"
        assert rung_after(model, GLARING[:16].repeat(3, 0)) == "float"
        assert np.allclose(model(GLARING[99]), Session(stocked.source).run([GLARING[99:100]])[0], atol=1e-5)


@pytest.mark.slow
def test_adding_again_rebuilds_an_earlier_versions_rungs_once_one_was_wrong(device, stocked):
    store = Store(device.state)
    release = store.live("m")[1]
    int8 = release.variants["int8"]
    old = replace(int8, cards=tuple(replace(card, scenes=None) for card in int8.cards))
    with store.locked():
        store.save_release("m", replace(release, variants=release.variants | {"int8": old}))
    device.json("add", "m", stocked.source, "--data", stocked.samples)
    assert device.cards()["int8"]["scenes"] is None
    with edgeq.Model("m", device.state) as model:
        assert rung_after(model, GLARING[:50]) == "float"
    device.json("add", "m", stocked.source, "--data", stocked.samples)
    assert device.cards()["int8"]["scenes"] == int8.cards[0].scenes > 0


def test_with_no_daemon_the_store_remembers_the_finding_and_no_input(device):
    before = set(device.files())
    with edgeq.Model("m", device.state) as model:
        rung_after(model, GLARING[:50])
    assert {path.name for path in set(device.files()) - before} == {"checks.json", "appearances.json"}
    (finding,) = device.model()["wrong"]
    assert finding["rung"] == "int8" and finding["quality"] < finding["needed"]
    assert device.variant() == "float" and device.current().resolve().name.startswith("float")
    assert "int8 was wrong on real inputs" in device.run("status").stdout
    for _ in range(2):
        with device.daemon():
            assert "the pin to int8 is not followed" in device.model()["reason"]
    assert device.log.read_text().count(finding["message"]) == 1
    with edgeq.Model("m", device.state) as model:
        assert model.variant != "int8"


def test_a_daemon_hears_from_an_application_that_cannot_write_and_never_goes_back(device, monkeypatch):
    monkeypatch.setattr(Store, "is_owned", lambda _: False)
    with edgeq.Model("m", device.state) as model:
        assert rung_after(model, GLARING[:50]) == "float" and device.variant() == "int8"
        with device.daemon():
            eventually(lambda: device.variant() != "int8")
    assert "int8 was wrong on real inputs" in device.log.read_text()
    device.sense(celsius=95, available_kb=20_000)
    after_restart = device.json("unpin", "m")["models"]["m"]
    assert after_restart["wrong"] and not after_restart["active"].startswith("int8")


def test_the_rung_after_a_wrong_one_must_pass_before_it_answers(device, stocked):
    source = Session(stocked.source)

    def errors(model, inputs):
        return [np.abs(model(each) - source.run([each[None]])[0]).max() for each in inputs]

    with edgeq.Model("m", device.state) as model:
        assert rung_after(model, GLARING[:50]) == "float"
        device.json("pin", "m", "fp16")
        eventually(lambda: model.variant == "fp16")
        assert max(errors(model, GLARING[:3])) == 0 < max(errors(model, GLARING))
        assert model.variant == "fp16"


def test_ordinary_inputs_never_load_the_source(device, sources):
    with edgeq.Model("m", device.state) as model:
        assert rung_after(model, images(2000, seed=4)) == "int8" and not sources


def test_a_condition_that_passes_is_remembered_and_does_not_vouch_for_another(device, sources):
    with edgeq.Model("m", device.state) as model:
        assert rung_after(model, np.tile(DIM, (3, 1, 1, 1))) == "int8"
        trials = len(sources)
        assert rung_after(model, DIM) == "int8" and len(sources) == trials > 0
        assert not any(source() for source in sources)
        assert rung_after(model, GLARING[:50]) == "float"


def test_still_scenes_and_a_covered_lens_do_not_cost_a_good_rung(device, sources):
    with edgeq.Model("m", device.state) as model:
        assert rung_after(model, np.full((100, *SHAPE), -1.0) / 100) == "int8" and not sources
        assert {rung_after(model, still(picture)) for picture in DIM[:20]} == {"int8"} and sources


def test_a_source_that_does_not_fit_is_not_loaded_and_status_says_so(device, sources):
    device.configure("memory_budget: 1kB")
    device.json("run", "--once")
    with edgeq.Model("m", device.state) as model:
        assert rung_after(model, GLARING) == "int8" and not sources
    assert "did not fit in 'memory_budget'" in device.run("status").stdout
    save_memory_limits(Store(device.state), MemoryLimits(keep_free_bytes=2**60))
    with edgeq.Model("m", device.state) as model:
        assert rung_after(model, GLARING) == "int8" and not sources
    assert device.model()["check_limit"]["kind"] == "memory"


@pytest.mark.parametrize(
    "broken", ["edgeq.client.rungs.StoredRungs.source", "edgeq.client.checking.trial.LiveTrial.add"]
)
def test_a_check_that_fails_costs_no_call(device, monkeypatch, broken):
    def fail(*_):
        raise MemoryError

    monkeypatch.setattr(broken, fail)
    with edgeq.Model("m", device.state) as model:
        assert all(model(each).shape == (1, 4) for each in GLARING)
    assert device.model()["check_limit"]["kind"] == "failure"


def test_with_its_samples_unreadable_the_first_inputs_are_checked(device, sources):
    shutil.rmtree(next(device.state.glob("models/m/releases/*/samples")))
    with edgeq.Model("m", device.state) as model:
        assert rung_after(model, USUAL) == "int8" and sources
        assert rung_after(model, GLARING[:50]) == "float"


def test_a_report_cannot_rule_out_the_source_or_another_file(device):
    finding = {"quality": 0.1, "needed": 0.9, "divergence_ratio": 50, "scenes": 9}
    wrong = [finding | {"rung": rung, "sha256": device.model()["sha256"]} for rung in ("float", "int8")]
    with device.daemon():
        assert ask_daemon(device.state, "report", model="m", wrong=wrong)["rung"] == "int8"
        assert ask_daemon(device.state, "report", model="m", wrong=[{"rung": "int8"}]) is None
        ask_daemon(device.state, "report", model="m", check_limit="state")
        assert device.model()["wrong"] == [] and device.model()["check_limit"]["kind"] == "state"


def test_the_stored_examples_are_read(tmp_path):
    folder = (store := Store(tmp_path)).release_folder("m", "r")
    shutil.copytree(STORED / "checking", folder)
    shutil.copy(folder / "memory.json", tmp_path)
    assert read_checks(store, "m", "r").wrong[0].rung == "int8"
    assert np.shape(read_appearances(folder)["samples/given.npz"]) == (2, 1, 6)
    assert read_memory_limits(store) == MemoryLimits(64_000_000, 80_000_000)


def added(tmp_path, model, *options, rung="int8"):
    device = Device(tmp_path / "other")
    device.json("add", "m", model, "-p", rung, *options)
    device.json("pin", "m", rung)
    return device


@pytest.mark.slow
def test_a_rung_that_is_built_anew_runs_again(device, stocked, tmp_path):
    with edgeq.Model("m", device.state) as model:
        assert rung_after(model, GLARING[:50]) == "float"
        np.savez(tmp_path / "glaring.npz", x=GLARING[100:])
        device.json("add", "m", stocked.source, "--data", tmp_path / "glaring.npz", "-p", "int8")
        eventually(lambda: model.variant == "int8")
        assert rung_after(model, GLARING[:100]) == "int8" and device.model()["wrong"] == []


@pytest.mark.slow
def test_an_onnx_model_of_plain_values_is_checked(tmp_path):
    np.savez(tmp_path / "rows.npz", x=dense_rows(64))
    # At the usual floor, mending can leave the activations float, and then large inputs do no harm.
    options = ("--data", tmp_path / "rows.npz", "--min-quality", "0.8")
    device = added(tmp_path, write_dense_onnx(tmp_path / "m.onnx"), *options)
    with edgeq.Model("m", device.state) as model:
        assert rung_after(model, dense_rows(200, seed=1)) == "int8"
        assert rung_after(model, dense_rows(50, seed=2) * 30) == "float"


@pytest.mark.slow
def test_a_folder_of_pictures_is_summarised_by_the_application_or_for_it(stocked, tmp_path, sources):
    (folder := tmp_path / "pictures").mkdir()
    for number, picture in enumerate(images(64)):
        Image.fromarray((picture * 127.5 + 127.5).astype(np.uint8)).save(folder / f"{number}.png")
    device = added(tmp_path, stocked.source, "--data", folder)
    with edgeq.Model("m", device.state) as model:
        assert rung_after(model, USUAL) == "int8" and not sources
    (file,) = device.state.glob("models/m/releases/*/appearances.json")
    summaries = file.read_bytes()
    file.unlink()
    device.configure("share_with_group: true")
    with device.daemon():
        assert eventually(file.exists) and file.read_bytes() == summaries


@pytest.mark.slow
def test_empty_frames_neither_cost_a_detector_its_rung_nor_keep_the_source_loaded(tmp_path, sources):
    rng = np.random.default_rng(0)
    empty = rng.uniform(0, 0.03, (300, SIDE, SIDE, 3)).astype(np.float32)
    squares = empty[:64].copy()
    for picture in squares:
        for row, column in rng.integers(0, CELLS, (6, 2)) * CELL:
            picture[row : row + CELL, column : column + CELL, 0] = rng.uniform(0.4, 0.5)
    np.savez(tmp_path / "squares.npz", x=squares)
    device = added(tmp_path, save(detector(), tmp_path / "m.tflite"), "--data", tmp_path / "squares.npz")
    with edgeq.Model("m", device.state) as model:
        assert rung_after(model, empty * 4) == "int8" and len(sources) == 1 and not sources[0]()
        assert rung_after(model, squares) == "int8" and device.model()["check_limit"] is None


@pytest.mark.slow
def test_status_says_what_cannot_be_checked_of_a_model_with_state(tmp_path, sources):
    device = added(tmp_path, save(running_sum_of_features(), tmp_path / "m.tflite"), rung="fp16")
    with edgeq.Model("m", device.state) as model:
        assert rung_after(model, np.ones((100, 512))) == "fp16" and not sources
    assert "it keeps state inside" in device.run("status").stdout
