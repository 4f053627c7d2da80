"""Seeded sequences of orders and mishaps. At rest, each real daemon runs what it should, and says so.

What it should run comes from a model of the manual's rules, which shares no code with the operator.
`scripts/endure tests/fleet/test_sequences.py` runs 200 sequences of each kind.
"""

import os
import random
import signal
import time
from contextlib import suppress
from dataclasses import dataclass, field

import pytest

from tests.broker import wait_for
from tests.endurance.faults import exit_code, fork
from tests.endurance.scale import rounds

STEPS = 10
MISHAPS = 6
QUICK_SEEDS = (2, 5)  # between them, a wipe follows a failed probation and a local rollback
FRAGILE = 2
PATIENCE_S = 60


@dataclass
class Wanted:
    releases: list = field(default_factory=list)  # of (model, samples); the last one should run
    pin: str | None = None
    profile: str = "quick"


class Sequence:
    def __init__(self, yard, seed):
        self.yard, self.chance, self.story = yard, random.Random(seed), []
        self.boxes = {name: yard.box(name) for name in ("a", "b", "c")}
        self.wanted = {name: Wanted() for name in self.boxes}
        self.forgotten = set()
        for name in ("one", "two"):
            (yard.folder / f"{name}.yaml").write_text("extends: a/quick.yaml\n")

    def step(self):
        kinds = {
            self.deploy: 5,
            self.halt: 2,
            self.kill_the_operator: 3,
            self.deploy_a_bad_model: 1,
            self.rollback: 3,
            self.pin: 2,
            self.set_profile: 1,
            self.remove: 1,
            self.forget: 0.4,
            self.remove_on_the_device: 1,
            self.wipe: 2,
            self.kill_a_device: 3,
            self.restart_the_broker: 1,
        }
        (kind,) = self.chance.choices(list(kinds), list(kinds.values()))
        self.story.append([kind.__name__])
        kind()

    def pick(self, options):
        self.story[-1].append(choice := self.chance.choice(list(options)))
        return choice

    def targets(self, one_must_be_on=False):
        names = sorted(self.chance.sample(list(self.boxes), self.chance.randint(1, len(self.boxes))))
        self.story[-1].append(names)
        if one_must_be_on and not any(self.boxes[name].pid for name in names):
            self.boxes[names[0]].start()
        return names

    def new_release(self):
        return self.pick((0, 1)), self.pick((0, 1))

    def note_deployed(self, names, release):
        for name in names:
            self.wanted[name].releases = [*self.wanted[name].releases[-1:], release]

    def deploy(self):
        names, release = self.targets(one_must_be_on=True), self.new_release()
        ran = self.yard.deploy(*release, "--device", ",".join(names))
        assert ran.code == 0, ran
        self.note_deployed(names, release)

    def deploy_a_bad_model(self):
        ran = self.yard.deploy(FRAGILE, 0, "--device", ",".join(self.targets(one_must_be_on=True)))
        assert ran.json["status"] == "halted", ran

    def halt(self):
        names, release = self.targets(one_must_be_on=True), self.new_release()
        ran = self.yard.deploy(*release, "--device", ",".join(names), "--pause")
        if ran.json["status"] == "done":  # only one was on
            self.note_deployed(names, release)
            return
        if self.pick((True, False)):
            self.kill_a_device()
        assert self.yard.fleet("halt", "--json").json["status"] == "halted"

    def kill_the_operator(self):
        names, release = self.targets(one_must_be_on=True), self.new_release()
        before = len(self.history())
        operator = fork(lambda: self.yard.deploy(*release, "--device", ",".join(names)).code)
        time.sleep(self.pick((0.02, 0.05, 0.1, 0.2, 0.3, 0.5)))
        os.kill(operator, signal.SIGKILL)
        exit_code(operator)
        self.yard.fleet(self.pick(("resume", "halt")))
        if len(changes := self.history()) > before and changes[-1]["status"] != "halted":
            assert changes[-1]["status"] == "done", changes[-1]
            self.note_deployed(names, release)

    def history(self):
        return self.yard.fleet("history", "--last", "100", "--json").json["changes"]

    def send(self, words):
        """Whether each target took it."""
        names = self.targets()
        for name in names:
            if words.startswith("rollback") and not self.wanted[name].releases:
                self.boxes[name].start()  # with nothing deployed it is a one-off order, which would time out
        outcomes = self.yard.send(words, "--device", ",".join(names)).json["devices"]
        assert all(each["status"] in ("done", "failed", "sent") for each in outcomes.values()), outcomes
        return {name: each["status"] != "failed" for name, each in outcomes.items()}

    def rollback(self):
        for name, was_taken in self.send("rollback m").items():
            releases = self.wanted[name].releases
            assert was_taken == (len(releases) == 2)
            del releases[1:]

    def pin(self):
        rung = self.pick(("int8", "float", None))
        for name, was_taken in self.send(f"pin m {rung}" if rung else "unpin m").items():
            if was_taken:
                self.wanted[name].pin = rung

    def set_profile(self):
        profile = self.pick(("one", "two"))
        for name, was_taken in self.send(f"set-profile {self.yard.folder / profile}.yaml").items():
            assert was_taken
            self.wanted[name].profile = profile

    def remove(self):
        for name, was_taken in self.send("remove m").items():
            assert was_taken or not self.wanted[name].releases
            self.wanted[name].releases, self.wanted[name].pin = [], None

    def forget(self):
        if len(self.boxes) > 1:
            self.boxes.pop(name := self.pick(self.boxes)).stop()
            assert self.yard.fleet("forget", name).code == 0
            self.forgotten.add(name)

    def remove_on_the_device(self):
        self.boxes[self.pick(self.boxes)].command("remove", "m")

    def wipe(self):
        self.boxes[self.pick(self.boxes)].wipe()

    def kill_a_device(self):
        box = self.boxes[name := self.pick(self.boxes)]
        if box.pid is None:
            box.start()
            return
        box.stop(self.pick((signal.SIGKILL, signal.SIGTERM)))
        self.yard.wait_device(name, lambda device: not device.online)
        if self.pick((True, False)):
            box.start()

    def restart_the_broker(self):
        """It loses all that it retained, so a device that is off is unknown until it returns."""
        self.yard.broker.restart()
        for box in self.boxes.values():
            box.start()
        assert self.yard.fleet("resume").code == 0

    def disagreements(self):
        listed, found = self.yard.listed(), []
        found += [f"{name} is listed again" for name in self.forgotten & set(listed)]
        for name, box in self.boxes.items():
            wanted, view = self.wanted[name], listed[name]
            release = self.yard.release(*wanted.releases[-1]) if wanted.releases else None
            pin = wanted.pin if release else None
            model = view["models"].get("m", {})
            facts = {
                "runs": (box.runs(), release),
                "is pinned to": (box.pinned(), pin),
                "has the profile": (box.profile(), wanted.profile),
                "is shown to run": (model.get("sha256"), release and release[0]),
                "is shown with the label": (
                    model.get("label"),
                    release and f"v{wanted.releases[-1][0]}.tflite",
                ),
                "is shown pinned to": (model.get("pinned"), pin),
                "is shown with the profile": (view["profile"], wanted.profile),
                # A pin can be sent to a device that is off, for a model that it turns out not to have.
                "is shown to differ": (bool(view["differences"]), wanted.pin != pin),
            }
            found += [f"{name} {what} {got}, not {due}" for what, (got, due) in facts.items() if got != due]
        return found


@pytest.mark.parametrize("seed", range(rounds(3, 0.002)))
def test_at_rest_each_device_runs_what_the_operator_sees(yard, seed):
    sequence = Sequence(yard, seed)
    try:
        for _ in range(STEPS):
            sequence.step()
        for box in sequence.boxes.values():
            box.start()
        deadline = time.monotonic() + PATIENCE_S
        with suppress(KeyError):
            while sequence.disagreements() and time.monotonic() < deadline:
                time.sleep(0.1)
        assert not sequence.disagreements()
    finally:
        print(*sequence.story, sep="\n")


class Mishaps:
    """One device, which takes each release and then loses or leaves it in every way that it can."""

    def __init__(self, yard, seed):
        self.yard, self.chance, self.story = yard, random.Random(seed), []
        self.box, self.good, self.due = yard.box("a"), set(), None
        self.deploy()

    def step(self):
        kinds = (self.deploy, self.deploy_a_bad_model, self.fail_a_probation, self.roll_back_on_the_device)
        kinds += (self.wipe, self.wipe, self.reflash, self.rollback)
        self.story.append((kind := self.chance.choice(kinds)).__name__)
        kind()
        self.settle()

    def settle(self):
        """Whatever happened, it has a good release, and the operator is told which."""

        def is_at_rest():
            view, runs = self.yard.listed()["a"], self.box.runs()
            model = view["models"].get("m", {})
            return runs and model.get("sha256") == runs[0] and model.get("label") and not view["troubles"]

        wait_for(is_at_rest)
        assert self.box.runs() in (self.due or self.good)
        self.due = None

    def another_release(self):
        releases = [(model, samples) for model in (0, 1) for samples in (0, 1)]
        return self.chance.choice([each for each in releases if self.yard.release(*each) != self.box.runs()])

    def deploy(self):
        release = self.another_release()
        assert self.yard.deploy(*release, "--waves", "100").json["counts"] == {"live": 1}
        self.good.add(self.yard.release(*release))
        self.due = {self.yard.release(*release)}

    def tolerate(self, release, outcome):
        self.due = {self.box.runs()}
        change = self.yard.deploy(*release, "--waves", "100", "--max-failures", "100%").json
        assert (change["status"], change["counts"]) == ("done", {outcome: 1})

    def deploy_a_bad_model(self):
        self.tolerate((FRAGILE, 0), "rejected")

    def fail_a_probation(self):
        with self.box.failing_probation():
            self.tolerate(release := self.another_release(), "failed")
        self.good.add(self.yard.release(*release))  # it passed the gates, so a reflashed device may take it

    def roll_back_on_the_device(self):
        self.box.command("rollback", "m")

    def rollback(self):
        self.yard.send("rollback m")

    def wipe(self):
        self.due = {self.box.runs()}
        self.box.wipe()

    def reflash(self):
        self.box.stop()
        self.box.wipe()
        self.box.start()


@pytest.mark.parametrize(
    "seed",
    [
        pytest.param(seed, marks=() if seed in QUICK_SEEDS else pytest.mark.slow)
        for seed in range(rounds(8, 0.002))
    ],
)
def test_at_rest_a_device_that_was_ever_given_a_good_release_has_one(yard, seed):
    mishaps = Mishaps(yard, seed)
    try:
        mishaps.settle()
        for _ in range(MISHAPS):
            mishaps.step()
    finally:
        print(*mishaps.story, sep="\n")
