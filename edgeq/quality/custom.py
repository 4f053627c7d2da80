"""The user's own metric: a function of the source's answer to one sample and a variant's."""

from __future__ import annotations

import inspect
import math
import os
import pickle
import runpy
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from edgeq.errors import InputError, suggest
from edgeq.files import require_file
from edgeq.quality.task import Evidence, Outputs, Score, Task, Vector, mean_with_margin

TIE_BREAK = 0.01  # of the relative error: ranks layers where the metric moves in steps

Expected = tuple[Outputs, Any, float]  # the source's answer, the label, and the source's own score


def load_function(reference: str) -> Callable[..., Any]:
    """From FILE.py:FUNCTION, or from a file in which the API has pickled one."""
    file, _, name = reference.rpartition(":")
    require_file(path := Path(file))
    sys.path += [str(path.absolute().parent), os.getcwd()]  # for what it imports
    try:
        names = {name: pickle.loads(path.read_bytes())} if path.suffix == ".pickle" else runpy.run_path(file)
    except (Exception, SystemExit) as error:
        raise InputError(f"{file}: cannot be loaded ({error!r}). Mend it.") from None
    functions: dict[str, Callable[..., Any]] = {key: x for key, x in names.items() if callable(x)}
    if name not in functions:
        raise InputError(f"{file}: has no function '{name}'. {suggest(name, list(functions))}")
    return functions[name]


class Custom(Task):
    """Quality is the mean of function(source, variant) over that of function(source, source)."""

    name, metric_text = "custom", "the given metric"

    def __init__(self, evidence: Evidence, reference: str) -> None:
        super().__init__(range(len(evidence.answers[0])))
        self._function, self.metric = load_function(reference), reference.rpartition(":")[2]
        parameters = inspect.signature(self._function).parameters.values()
        self._takes_label = sum(each.default is each.empty for each in parameters) > 2
        self.uses_labels = self._takes_label and (evidence.labels is not None or bool(evidence.annotations))

    @classmethod
    def recognise(cls, evidence: Evidence, asked: bool) -> Task | None:
        return None

    def without_labels(self) -> Task:
        return self  # only the function knows what it needs

    def has_values_in(self, outputs: Outputs) -> bool:
        return True

    def _call(self, wanted: Outputs, got: Outputs, label: Any) -> float:
        # Copies, which the function may change. One output is passed as edgeq.Model returns it.
        answers = [x[0].copy() if len(x) == 1 else [each.copy() for each in x] for x in (wanted, got)]
        try:
            value = float(self._function(*answers, *[label] * self._takes_label))
        except Exception as error:
            raise InputError(
                f"The metric '{self.metric}' failed ({error!r}). It takes the source's answer to one "
                "sample, the variant's and optionally the label, and returns a number."
            ) from None
        if not math.isfinite(value):
            raise InputError(f"The metric '{self.metric}' gave {value}. Return a finite number.")
        return value

    def expect(self, outputs: Outputs, label: Any, seed: int) -> Expected:
        return outputs, label, self._call(outputs, outputs, label)

    def compare(self, expected: Expected, outputs: Outputs) -> tuple[float, float, float]:
        wanted, label, own = expected
        errors = (
            np.sum(np.square(1.0 * a - b)) / (np.sum(np.square(1.0 * a)) + 1e-30)
            for a, b in zip(wanted, outputs, strict=True)
        )
        return own, self._call(wanted, outputs, label), float(max(errors))

    def score(self, rows: Sequence[tuple[float, float, float]], weights: Vector) -> Score:
        before, after, errors = np.array(rows).T
        if (full := np.average(before, weights=weights)) <= 0:
            raise InputError(
                f"The metric '{self.metric}' gives the source {full:g}. Make higher better, and above 0."
            )
        loss, margin = mean_with_margin((before - after) / full, weights)
        divergence = float(np.average(errors, weights=weights))
        return Score.within(1 - loss, max(margin, min(math.sqrt(divergence), 3 / len(rows))), divergence)

    def noise(self, expected: Expected, outputs: Outputs) -> float:
        before, after, error = self.compare(expected, outputs)
        return abs(before - after) / (max(abs(before), abs(after)) or 1) + TIE_BREAK * error
