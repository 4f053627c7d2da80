"""Run a candidate against its source, and make its card."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgeq.card import Card
from edgeq.errors import InputError
from edgeq.formats.samples import Samples
from edgeq.formats.tflite.graph import Graph, Model
from edgeq.formats.tflite.writer import serialise
from edgeq.quality.judge import Quality, judge
from edgeq.quality.scores import Outputs, class_output
from edgeq.quantizer.request import Request
from edgeq.runtime.interpreter import ModelRefused, Session
from edgeq.runtime.isolate import isolated
from edgeq.runtime.outputs import converted, real_outputs
from edgeq.runtime.timing import Timing, time_calls

DETECTION_POSTPROCESS = "TFLite_Detection_PostProcess"
MAX_KEPT_VALUES = 3_000_000  # of outputs, over all samples: bounds the memory that judging takes
FEWEST_KEPT_SAMPLES = 8


def judged(graph: Graph) -> Graph:
    """Detections are sorted, so a tiny change reorders them. What goes into the sort is compared instead."""
    for operator in graph.operators:
        if operator.custom_code == DETECTION_POSTPROCESS and set(operator.outputs) == set(graph.outputs):
            kept = tuple(other for other in graph.operators if other is not operator)
            return Graph(kept, graph.inputs, tuple(operator.operands[:2]))
    return graph


def judge_on(samples: Samples, wanted: Outputs, got: Outputs) -> Quality:
    """A set that the user chose gets its plain accuracy, which they can check."""
    return judge(wanted, got, samples.labels, samples.weights, samples.made_up, steady=samples.set_aside)


class Reference:
    """A model's outputs on a set of samples, and other models' outputs beside them."""

    def __init__(
        self, model: Model, path: Path, samples: Samples, threads: int, in_file: bool = True
    ) -> None:
        self._ports, self._threads = model.input_ports(), threads
        values = sum(tensor.size for tensor in judged(model.main).outputs)
        self.samples = samples.first(max(MAX_KEPT_VALUES // max(values, 1), FEWEST_KEPT_SAMPLES))
        try:
            outputs = self._run(model, path if in_file else None, self.samples)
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

    @property
    def ignores_labels(self) -> bool:
        return self.samples.labels is not None and class_output(self.outputs, self.samples.labels) is None

    def outputs_of(
        self, model: Model, content: bytes | Path | None = None, count: int | None = None
    ) -> list[NDArray[Any]]:
        return self._masked(self._run(model, content, self.samples.first(count or len(self.samples))))

    def quality_of(self, outputs: Sequence[NDArray[Any]]) -> Quality:
        return judge_on(self.samples, self.outputs, outputs)

    def time(self, models: Sequence[bytes | Path], seconds_each: float) -> list[Timing]:
        def in_turns() -> list[Timing]:
            inputs = self.samples.inputs(0)
            calls = []
            for session in map(Session, models):
                fitted = [converted(*port) for port in zip(inputs, self._ports, session.inputs, strict=True)]
                calls.append(partial(session.invoke, fitted))
            return time_calls(calls, seconds_each)

        return isolated(in_turns)

    def _run(self, model: Model, content: bytes | Path | None, samples: Samples) -> list[NDArray[Any]]:
        def run() -> list[NDArray[Any]]:
            graph = judged(model.main)
            loadable = content if content and graph is model.main else serialise(model.scratch(graph))
            return real_outputs(loadable, self._ports, samples, self._threads)

        return isolated(run)

    def _masked(self, outputs: list[NDArray[Any]]) -> list[NDArray[Any]]:
        for output, defined in zip(outputs, self._defined, strict=False):
            if output.shape[1:] == defined.shape[1:]:
                output[~defined[: len(output)]] = 0
        return outputs


def missed_target(request: Request, precision: str, quality: Quality) -> list[str]:
    """A note, where a search ended short of its target by more than the samples leave in doubt."""
    if not precision.startswith("mixed") or request.max_bytes or quality.high >= request.target_quality:
        return []
    wider = "mixed8_16" if precision == "mixed4_8" else "fp16"
    return [
        f"Warning: a quality of {quality.value:.3f} misses the target of {request.target_quality:g}. "
        f"Try -p {wider}, or insist on it with --min-quality."
    ]


def card_for(name: str, precision: str, size_bytes: int, quality: Quality, timing: Timing) -> Card:
    return Card(
        name=name,
        precision=precision,
        bytes=size_bytes,
        quality=quality.value,
        quality_low=quality.low,
        quality_high=quality.high,
        quality_basis=quality.basis,
        samples=quality.samples,
        divergence=quality.divergence,
        latency_ms=timing.latency_ms,
        latency_p95_ms=timing.latency_p95_ms,
        cpu_ms=timing.cpu_ms,
    )
