"""Measure each variant on every back end, and again when the runtime or the hardware changes."""

from __future__ import annotations

import zlib
from dataclasses import asdict, replace
from functools import cache

from edgeq.agent.building.queue import JobRunner
from edgeq.agent.building.requests import stored_request
from edgeq.agent.events import Report, event
from edgeq.agent.monitor import Monitor
from edgeq.card import FLOAT, Card
from edgeq.device.cpu import identify_cpu
from edgeq.device.snapshot import Cpu
from edgeq.device.sysroot import Sysroot
from edgeq.quantizer.jobs import MeasureJob, RejudgeJob
from edgeq.runtime.backends import Backend, backend_stamp, find_accelerators, runtime_stamp
from edgeq.runtime.measure_job import Measured, SetAside, VariantToMeasure
from edgeq.store.found import EXEC
from edgeq.store.records import Release, Variant
from edgeq.store.set_aside import read_set_aside, write_set_aside
from edgeq.store.store import Store


@cache
def _host_cpu() -> Cpu:
    """The processor that runs the models, whatever --sysroot shows."""
    return identify_cpu(Sysroot())


def usable_accelerators(store: Store, monitor: Monitor) -> list[Backend]:
    """Those found here, less the ones set aside whose library has not changed since."""
    found = find_accelerators(monitor.snapshot, monitor.config.delegates, monitor.config.gpu)
    aside = read_set_aside(store) if found else {}
    return [each for each in found if aside.get(each.name, {}).get("stamp") != backend_stamp(each)]


class Measurer:
    def __init__(self, store: Store, monitor: Monitor, report: Report) -> None:
        self._store, self._monitor, self._report = store, monitor, report

    def accelerators(self, release: Release | None = None) -> list[Backend]:
        """With a release, only those that run its format. A program's own runtime may lack any of them."""
        if release and release.found_by == EXEC:
            return []
        found = usable_accelerators(self._store, self._monitor)
        return [each for each in found if not release or bool(each.provider) == (release.suffix == ".onnx")]

    def rejudge(self, name: str, release_id: str, job: JobRunner, everything: bool = False) -> None:
        """Cards from before tasks were told apart get their task's metric."""
        store, release = self._store, self._store.release(name, release_id)
        folder = store.release_folder(name, release_id)
        old = {
            key: folder / each.file
            for key, each in release.variants.items()
            if everything or not each.cards[0].metric
        }
        if not old:
            return
        qualities = job.run(RejudgeJob(stored_request(store, name, release, job.limits.memory_bytes), old))
        with store.locked():
            release = store.release(name, release_id)
            variants = {
                key: each.with_quality(qualities[key]) for key, each in release.variants.items() if key in old
            }
            store.save_release(name, replace(release, variants=release.variants | variants))

    def stale(self, release: Release) -> list[str]:
        environment = self._environment()
        return [
            key
            for key, variant in release.variants.items()
            if variant.measured_on != environment or not variant.cards[0].metric
        ]

    def measure(self, name: str, release_id: str, job: JobRunner, again: bool = False) -> None:
        """All variants or none, since figures are only comparable when taken together."""
        store, monitor = self._store, self._monitor
        release, folder = store.release(name, release_id), store.release_folder(name, release_id)
        if not release.variants or not (again or self.stale(release)):
            return
        throttled, accelerators = [bool(monitor.snapshot.thermal.throttled)], self.accelerators(release)

        def on_event(update: object) -> None:
            throttled.append(bool(monitor.snapshot.thermal.throttled))
            if isinstance(update, SetAside):
                self._set_aside(update.backend, update.reason)
            job.on_event(update)

        variants = {
            key: VariantToMeasure(
                folder / variant.file,
                variant.agreement_db,
                tuple(each for each in accelerators if variant.spec.strict or not each.int8_only),
            )
            for key, variant in release.variants.items()
        }
        request = MeasureJob(
            folder / release.source_file,
            variants,
            _host_cpu().fast_cores or 1,
            monitor.config.trial_time_s,
            job.limits.memory_bytes,
            monitor.config.sysroot,
            stored_request(store, name, release, job.limits.memory_bytes),
        )
        results = job.run(request, on_event)
        self._record(name, release, results, "throttled" if any(throttled) else None)

    def _record(self, name: str, measured: Release, results: dict[str, Measured], doubt: str | None) -> None:
        environment, stamps = (
            self._environment(),
            {each.name: backend_stamp(each) for each in self.accelerators()},
        )
        with self._store.locked():
            release = self._store.release(name, measured.id)
            variants, refused = dict(release.variants), {}
            for key, result in results.items():
                if (variant := variants.get(key)) is None or variant.sha256 != measured.variants[key].sha256:
                    continue
                if result.error is None:
                    variants[key] = replace(
                        _with_figures(variant, result, doubt),
                        measured_on=environment,
                        verified_with=stamps,
                    )
                elif key == FLOAT:
                    variants[key] = replace(variant, measured_on=environment)
                else:
                    del variants[key]
                    refused[key] = result.error
            release = replace(release, variants=variants)
            if refused:
                runtime = runtime_stamp()
                release = replace(release, refused=release.refusals(runtime) | refused, refused_by=runtime)
            self._store.save_release(name, release)
        for key, reason in refused.items():
            self._report(
                event("refusal", name, f"The {key} variant is off the ladder: {reason}", variant=key)
            )

    def _set_aside(self, backend: Backend, reason: str) -> None:
        with self._store.locked():
            verdict = {backend.name: {"stamp": backend_stamp(backend), "reason": reason}}
            write_set_aside(self._store, read_set_aside(self._store) | verdict)
        self._report(event("failure", None, f"The back end '{backend.name}' is set aside: {reason}"))

    def _environment(self) -> str:
        backends = [(each.name, each.int8_only, backend_stamp(each)) for each in self.accelerators()]
        facts = (runtime_stamp(), _host_cpu(), self._monitor.snapshot.power.mode, backends)
        return f"{zlib.crc32(ascii(facts).encode()):08x}"


def _with_figures(variant: Variant, result: Measured, doubt: str | None) -> Variant:
    base = variant.cards[0]
    cards: list[Card] = []
    for rung in result.rungs:
        where = [] if rung.backend == result.rungs[0].backend else [rung.backend]
        where += [f"{rung.threads}-threads"] if rung.threads > 1 else []
        card = replace(base, **asdict(rung), name=f"{base.name}@{'-'.join(where)}" if cards else base.name)
        cards.append(replace(card, divergence=base.divergence + rung.divergence, doubt=doubt or rung.doubt))
    first_db = result.agreement_db if variant.agreement_db is None else variant.agreement_db
    return replace(variant, cards=tuple(cards), agreement_db=first_db, runtime=result.runtime)
