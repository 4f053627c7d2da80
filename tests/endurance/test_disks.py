"""Disks that fill, turn read-only or rot, and a store at its quota."""

import errno
import itertools
import os
import random
import resource

import pytest

import edgeq
from edgeq.agent.building import queue as job_queue
from edgeq.errors import EdgeqError
from edgeq.files import sha256_of
from edgeq.runtime.child import run_job
from edgeq.store.quota import OverQuota, make_room, used_bytes
from edgeq.store.records import EVICTED
from edgeq.store.store import Store
from tests.endurance.faults import exit_code, fail_from, fork
from tests.endurance.operations import WHOLE_LADDER, Add, Build, Remove, Replace, Switch
from tests.endurance.scale import rounds
from tests.endurance.stores import assert_serves, assert_tidy, catch_up, command, ladder, restore
from tests.tiny_models import images

UNDISTURBED = 50
SLOW = [pytest.param(each, marks=pytest.mark.slow) for each in (Add, Replace, Build)]


@pytest.mark.parametrize("number", [errno.ENOSPC, errno.EROFS], ids=["full", "read-only"])
@pytest.mark.parametrize("kind", [Switch, Remove, *SLOW])
def test_a_disk_that_fails_at_any_step_gives_an_error_and_loses_nothing(
    device, stocked, playback, kind, number
):
    def run(step):
        failures = []
        fail_from(step, number, lambda: failures.append(step))
        code = operation.run()
        return code if failures else UNDISTURBED

    stride = 1 if rounds(0) else 3 if kind in (Switch, Remove) else 11
    with kind(device, stocked, playback.verified) as operation:
        for step in itertools.count(0, stride):
            operation.reset()
            code = exit_code(fork(lambda step=step: run(step)))
            assert code in (0, 1, UNDISTURBED)
            operation.check()
            if code == UNDISTURBED:
                break
    print(f"{step} steps")
    assert step


@pytest.mark.parametrize("number", [errno.ENOSPC, errno.EROFS], ids=["full", "read-only"])
def test_with_no_writes_the_application_still_gets_a_whole_model(device, number):
    assert command(device, "pin", "m", "int8") == 0
    device.current().write_bytes(b"rot")

    def serve():
        fail_from(0, number)
        assert command(device, "run", "--once") == command(device, "status") == 0
        assert edgeq.Model("m", device.state)(images(1)).shape == (1, 4)

    assert exit_code(fork(serve)) == 0


def test_a_variant_that_found_no_room_is_built_once_there_is(device, playback, monkeypatch):
    next(device.state.glob("models/m/releases/*/int8-*.tflite")).unlink()

    def build_with_room_for_records_only():
        resource.setrlimit(resource.RLIMIT_FSIZE, (15_000, 15_000))  # the real worker inherits it
        monkeypatch.setattr(job_queue, "run_job", run_job)
        with pytest.raises(EdgeqError, match="cannot be written"):
            catch_up(device)

    assert exit_code(fork(build_with_room_for_records_only)) == 0
    catch_up(device)
    assert ladder(device) == WHOLE_LADDER


def rot(path, chance):
    content, way = bytearray(path.read_bytes()), chance.choice(("flip", "cut", "zero", "lose"))
    if way == "lose":
        return path.unlink()
    # A version number that rots upwards cannot be told from a newer store's.
    content[chance.randrange(20, len(content))] ^= 1 << chance.randrange(8)
    return path.write_bytes({"flip": content, "cut": content[:-9], "zero": bytes(len(content))}[way])


def test_any_one_damaged_file_is_found_and_the_ladder_comes_back(device, stocked, playback):
    names = sorted(
        path.relative_to(device.state)
        for path in device.state.rglob("*")
        if path.suffix in (".json", ".tflite") and path.parent.name != "cache" and not path.is_symlink()
    )
    assert len(names) == 8
    for seed in range(rounds(len(names), 0.002)):
        restore(device, stocked.state)
        rot(device.state / names[seed % len(names)], random.Random(seed))
        assert edgeq.Model("m", device.state)(images(1)).shape == (1, 4)
        catch_up(device)
        assert assert_serves(device, playback.verified) and ladder(device) == WHOLE_LADDER
        assert_tidy(device)


@pytest.mark.parametrize("damage", [lambda link: None, lambda link: link.write_bytes(b"rot"), os.mkfifo])
def test_a_lost_or_overwritten_link_is_made_again(device, playback, damage):
    device.current().unlink()
    damage(device.current())
    catch_up(device)
    assert assert_serves(device, playback.verified)


def test_a_stray_file_among_the_models_is_left_alone(device, stocked, playback):
    (device.state / "models/notes.txt").write_text("mine")
    assert command(device, "add", "n", stocked.source, "--data", stocked.samples) == 0
    assert set(assert_serves(device)) == {"m", "n"} and (device.state / "models/notes.txt").exists()


@pytest.mark.parametrize("pattern", ["samples/given.npz", "*.tflite", "*.json", "**/*.*"])
def test_what_has_no_second_copy_is_mended_by_adding_the_model_again(device, stocked, playback, pattern):
    for path in device.state.glob(f"models/m/releases/*/{pattern}"):
        path.write_bytes(b"rot")
    for path in device.state.glob("models/m/releases/*/int8-*.tflite"):
        path.unlink()
    assert command(device, "add", "m", stocked.source, "--data", stocked.samples) == 0
    assert assert_serves(device, playback.verified) and ladder(device) == WHOLE_LADDER


def test_at_its_quota_the_store_settles_and_keeps_source_active_rung_and_rollback(device, stocked, playback):
    store, arrival = Store(device.state), stocked.samples.stat().st_size + 2 * stocked.newer.stat().st_size
    assert command(device, "add", "m", stocked.newer, "--data", stocked.samples) == 0
    assert command(device, "pin", "m", "int8") == 0
    rollback = store.release_folder("m", store.entry("m").previous)
    kept = {path: sha256_of(path) for path in (*rollback.glob("*.tflite"), device.current().resolve())}
    # Room for another model only if fp16 goes, and then for no more than one of its variants.
    device.configure(f"store_quota: {(quota := used_bytes(store) + arrival + 3000)}")
    assert command(device, "add", "n", stocked.source, "--data", stocked.samples, "--min-quality", "0.8") == 0
    assert EVICTED in device.model()["refused"].values() and used_bytes(store) <= quota + 10_000
    assert {path: sha256_of(path) for path in kept} == kept
    assert not [event for event in catch_up(device) if event["kind"] in ("build", "refusal")]

    # So far one spare variant was enough. Ask for one byte more, until nothing is left that may go.
    with pytest.raises(OverQuota):
        for _ in range(2 * len(WHOLE_LADDER) + 1):
            make_room(store, 1, quota_bytes=used_bytes(store))
    assert ladder(device) == {"float", "int8"} and {path: sha256_of(path) for path in kept} == kept
