"""The whole job on a built-in program: run it, build its model's ladder, and run it again for less."""

from __future__ import annotations

import json
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from edgeq.agent.agent import Agent
from edgeq.agent.building.queue import JobRunner, job_limits
from edgeq.agent.config_loader import load_config
from edgeq.agent.reports import metrics_document
from edgeq.agent.status import Document
from edgeq.api.models import build_now
from edgeq.api.simulate import Simulation, simulate_cards
from edgeq.bundled import bundled_folder
from edgeq.card import Card
from edgeq.errors import EdgeqError
from edgeq.files import PathName, sha256_of
from edgeq.policy.simulation import Switch
from edgeq.progress import Progress
from edgeq.runtime.job import Job
from edgeq.scratch import scratch_folder
from edgeq.store.found import name_of

NAME = "meter"
PRECISIONS = ("int8", "int4", "dynamic", "fp16")
FRAMES = 1000
STEP_S = 15.0  # of the simulated days
DAWN_S = 6.5 * 3600


@dataclass(frozen=True)
class BeforeAndAfter:
    """The program on a recording that took no part in the build: alone, and under `exec --reuse`."""

    frames: int
    digits: int
    same_digits: int
    cpu_s_alone: float
    cpu_s: float
    rung: str


@dataclass(frozen=True)
class Demo:
    cards: list[Card]
    refused: dict[str, str]
    program: BeforeAndAfter
    day: Simulation
    night: Simulation  # with a goal for the battery

    def to_json(self) -> Document:
        decisions = [
            {"at_s": switch.at_s, "reason": switch.decision.reason, "metrics": metrics_at(switch)}
            for switch in self.day.comparison.steered.decisions
        ]
        return {
            "variants": [card.to_json() for card in self.cards],
            "decisions": decisions,
            "simulations": [self.day.to_json(), self.night.to_json()],
            "program": asdict(self.program),
        }


def metrics_at(switch: Switch) -> Document:
    """What a device would send to its fleet at that moment."""
    return metrics_document(switch.snapshot, {NAME: switch.decision}, {})


@dataclass(frozen=True)
class DrawJob(Job[None]):
    handler = "edgeq.api.demo:draw_recordings"

    paths: tuple[Path, ...]


def draw_recordings(job: DrawJob, emit: object) -> None:
    """Runs in a child, which keeps NumPy out of this process."""
    import numpy as np

    from edgeq.formats.meter_digits import draw_recording

    for seed, path in enumerate(job.paths):
        np.save(path, draw_recording(FRAMES, seed))


def _read_meter(recording: Path, prefix: Sequence[str] = ()) -> tuple[float, list[int]]:
    """The program's CPU seconds, and every digit that it read."""
    command = [*prefix, sys.executable, str(bundled_folder("demo") / "read_meter.py"), str(recording)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        last_words = done.stderr.strip().rpartition("\n")[2]
        raise EdgeqError(f"The demo's program failed ({last_words}). 'edgeq doctor' names the fix.")
    result = json.loads(done.stdout)
    return result["cpu_s"], [digit for reading in result["readings"] for digit in reading]


def demo(
    *,
    profile: str = "adaptive",
    state_dir: PathName | None = None,
    sysroot: PathName | None = None,
    progress: Callable[[Progress], None] = lambda _: None,
) -> Demo:
    with scratch_folder("edgeq-demo-") as folder:
        (config := folder / "config.yaml").write_text("version: 1")  # and not the device's own
        settings = load_config(config, profile, state_dir or folder / "state", sysroot)
        agent = Agent(settings, lambda _: None)
        flags = [f"--config={config}", f"--profile={profile}", f"--state-dir={settings.state_dir}"]
        flags += [f"--sysroot={sysroot}"] if sysroot else []
        under_exec = [sys.executable, "-m", "edgeq", "exec", *flags]
        job = JobRunner(replace(job_limits(agent.monitor), low_priority=False), progress)
        job.run(DrawJob((first := folder / "first.npy", later := folder / "later.npy")))

        progress(Progress("running the program under 'edgeq exec'"))
        _read_meter(first, [*under_exec, "--"])
        if (name := name_of(agent.store, sha256_of(bundled_folder("demo") / "meter.tflite"))) is None:
            raise EdgeqError(f"{agent.store.root}: the model could not be stored. Use another --state-dir.")
        failures = build_now(agent, name, job, PRECISIONS)
        rung = agent.settle()["models"][name]["active"]

        progress(Progress("running it again, alone and under 'edgeq exec --reuse'"))
        cpu_s_alone, wanted = _read_meter(later)
        cpu_s, readings = _read_meter(later, [*under_exec, "--reuse", "--"])
        release = agent.store.live(name)[1]
    same = sum(ours == theirs for ours, theirs in zip(readings, wanted, strict=True))
    by_day = replace(agent.monitor.profile, poll_s=STEP_S)
    by_night = replace(by_day, battery_last_for_s=None, battery_last_until_s=DAWN_S)
    return Demo(
        release.cards,
        release.why_absent | failures,
        BeforeAndAfter(FRAMES, len(wanted), same, cpu_s_alone, cpu_s, rung),
        simulate_cards(release.cards, by_day, "day"),
        simulate_cards(release.cards, by_night, "long-night"),
    )
