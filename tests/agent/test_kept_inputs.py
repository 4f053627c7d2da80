"""Kept inputs add to a model's samples. They never replace them, and never cost what was already good."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import edgeq
from edgeq.agent.agent import Agent
from edgeq.agent.building.drift import Drift
from edgeq.agent.building.queue import JobRunner, job_limits
from edgeq.agent.building.renewal import objection_on_kept, objection_on_samples
from edgeq.agent.config_loader import load_config
from edgeq.card import KEPT_INPUTS
from edgeq.policy.profile import Profile
from edgeq.store.arrival import samples_sha256
from edgeq.store.captured import Consent, input_file, set_consent
from edgeq.store.checksummed import read_checksummed
from edgeq.store.records import Release
from edgeq.store.store import CAPTURED, Store
from tests.devices import card, eventually
from tests.tiny_models import classifier, images, save

COUNT = 32


def release_of(device, name="m"):
    return Store(device.state).live(name)[1]


def check_on(device, frames, name="m"):
    """The daemon's check, on these as the application's files. Returns its messages."""
    device.configure(f"models: {{{name}: {{keep_inputs: {COUNT}}}}}")
    events = []
    agent = Agent(load_config(device.config), events.append)
    set_consent(agent.store, name, Consent(COUNT, 60, False))
    for slot, frame in enumerate(frames):
        np.savez(input_file(agent.store.folder(name) / CAPTURED, slot), frame[None].astype(np.float32))
    drift, release_id = (
        Drift(agent.store, agent.monitor, agent.builder, events.append),
        release_of(device, name).id,
    )
    assert drift.is_due(name, release_id)
    drift.check(name, release_id, JobRunner(job_limits(agent.monitor)))
    assert not drift.is_due(name, release_id)
    return " ".join(each["message"] for each in events)


def test_a_still_night_on_which_the_rungs_do_well_changes_nothing(device):
    before = release_of(device)
    night = images(1) * 0.1 + np.random.default_rng(0).normal(0, 0.002, (COUNT, 12, 12, 3))
    assert check_on(device, night) == "" and release_of(device) == before


def test_a_new_variant_must_lose_nothing_and_gain_on_the_worst_kind_of_scene():
    assert objection_on_kept([0.995, 0.7], [0.99, 0.98]) is None
    assert "0.950 on one kind of scene" in objection_on_kept([0.995, 0.7], [0.95, 0.98])
    assert "no better" in objection_on_kept([0.995, 0.7], [0.995, 0.7])

    def objection(old, new):
        return objection_on_samples(*(card("int8", each, metric="miou") for each in (old, new)), Profile())

    assert objection(0.998, 0.995) is None and objection(0.97, 0.968) is None
    assert objection(0.998, 0.991) and objection(0.991, 0.989)


def test_a_stored_release_with_kept_inputs_is_still_read():
    release = read_checksummed(
        Path(__file__).parents[1] / "store/kept-inputs-1/release.json", Release.from_json
    )
    assert release.samples == "samples/given.npz" and release.kept.startswith("samples/kept-")
    assert release.variants["int8"].renewed_to > 0.9


@pytest.mark.slow
def test_a_rung_that_cannot_serve_both_old_and_new_inputs_stays_and_is_not_tried_again(device, stocked):
    # Mending could serve both by leaving activations float, and so could a ReLU6 after float first layers.
    unbounded = save(classifier(clip="relu"), device.folder / "unbounded.tflite")
    device.json("add", "m", unbounded, "--data", stocked.samples, "-p", "int8", "--min-quality", "0")
    before = release_of(device)
    glaring = images(COUNT, seed=1) * 300
    assert "int8 is not replaced" in check_on(device, glaring)
    after = release_of(device)
    assert (after.samples, after.variants["int8"].file) == (before.samples, before.variants["int8"].file)
    assert after.card("int8").worst_condition == KEPT_INPUTS and after.card("int8").worst_quality < 0.9
    assert check_on(device, glaring) == ""


@pytest.mark.slow
def test_a_model_with_no_samples_gets_its_int8_from_kept_inputs(device, stocked):
    edgeq.add("bare", stocked.source, config=device.config)
    assert "serve as them" in check_on(device, images(COUNT), "bare")
    cards = edgeq.add("bare", stocked.source, config=device.config).models["bare"].variants
    assert "int8" in [each.name for each in cards] and {each.quality_basis for each in cards} == {"agreement"}


@pytest.mark.slow
def test_samples_that_an_earlier_release_replaced_come_back_with_their_eval(device, stocked, tmp_path):
    store, day = Store(device.state), {"data": stocked.samples, "eval": images(24, seed=5)}
    edgeq.add("given", stocked.source, **day, config=device.config)
    np.savez(night := tmp_path / "night.npz", x=images(COUNT, seed=1) * 0.02)
    given, seen = release_of(device, "given"), "samples/seen-01234567.npz"
    shutil.copy(night, store.release_folder("given", given.id) / seen)
    spoilt = replace(
        given,
        samples=seen,
        samples_sha256=samples_sha256(night),
        options=replace(given.options, eval=None),
        variants={key: replace(each, samples=seen) for key, each in given.variants.items()},
    )
    store.save_release("given", spoilt)
    with device.daemon():
        eventually(
            lambda: all(
                each.samples == given.samples for each in release_of(device, "given").variants.values()
            )
        )
    restored = release_of(device, "given")
    assert restored.options == given.options and restored.card("int8").samples == 24
    assert (store.release_folder("given", given.id) / restored.kept).read_bytes() == night.read_bytes()


@pytest.mark.slow
def test_damaged_kept_inputs_are_forgotten_and_block_no_build(device, stocked):
    store, release = Store(device.state), release_of(device)
    store.save_release("m", replace(release, kept="samples/kept-gone.npz", kept_sha256="0"))
    edgeq.add("m", stocked.source, data=stocked.samples, precision="dynamic", config=device.config)
    assert release_of(device).kept is None and release_of(device).card("dynamic")
