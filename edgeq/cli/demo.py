"""edgeq demo"""

from __future__ import annotations

import argparse
import json
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from edgeq.agent.agent import Agent
from edgeq.agent.building.queue import JobRunner, job_limits
from edgeq.agent.config import Config
from edgeq.agent.deciding.usage import Usage
from edgeq.agent.reports import metrics_document
from edgeq.bundled import bundled_folder
from edgeq.card import Card
from edgeq.cli.cards import print_cards
from edgeq.cli.options import add_shared
from edgeq.cli.output import print_json, progress, say, warn
from edgeq.cli.simulate import clock, print_outcomes
from edgeq.policy.ladder import footprint_bytes
from edgeq.policy.scenarios import load_scenario
from edgeq.policy.simulation import Plant, Switch, simulate, source_card
from edgeq.runtime.job import Job

EXAMPLE = "edgeq demo"
NAME = "meter"
PRECISIONS = ("int8", "int4", "dynamic", "fp16")
SAMPLES = 240
STEP_S = 15.0  # of the simulated day


def configure(parser: argparse.ArgumentParser) -> None:
    add_shared(parser, "json", "profile", "state-dir", "sysroot")


@dataclass(frozen=True)
class DrawJob(Job[None]):
    handler = "edgeq.cli.demo:draw_samples"

    path: Path


def draw_samples(job: DrawJob, emit: object) -> None:
    """Runs in a child, which keeps NumPy out of this process."""
    import numpy as np

    from edgeq.formats.meter_digits import draw_digits

    x, y = draw_digits(SAMPLES, seed=2024)
    np.savez(job.path, x=x, y=y)


def run(arguments: argparse.Namespace) -> None:
    if not arguments.json:
        say("Building a ladder for a model that reads meter digits, and measuring each rung here.")
    with tempfile.TemporaryDirectory(prefix="edgeq-demo-") as folder:
        state_dir = arguments.state_dir or Path(folder, "state")
        config = Config(state_dir, sysroot=arguments.sysroot, profile_flag=arguments.profile or "adaptive")
        agent = Agent(replace(config, gpu=False), lambda _: None)
        cards = _build_ladder(agent, Path(folder, "digits.npz"))
    plant, profile, source = Plant(), replace(agent.monitor.profile, poll_s=STEP_S), source_card(cards)
    day = load_scenario("day", footprint_bytes(source), plant.float_warming_celsius)
    steered = simulate(cards, profile, day, plant)
    if arguments.json:
        decisions = [
            {"at_s": switch.at_s, "reason": switch.decision.reason, "metrics": _metrics(switch)}
            for switch in steered.decisions
        ]
        print_json({"variants": [card.to_json() for card in cards], "decisions": decisions})
        return
    say()
    print_cards(cards)
    say()
    say("A simulated day (cool, hot, low battery, low memory), with each decision and the metrics it sends:")
    for switch in steered.decisions:
        say(f"{clock(switch.at_s)}  {switch.decision.reason}")
        say(f"       {json.dumps(_digest(_metrics(switch)))}")
    say()
    fixed = [card for card in cards if card.name in ("float", "int8")]
    print_outcomes([steered, *(simulate(cards, profile, day, plant, fixed=card) for card in fixed)])
    say("A missed frame costs no energy, so a rung that misses more can seem to use less.")
    say()
    say("Next, with your own model: edgeq add NAME MODEL.tflite --data SAMPLES, then edgeq run.")


def _build_ladder(agent: Agent, samples: Path) -> list[Card]:
    with progress() as show:
        job = JobRunner(replace(job_limits(agent.monitor), low_priority=False), show)
        job.run(DrawJob(samples))
        model = bundled_folder("demo") / "meter.tflite"
        release_id, _ = agent.builder.stage(NAME, model, samples, {}, job, promote=True)
        failures = agent.builder.complete(NAME, release_id, job, PRECISIONS)
    agent.go_live(NAME, release_id)
    release = agent.store.release(NAME, release_id)
    for precision, reason in (release.refused | failures).items():
        warn(f"No {precision}: {reason}")
    return release.cards


def _metrics(switch: Switch) -> dict[str, Any]:
    return metrics_document(switch.snapshot, {NAME: switch.decision}, Usage())


def _digest(metrics: dict[str, Any]) -> dict[str, Any]:
    """The few fields that fit on a line; --json has them all."""
    readings = metrics["snapshot"]
    return {
        "active": metrics["models"][NAME]["active"],
        "celsius": readings["thermal"]["celsius"],
        "battery": readings["battery"]["percent"],
        "charging": readings["battery"]["charging"],
        "available_bytes": readings["memory"]["available_bytes"],
    }
