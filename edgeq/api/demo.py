"""The whole job on the built-in model: build a ladder here, then simulate days with it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from edgeq.agent.agent import Agent
from edgeq.agent.building.queue import JobRunner, job_limits
from edgeq.agent.config import Config
from edgeq.agent.reports import metrics_document
from edgeq.api.simulate import Simulation, simulate_cards
from edgeq.bundled import bundled_folder
from edgeq.card import Card
from edgeq.files import PathName
from edgeq.policy.simulation import Switch
from edgeq.progress import Progress
from edgeq.runtime.job import Job
from edgeq.scratch import scratch_folder
from edgeq.store.arrival import Given

NAME = "meter"
PRECISIONS = ("int8", "int4", "dynamic", "fp16")
SAMPLES = 240
STEP_S = 15.0  # of the simulated days
DAWN_S = 6.5 * 3600


@dataclass(frozen=True)
class Demo:
    cards: list[Card]
    refused: dict[str, str]
    day: Simulation
    night: Simulation  # with a goal for the battery

    def to_json(self) -> dict[str, Any]:
        decisions = [
            {"at_s": switch.at_s, "reason": switch.decision.reason, "metrics": metrics_at(switch)}
            for switch in self.day.comparison.steered.decisions
        ]
        return {
            "variants": [card.to_json() for card in self.cards],
            "decisions": decisions,
            "simulations": [self.day.to_json(), self.night.to_json()],
        }


def metrics_at(switch: Switch) -> dict[str, Any]:
    """What a device would send to its fleet at that moment."""
    return metrics_document(switch.snapshot, {NAME: switch.decision}, {})


@dataclass(frozen=True)
class DrawJob(Job[None]):
    handler = "edgeq.api.demo:draw_samples"

    path: Path


def draw_samples(job: DrawJob, emit: object) -> None:
    """Runs in a child, which keeps NumPy out of this process."""
    import numpy as np

    from edgeq.formats.meter_digits import draw_digits

    x, y = draw_digits(SAMPLES, seed=2024)
    np.savez(job.path, x=x, y=y)


def demo(
    *,
    profile: str = "adaptive",
    state_dir: PathName | None = None,
    sysroot: PathName | None = None,
    progress: Callable[[Progress], None] = lambda _: None,
) -> Demo:
    with scratch_folder("edgeq-demo-") as folder:
        config = Config(
            Path(state_dir or folder / "state"),
            sysroot=Path(sysroot) if sysroot else None,
            profile_flag=profile,
            gpu=False,
        )
        agent, samples = Agent(config, lambda _: None), folder / "digits.npz"
        job = JobRunner(replace(job_limits(agent.monitor), low_priority=False), progress)
        job.run(DrawJob(samples))
        model = bundled_folder("demo") / "meter.tflite"
        release_id, _ = agent.builder.stage(NAME, Given(model, samples), job, promote=True)
        failures = agent.builder.complete(NAME, release_id, job, PRECISIONS)
        agent.go_live(NAME, release_id)
        release = agent.store.release(NAME, release_id)
    by_day = replace(agent.monitor.profile, poll_s=STEP_S)
    by_night = replace(by_day, battery_last_for_s=None, battery_last_until_s=DAWN_S)
    return Demo(
        release.cards,
        release.refused | failures,
        simulate_cards(release.cards, by_day, "day"),
        simulate_cards(release.cards, by_night, "long-night"),
    )
