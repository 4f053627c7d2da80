"""The daemon's side of checks on real inputs: keeping what applications found, and reporting it once."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, replace

from edgeq.agent.deciding.live_model import LiveModel
from edgeq.agent.events import Report, event
from edgeq.errors import EdgeqError
from edgeq.store.checks import Checks, WrongRung, read_checks, write_checks
from edgeq.store.records import Release
from edgeq.store.store import Store


class Findings:
    def __init__(self, store: Store, report: Report) -> None:
        self._store, self._report = store, report
        self._unsaved: dict[
            tuple[str, str], Checks
        ] = {}  # by model and release, on a disk that takes no writes

    def of(self, name: str, release: Release) -> tuple[WrongRung, ...]:
        return tuple(self._checks(name, release).in_force(release))

    def take(self, name: str, live: LiveModel, reported: Sequence[WrongRung]) -> bool:
        """Whether any is news to `live`. One about another release's file is dropped."""
        release, findings = live.release, Checks(tuple(reported)).in_force(live.release)
        if Checks(live.wrong).with_findings(findings).wrong == live.wrong:
            return False
        self._save(name, release, self._checks(name, release).with_findings(findings))
        return True

    def announce(self, live_models: Mapping[str, LiveModel]) -> None:
        """Also what was found while no daemon ran."""
        for name, live in live_models.items():
            checks = self._checks(name, live.release) if live.wrong else Checks()
            if news := checks.wrong[checks.announced :]:
                for finding in news:
                    self._report(event("wrong", name, finding.text, **asdict(finding)))
                self._save(name, live.release, replace(checks, announced=len(checks.wrong)))

    def _checks(self, name: str, release: Release) -> Checks:
        stored = read_checks(self._store, name, release.id)
        unsaved = self._unsaved.get((name, release.id))
        return unsaved.with_findings(stored.wrong) if unsaved else stored

    def _save(self, name: str, release: Release, checks: Checks) -> None:
        self._unsaved[name, release.id] = checks
        with suppress(EdgeqError, OSError), self._store.locked():
            write_checks(self._store, name, release.id, self._checks(name, release))
            del self._unsaved[name, release.id]
