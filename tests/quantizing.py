"""Quantize inside the test's own process, and judge the result with nothing but the runtime."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import yaml

from edgeq.errors import error_for
from edgeq.formats.tflite.reader import read_model
from edgeq.quantizer import handlers
from edgeq.quantizer.jobs import BuildJob, Built, Refused
from edgeq.quantizer.request import Request
from edgeq.runtime.interpreter import Session
from edgeq.spec import Spec
from tests.tiny_models import save


@dataclass
class Result:
    source: Path
    path: Path
    outcome: Built
    samples: dict

    @property
    def model(self):
        return read_model(self.path)

    @property
    def kinds(self):
        return [operator.kind for operator in self.model.main.operators]

    @property
    def recipe(self):
        return yaml.safe_load(self.outcome.recipe)

    @property
    def notes(self):
        return " ".join(map(str, self.outcome.notes))

    def weight_types(self):
        """Of every constant large enough to be weights."""
        return {t.type for t in self.model.main.tensors if t.data is not None and t.size >= 128}

    def worst_db(self):
        """On every output, and on each half of its last axis."""
        wanted, got = run(self.source, self.samples), run(self.path, self.samples)
        return min(
            10 * np.log10((np.sum(a**2) + 1e-30) / (np.sum((a - b) ** 2) + 1e-30))
            for x, y in zip(wanted, got, strict=True)
            for a, b in zip(np.array_split(x, 2, -1), np.array_split(y, 2, -1), strict=True)
        )


def run(path, samples):
    session = Session(path)
    columns = [values for key, values in samples.items() if key not in ("y", "weights")]
    rows = [
        session.run([port.encode(x) for port, x in zip(session.inputs, row, strict=True)])
        for row in zip(*columns, strict=True)
    ]
    return [p.decode(np.stack([row[n] for row in rows])).astype(float) for n, p in enumerate(session.outputs)]


def random_samples(model, count=48, seed=1):
    rng = np.random.default_rng(seed)
    return {t.name: rng.uniform(-1, 1, (count, *t.shape)).astype(np.float32) for t in model.main.inputs}


def quantize(folder, model, precision, samples=None, calibrate=True, rules=None, report=None, **options):
    """`model` is a Model or a path; `rules` is a recipe, as text or as a dictionary."""
    number = len(list(folder.iterdir()))
    source = model if isinstance(model, Path) else save(model, folder / f"source{number}.tflite")
    samples = random_samples(read_model(source)) if samples is None else samples
    if calibrate:
        options["data"] = str(folder / f"samples{number}.npz")
        np.savez(options["data"], **samples)
    if rules:
        options["recipe"] = str(folder / f"recipe{number}.yaml")
        Path(options["recipe"]).write_text(rules if isinstance(rules, str) else yaml.safe_dump(rules))
    output = folder / f"quantized{number}.tflite"
    strict = options.pop("strict", False)
    request = Request(str(source), cache_dir=str(folder.parent / "cache"), **options)
    outcome = build(request, Spec(precision, strict), output, report)
    return Result(source, output, outcome, samples)


def build(request, spec, output, report=None):
    job = BuildJob(request, (spec,), output.parent, bool(report))
    (outcome,) = handlers.build(job, lambda event: None).outcomes
    if isinstance(outcome, Refused):
        assert not (output.parent / spec.name).exists()
        raise error_for(outcome.exit_code, outcome.reason)
    outcome.path.rename(output)
    if report:
        outcome.report.rename(report)
    return outcome
