"""Real jobs, run once and then played back, so that a thousand interrupted builds cost minutes.

A job writes only into its scratch folder. All that changes the store is the product's own code.
"""

from pathlib import Path

from edgeq.agent.building.measuring import MEASURE_JOB
from edgeq.files import sha256_of, write_atomically
from edgeq.quantizer.request import BUILD_JOB
from edgeq.runtime.child import run_job


class Playback:
    """Stands where `run_job` does. What it has not seen yet, it runs for real."""

    def __init__(self):
        self.verified = set()  # the hash of every file that a real job passed
        self._answers = {}

    def __call__(self, target, arguments, limits, on_event, *_):
        if target == MEASURE_JOB:
            variants = arguments["variants"]
            return {key: self._surveyed(arguments, limits, key) for key in variants}
        source = sha256_of(Path(arguments["request"]["model"]))
        if target != BUILD_JOB:
            return self._once((target, source), lambda: run_job(target, arguments, limits))
        for precision, output in arguments["outputs"].items():
            outcome, content = self._built(source, arguments, limits, precision, output)
            if content:
                write_atomically(Path(output), content)
            on_event(outcome)
        return None

    def _once(self, key, work):
        if key not in self._answers:
            self._answers[key] = work()
        return self._answers[key]

    def _built(self, source, arguments, limits, precision, output):
        def build():
            (outcome,) = run_job(BUILD_JOB, arguments | {"outputs": {precision: output}}, limits)["outcomes"]
            assert "built" in outcome, outcome
            self.verified.add(sha256_of(Path(output)) if output else source)
            return outcome, output and Path(output).read_bytes()

        return self._once((source, precision), build)

    def _surveyed(self, arguments, limits, key):
        hashes = {name: sha256_of(Path(each["path"])) for name, each in arguments["variants"].items()}
        if hashes[key] not in self._answers:
            results = run_job(MEASURE_JOB, arguments | {"cores": 1}, limits)
            self._answers |= {hashes[name]: result for name, result in results.items()}
        return self._answers[hashes[key]]
