import shutil
import time
from pathlib import Path

import numpy as np
import pytest

from edgeq.runtime.appearance import appearance_of
from edgeq.runtime.variety import kinds
from edgeq.store.captured import Consent, input_file, places_per_scene, set_consent
from edgeq.store.input_file import stored_calls, write_calls
from edgeq.store.input_ring import InputRing
from edgeq.store.store import CAPTURED, Store
from tests.tiny_models import images

COUNT = 32
EXAMPLES = Path(__file__).with_name("kept-inputs-1")


@pytest.fixture
def folder(tmp_path):
    store = Store(tmp_path)
    store.folder("m").mkdir(parents=True)
    set_consent(store, "m", Consent(COUNT, every_s=0, shared=False))
    return store.folder("m") / CAPTURED


def still(count, brightness):
    noise = np.random.default_rng(0).normal(0, 0.002, (count, 12, 12, 3))
    return (images(1) * brightness - 1 + noise).astype(np.float32)


def play(folder, frames):
    """As a new process would. Returns how many files it wrote."""
    ring, writes = InputRing(folder), 0
    for frame in frames:
        before = {path.stat().st_ino for path in folder.iterdir()}
        ring.offer([frame[None]], 0)
        ring.save()
        writes += before != {path.stat().st_ino for path in folder.iterdir()}
    return writes


def kept_by_day(folder):
    return sum(np.load(path)["arr_0"].mean() > -0.9 for path in folder.glob("input-*"))


@pytest.mark.parametrize("brightness", [0.05, 0])
def test_a_long_night_with_restarts_takes_one_scenes_places_and_writes_no_more(folder, brightness):
    play(folder, images(COUNT))
    writes = sum(play(folder, part) for part in np.split(still(150, brightness), 3))
    assert writes == COUNT - kept_by_day(folder) == places_per_scene(COUNT)


def test_the_day_gets_into_a_set_that_a_night_has_filled(folder):
    play(folder, still(COUNT, 0.05))
    play(folder, images(60))
    assert kept_by_day(folder) == COUNT - places_per_scene(COUNT)


def test_stored_files_keep_their_places_but_not_damaged_ones_or_another_models(folder):
    for slot, name in enumerate(("without-appearance.npz", "with-appearance.npz")):
        shutil.copy(EXAMPLES / name, input_file(folder, slot))
    input_file(folder, 2).write_bytes(b"rot")
    np.savez(input_file(folder, 3), np.zeros((1, 5), np.float32))
    play(folder, frames := images(2, seed=1))
    found = [stored_calls(np.load(input_file(folder, slot)))[0][0][0] for slot in range(4)]
    assert np.array_equal(found, [*images(2), *frames])


def test_a_call_that_began_during_a_save_is_still_wanted(folder):
    ring, began_s = InputRing(folder), time.perf_counter()
    ring.offer([images(1)], began_s)
    ring.save()
    assert began_s >= ring.wants_at


def test_a_short_night_is_a_kind_of_scene_of_its_own():
    looks = np.stack([appearance_of([frame[None]]) for frame in (*images(100), *still(8, 0.05))])
    groups = [sorted(group) for group in kinds(looks, 8)]
    assert list(range(100, 108)) in groups and sorted(np.concatenate(groups)) == list(range(108))


def test_a_first_set_wants_the_calls_that_come_while_it_writes(folder, monkeypatch):
    consent = Consent(COUNT, every_s=60, shared=False).for_found_model(10**9, is_first_set=True)
    set_consent(Store(folder.parents[2]), "m", consent)
    ring, frames, pauses = InputRing(folder), images(2), []

    def write_during_a_call(*arguments):
        ring.offer([frames[1:]], now := time.perf_counter())
        pauses.append(ring.wants_at - now)
        write_calls(*arguments)

    monkeypatch.setattr("edgeq.store.input_ring.write_calls", write_during_a_call)
    ring.offer([frames[:1]], 0)
    ring.save()
    assert pauses == [0]
