"""Build a variant again with the kept inputs, and take the new one only if it loses nothing."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from edgeq.agent.building.builder import Builder
from edgeq.agent.building.kept import JudgeKeptJob, KeptInputs
from edgeq.agent.building.queue import JobRunner
from edgeq.agent.building.requests import stored_request
from edgeq.agent.events import Report, event
from edgeq.agent.monitor import Monitor
from edgeq.card import Card
from edgeq.policy.profile import Profile
from edgeq.quality.target import holds_quality
from edgeq.quantizer.jobs import BuildJob, Built, RejudgeJob
from edgeq.store import kept_set
from edgeq.store.records import Release
from edgeq.store.store import Store

# Two builds from nearly the same samples differ by this much. One kind of scene has few inputs.
SAME_ON_SAMPLES, SAME_ON_KIND = 0.005, 0.01


def objection_on_samples(old: Card, new: Card, profile: Profile) -> str | None:
    limits = profile.target_quality, profile.min_quality
    loses_target = holds_quality(old, *limits) and not holds_quality(new, *limits)
    if loses_target or round(old.deciding_quality - new.deciding_quality, 3) > SAME_ON_SAMPLES:
        return f"keeps {new.deciding_text} on the original samples, against {old.deciding_text}"
    return None


def objection_on_kept(old: Sequence[float], new: Sequence[float]) -> str | None:
    """Of each kind of scene's figure."""
    for before, after in zip(old, new, strict=True):
        if round(before - after, 3) > SAME_ON_KIND:
            return f"keeps {after:.3f} on one kind of scene, against {before:.3f}"
    if min(new) <= min(old):
        return f"is no better on the worst kind of scene ({min(new):.3f} against {min(old):.3f})"
    return None


class Renewal:
    def __init__(self, store: Store, monitor: Monitor, builder: Builder, report: Report) -> None:
        self._store, self._monitor, self._builder, self._report = store, monitor, builder, report

    def renew(
        self, name: str, release_id: str, worse: Mapping[str, float], count: int, job: JobRunner
    ) -> None:
        """Call it while `working_on` the release. `worse` has each variant's figure on the kept inputs."""
        release = self._store.release(name, release_id)
        self._builder.require_whole_inputs(name, release)
        request = stored_request(self._store, name, release, job.limits.memory_bytes)
        specs = tuple(each.spec for key, each in release.variants.items() if key in worse)
        with self._store.scratch() as scratch:
            for outcome in job.run(BuildJob(request, specs, scratch)).outcomes:
                key = outcome.spec.name
                if isinstance(outcome, Built):
                    why, figure = self._trial(name, release, KeptInputs(request, (), count), outcome, job)
                else:
                    why, figure = f"is refused: {outcome.reason.rstrip('.')}", 0.0
                if isinstance(outcome, Built) and why is None:
                    self._builder.keep(name, release, outcome)
                else:
                    figure = worse[key]
                    self._report(
                        event("drift", name, f"{key} is not replaced, as a new one {why}.", variant=key)
                    )
                kept_set.record(self._store, name, release_id, {key: figure}, is_renewed=True)

    def _trial(
        self, name: str, release: Release, inputs: KeptInputs, built: Built, job: JobRunner
    ) -> tuple[str | None, float]:
        """What speaks against the new variant, if anything, and its figure on the worst kind of scene."""
        assert isinstance(built.card, Card)
        old = release.variants[built.spec.name]
        files = {"old": self._store.release_folder(name, release.id) / old.file, "new": built.path}
        figures, request = job.run(JudgeKeptJob(inputs, files)), inputs.request
        why = objection_on_kept(figures["old"], figures["new"])
        if why is None and (request.data or request.eval):
            # The old card may rest on another release's split of the samples.
            quality = job.run(RejudgeJob(request, {"old": files["old"]}))["old"]
            why = objection_on_samples(built.card.with_quality(quality), built.card, self._monitor.profile)
        return why, min(figures["new"])
