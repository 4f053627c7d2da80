"""Real jobs, run once and then played back, so that a thousand interrupted builds cost minutes.

A job writes only into its scratch folder. All that changes the store is the product's own code.
"""

from dataclasses import replace
from pathlib import Path

from edgeq.files import sha256_of, write_atomically
from edgeq.quantizer.jobs import BuildJob, Built, MeasureJob
from edgeq.runtime.child import run_job


class Playback:
    """Stands where `run_job` does. What it has not seen yet, it runs for real."""

    def __init__(self, answers=None):
        self.verified = set()  # the hash of every file that a real job passed
        self._answers = {} if answers is None else answers

    def __call__(self, job, limits, on_event, *_):
        if isinstance(job, MeasureJob):
            return {key: self._measured(job, limits, key) for key in job.variants}
        source = sha256_of(Path(job.request.model))
        if not isinstance(job, BuildJob):
            return self._once((job.handler, source), lambda: run_job(job, limits))
        for spec in job.specs:
            outcome, content = self._built(source, replace(job, specs=(spec,)), limits)
            if isinstance(outcome, Built):
                outcome = replace(outcome, path=job.folder / outcome.path.name)
            if content:
                write_atomically(outcome.path, content)
            on_event(outcome)
        return None

    def _once(self, key, work):
        if key not in self._answers:
            self._answers[key] = work()
        return self._answers[key]

    def _built(self, source, job, limits):
        def build():
            (outcome,) = run_job(job, limits).outcomes
            if not isinstance(outcome, Built):
                return outcome, None
            has_file = outcome.path.exists()
            self.verified.add(source)  # every variant's job runs it, and gives its card
            self.verified.add(sha256_of(outcome.path) if has_file else source)
            return outcome, has_file and outcome.path.read_bytes()

        return self._once((source, job.specs), build)

    def _measured(self, job, limits, key):
        hashes = {name: sha256_of(each.path) for name, each in job.variants.items()}
        if hashes[key] not in self._answers:
            results = run_job(replace(job, cores=1), limits)
            for name, result in results.items():
                self._answers[hashes[name]] = result
        return self._answers[hashes[key]]
