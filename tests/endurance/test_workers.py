"""Workers that die, hang or starve."""

import os
import time
from dataclasses import replace
from types import SimpleNamespace

import pytest

from edgeq.agent.building import queue as job_queue
from edgeq.agent.building.queue import Chore, JobQueue
from edgeq.errors import EdgeqError
from edgeq.quantizer.jobs import BuildJob
from edgeq.runtime import child
from edgeq.runtime.child import JobDied, Limits, run_job
from edgeq.spec import Spec
from tests.devices import Device, eventually
from tests.endurance.bad_jobs import BadJob
from tests.endurance.operations import WHOLE_LADDER
from tests.endurance.stores import assert_serves, assert_tidy, catch_up, command, ladder, start_agent

PLAIN = Limits(low_priority=False)


@pytest.mark.parametrize(
    ("job", "limits", "message"),
    [
        ("killed", PLAIN, "lack of memory"),
        ("aborting", PLAIN, "crashed"),
        ("greedy", replace(PLAIN, memory_bytes=60_000_000), "memory limit"),
        *((each, replace(PLAIN, seconds=0.4), "time limit") for each in ("asleep", "spinning_in_a_fork")),
    ],
)
def test_a_bad_end_costs_one_variant_until_the_next_try(
    device, stocked, playback, monkeypatch, capsys, job, limits, message
):
    def run(request, *rest):
        if isinstance(request, BuildJob) and Spec("int8") in request.specs:
            playback(replace(request, specs=request.specs[: request.specs.index(Spec("int8"))]), *rest)
            run_job(BadJob(job), limits)
        return playback(request, *rest)

    assert command(device, "remove", "m") == 0
    with monkeypatch.context() as patch:
        patch.setattr(job_queue, "run_job", run)
        assert command(device, "add", "m", stocked.source, "--data", stocked.samples) == 1
    assert message in capsys.readouterr().err
    assert assert_serves(device, playback.verified) and ladder(device) == {"float", "fp16"}
    catch_up(device)
    assert_tidy(device)
    assert ladder(device) == WHOLE_LADDER


def test_time_spent_waiting_for_a_core_does_not_count(monkeypatch):
    """The job really runs. The watcher's clock runs 100,000 times faster, as if it got that little CPU."""
    looks, clock = [], SimpleNamespace(monotonic=time.monotonic)

    def speed_up(event):
        looks.append(started := time.monotonic())
        clock.monotonic = lambda: started + (time.monotonic() - started) * 100_000

    def has_looked_enough():
        looks.extend(looks[:1])
        return len(looks) > 5

    monkeypatch.setattr(child, "time", clock)
    with pytest.raises(JobDied, match="cancelled"):
        run_job(BadJob("spinning"), replace(PLAIN, seconds=600), speed_up, should_cancel=has_looked_enough)


def test_a_person_at_the_terminal_is_not_left_to_idle_time(tmp_path, stocked, monkeypatch):
    device, seen = Device(tmp_path), []
    device.config.write_text("state_dir: state\nsysroot: board\n")

    def run(job, limits, *_):
        seen.append(run_job(BadJob("priority"), limits))
        raise EdgeqError("That is all.")

    monkeypatch.setattr(job_queue, "run_job", run)
    assert command(device, "add", "m", stocked.source) == 1
    assert seen == [(min(os.nice(0) + 5, 19), os.sched_getscheduler(0))]


def test_work_that_always_fails_is_tried_ever_more_rarely(device, monkeypatch):
    now, events = [0.0], []
    monkeypatch.setattr(job_queue, "time", SimpleNamespace(monotonic=lambda: now[0]))
    queue = JobQueue(start_agent(device).monitor, events.append, lambda: None)
    for now[0] in range(0, 3 * 86400, 30):
        if queue.offer(Chore("build", "m", lambda job: 1 / 0)):
            eventually(lambda: queue.idle)
    assert [event["retry_s"] // 60 for event in events] == [1, 4, 16, 64, 256, 1024, 1440, 1440, 1440]
