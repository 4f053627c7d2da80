"""Run a candidate against its source, and make its card."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgeq.card import Card
from edgeq.errors import InputError
from edgeq.formats.samples import Samples
from edgeq.notes import warning
from edgeq.quality.judge import Quality, judge
from edgeq.quality.scores import class_output
from edgeq.quantizer.model import RunnableModel
from edgeq.runtime.interpreter import ModelRefused
from edgeq.runtime.isolate import isolated
from edgeq.runtime.outputs import converted, real_outputs
from edgeq.runtime.sessions import open_session
from edgeq.runtime.timing import Timing, time_calls

MAX_KEPT_VALUES = 3_000_000  # of outputs, over all samples: bounds the memory that judging takes
FEWEST_KEPT_SAMPLES = 8


LABELS_IGNORED = warning(
    "labels_ignored",
    "the source gets the labels right no more often than chance, so quality is agreement instead. "
    "Check the labels' numbering and the samples' preparation.",
)


class Reference:
    """A model's outputs on a set of samples, and other models' outputs beside them."""

    def __init__(self, source: RunnableModel, samples: Samples, threads: int) -> None:
        self._source, self._threads = source, threads
        values = sum(math.prod(port.shape) for port in source.for_judging().outputs)
        self.samples = samples.first(max(MAX_KEPT_VALUES // max(values, 1), FEWEST_KEPT_SAMPLES))
        path = source.path or "The model"
        try:
            outputs = self._run(source, self.samples)
        except ModelRefused as error:
            raise InputError(
                f"{path}: this runtime cannot run it ({error}). Check the model, or upgrade the runtime."
            ) from None
        # Where the source itself gives NaN or infinity there is nothing to agree with.
        self._defined = [np.isfinite(output) for output in outputs]
        if not any(defined.any() for defined in self._defined):
            raise InputError(
                f"{path}: gives only NaN or infinity on these inputs. Pass real samples with --data."
            )
        self.outputs = self._masked(outputs)
        labels = self.samples.labels
        self.notes = (LABELS_IGNORED,) if labels is not None and class_output(outputs, labels) is None else ()

    def outputs_of(self, model: RunnableModel, count: int | None = None) -> list[NDArray[Any]]:
        return self._masked(self._run(model, self.samples.first(count or len(self.samples))))

    def quality_of(self, model: RunnableModel) -> Quality:
        """A set that the user chose gets its plain accuracy, which they can check."""
        samples, got = self.samples, self.outputs if model is self._source else self.outputs_of(model)
        return judge(self.outputs, got, samples.labels, samples.weights, samples.made_up, samples.set_aside)

    def time(self, models: Sequence[RunnableModel], seconds_each: float) -> list[Timing]:
        loadables = [model.loadable() for model in models]

        def in_turns() -> list[Timing]:
            inputs = self.samples.inputs(0)
            calls = []
            for session in map(open_session, loadables):
                ports = zip(inputs, self._source.inputs, session.inputs, strict=True)
                calls.append(partial(session.invoke, [converted(*port) for port in ports]))
            return time_calls(calls, seconds_each)

        return isolated(in_turns)

    def _run(self, model: RunnableModel, samples: Samples) -> list[NDArray[Any]]:
        ports = self._source.inputs
        return isolated(lambda: real_outputs(model.for_judging().loadable(), ports, samples, self._threads))

    def _masked(self, outputs: list[NDArray[Any]]) -> list[NDArray[Any]]:
        for output, defined in zip(outputs, self._defined, strict=False):
            if output.shape[1:] == defined.shape[1:]:
                output[~defined[: len(output)]] = 0
        return outputs


def card_for(name: str, precision: str, model: RunnableModel, quality: Quality, timing: Timing) -> Card:
    return Card(
        name=name,
        precision=precision,
        bytes=model.size_bytes,
        quality=quality.value,
        quality_low=quality.low,
        quality_high=quality.high,
        quality_basis=quality.basis,
        samples=quality.samples,
        divergence=quality.divergence,
        latency_ms=timing.latency_ms,
        latency_p95_ms=timing.latency_p95_ms,
        cpu_ms=timing.cpu_ms,
        backend=model.runs_on,
    )
