"""Checking the rungs of a stored model: their samples, their source, and who hears of what was found."""

from __future__ import annotations

import math
import os
import threading
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

from edgeq.card import Card
from edgeq.client.checking.checker import Checker
from edgeq.client.checking.familiar import Familiar
from edgeq.client.checking.trial import Standard, Standing
from edgeq.client.decided import DecidedRungs, Rung, log, source_decision
from edgeq.client.entry_point import Arrays, EntryPoint, carries_state
from edgeq.errors import EdgeqError
from edgeq.policy.memory_budget import DEVICE_SHARE, footprint_bytes
from edgeq.store.appearances import Summaries, checked_on, read_appearances
from edgeq.store.checks import (
    LARGEST_FIGURE,
    LIMITS,
    Checks,
    WrongRung,
    is_the_source,
    read_checks,
    write_checks,
)
from edgeq.store.locks import is_held
from edgeq.store.records import Release

if TYPE_CHECKING:
    from edgeq.quality.task import Outputs, Task

UNTIMED_CALL_MS = 1.0
TOLD_FINDINGS = 8  # a report is at most 4,096 bytes
UNLUCKY_QUALITY = 0.01  # under the worst on its card, which a rung may lose on other inputs


@dataclass(frozen=True)
class LoadedSource:
    rung: Rung

    def run(self, inputs: Arrays) -> Arrays:
        return self.rung.loaded.run(None, inputs)

    def real_values(self, outputs: Arrays) -> Arrays:
        return self.rung.loaded.structure.main.real_values(outputs)


class StoredChecks:
    """`note` and `condemn` are for the application's threads, and touch no disk. `save` does."""

    def __init__(self, rungs: DecidedRungs) -> None:
        self._store, self._name, self._rungs = rungs.store, rungs.name, rungs
        self._familiar: dict[tuple[str | None, str], Familiar] = {}  # by file and back end
        self._release: Release | None = None
        self._limit: str | None = None
        self._bypass: str | None = None  # it outranks any limit, since the rung then does not run at all
        self._is_unsaved = False
        self._saving, self._process = threading.Lock(), os.getpid()
        self._leaving: list[weakref.ref[object]] = []  # trials' sources, and rungs that were switched from

    def checker_for(self, rung: Rung, running: Rung | None = None) -> Checker | None:
        """None for the source, and where nothing can be checked."""
        if running:
            self._leaving.append(weakref.ref(running))
        try:
            checker = self._checker_for(rung)
        except Exception as error:
            self._fail(error)
            return None
        if checker and rung.is_unproven and rung.release:
            checker.distrust(LoadedSource(self._rungs.source(rung.release)), on_any_input=True)
        # The next rung was built on the same samples as the one that was wrong, and may be wrong too.
        elif checker and self._rungs.found_wrong and running and running.is_source_of(rung.release):
            checker.distrust(self._watched(running))
        return checker

    def note(self, limit: str | None) -> None:
        if limit != self._limit:
            self._limit, self._is_unsaved = limit, True
            if limit:
                log.warning("%s: %s", self._name, LIMITS[limit])

    def note_bypass(self, kind: str | None) -> None:
        if kind != self._bypass:
            self._bypass, self._is_unsaved = kind, True

    def condemn(self, rung: Rung, standing: Standing) -> None:
        ratio = min(standing.divergence_ratio, LARGEST_FIGURE)
        figures = round(standing.quality, 4), round(standing.needed, 4), round(ratio, 1), standing.scenes
        finding = WrongRung(rung.name, str(rung.sha256), *figures)
        log.warning("%s: %s Using the source.", self._name, finding.text)
        self._rungs.found_wrong.append(finding)
        self._limit, self._is_unsaved = None, True

    def for_daemon(self) -> dict[str, object]:
        """Every report repeats it, so a daemon that starts later hears it too."""
        wrong = [asdict(finding) for finding in self._rungs.found_wrong[-TOLD_FINDINGS:]]
        news = {"wrong": wrong, "check_limit": self._bypass or self._limit}
        return {key: value for key, value in news.items() if value}

    def save(self) -> None:
        """Where the store is another user's, its daemon does this."""
        if os.getpid() != self._process:  # a fork may have caught the lock held
            return
        with self._saving, suppress(EdgeqError, OSError):  # the program's end waits for a save in progress
            if self._is_unsaved and self._release:
                self._is_unsaved = False
                self._write(self._release)

    def release_memory(self) -> None:
        """Once a trial or a switch has let go of a model. The allocator would keep its pages."""
        for gone in [each for each in self._leaving if each() is None]:
            from edgeq.runtime.isolate import return_free_memory

            self._leaving.remove(gone)
            return_free_memory()

    def _write(self, release: Release) -> None:
        store, name = self._store, self._name
        stored = read_checks(store, name, release.id)
        if self._added_to(stored, release) == stored or not store.is_owned():
            return
        with store.locked():
            checks = self._added_to(read_checks(store, name, release.id), release)
            write_checks(store, name, release.id, checks)
            if not is_held(store.models):  # by a daemon, which decides for itself
                self._activate_source(release, checks)

    def _added_to(self, stored: Checks, release: Release) -> Checks:
        found = Checks(tuple(self._rungs.found_wrong)).in_force(release)
        return replace(stored.with_findings(found), limit=self._bypass or self._limit)

    def _activate_source(self, release: Release, checks: Checks) -> None:
        entry = self._store.entry(self._name)
        running = release.card(entry.active.rung) if entry.active and entry.live == release.id else None
        if finding := checks.against(release, running):
            reason = f"{finding.rung} proved wrong on real inputs, so the source runs."
            self._store.save_entry(self._name, replace(entry, active=source_decision(release, reason)))

    def _checker_for(self, rung: Rung) -> Checker | None:
        release, entry = rung.release, rung.loaded.structure.main
        if release is None or (card := release.card(rung.name)) is None:
            return None
        self._release, self._is_unsaved = release, True
        if is_the_source(release, card):
            self.note(None)
            return None
        if rung.loaded.structure.has_state:
            self.note("state")
            return None
        usual_limit = "carried_state" if carries_state(entry.inputs, entry.outputs) else None
        self.note(usual_limit)
        key = (rung.sha256, card.backend)
        if key not in self._familiar:
            figures = (
                each for path in checked_on(release, card.variant) for each in self._figures(rung, path)
            )
            self._familiar[key] = Familiar(list(figures))
        tasks_for = _task_finder(self._own_metric(release), card.metric, entry)
        floor = release.options.min_quality
        target = release.options.target_quality
        standard = Standard(
            floor, min(target, card.worst_quality - UNLUCKY_QUALITY), card.divergence, tasks_for
        )
        load_source = partial(self._load_source, release, card, usual_limit)
        call_s = (card.latency_ms or UNTIMED_CALL_MS) / 1000
        return Checker(self._familiar[key], standard, load_source, self._fail, call_s)

    def _own_metric(self, release: Release) -> str | None:
        if metric := release.options.metric:
            return str(self._store.release_folder(self._name, release.id) / metric)
        return None

    def _figures(self, rung: Rung, samples: str) -> Summaries:
        """With none to be had, the first real inputs are unfamiliar, and are checked."""
        assert rung.release
        folder = self._store.release_folder(self._name, rung.release.id)
        if (figures := read_appearances(folder).get(samples)) is not None:
            return figures
        try:
            return self._rungs.summarise(rung.release, samples, rung.loaded.structure.main.inputs)
        except (EdgeqError, OSError) as error:
            log.info("%s: cannot read its samples: %s", self._name, error)
            return []

    def _load_source(self, release: Release, card: Card, usual_limit: str | None) -> LoadedSource | None:
        """On a thread of its own, which also takes the imports off the application's."""
        import edgeq.quality.tasks  # noqa: F401

        metric = self._own_metric(release)
        if metric and not os.access(metric.rpartition(":")[0], os.R_OK):
            self.note("metric")
            return None
        if not self._rungs.has_source_ready(release) and (limit := self._memory_limit(release, card)):
            self.note(limit)
            return None
        self.note(usual_limit)
        return self._watched(self._rungs.source(release))

    def _watched(self, rung: Rung) -> LoadedSource:
        source = LoadedSource(rung)
        self._leaving.append(weakref.ref(source))
        return source

    def _memory_limit(self, release: Release, running: Card) -> str | None:
        from edgeq.device.memory import read_memory
        from edgeq.device.sysroot import Sysroot
        from edgeq.store.memory_limits import read_memory_limits

        limits, memory = read_memory_limits(self._store), read_memory(Sysroot())
        source = release.card(source_decision(release, "").rung)
        assert source
        in_use = sum(map(footprint_bytes, [running, source, *self._other_models_cards()]))
        if in_use > min(limits.budget_bytes, DEVICE_SHARE * (memory.total_bytes or math.inf)):
            return "memory_budget"
        needed_bytes = footprint_bytes(source) + limits.keep_free_bytes
        if memory.available_bytes is not None and memory.available_bytes < needed_bytes:
            return "memory"
        return None

    def _other_models_cards(self) -> list[Card]:
        cards = []
        for name in set(self._store.names()) - {self._name}:
            with suppress(EdgeqError):
                entry, release = self._store.live(name)
                if entry.active and (card := release.card(entry.active.rung)):
                    cards.append(card)
        return cards

    def _fail(self, error: Exception) -> None:
        log.warning("%s: checking on real inputs failed: %r", self._name, error)
        self.note("failure")


def _task_finder(
    own_metric: str | None, metric: str | None, entry: EntryPoint
) -> Callable[[Outputs], Sequence[Task]]:
    own_tasks: list[Task] = []

    def tasks_for(answer: Outputs) -> Sequence[Task]:
        from edgeq.quality.task import Evidence
        from edgeq.quality.tasks import tasks_by_metric

        # Twice, since a detector counts as idle with fewer than two objects in all.
        evidence = Evidence([answer, answer], entry.inputs, [port.name for port in entry.outputs])
        if not own_metric:
            return tasks_by_metric(metric, evidence)
        if not own_tasks:  # the owner's file is run once
            from edgeq.quality.custom import Custom

            own_tasks.append(Custom(evidence, own_metric))
        return own_tasks

    return tasks_for
