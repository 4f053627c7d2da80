"""Run a candidate against its source, and make its card."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from typing import TypeVar

import numpy as np

from edgeq.card import WORST_DIVERGENCE, Card, Quality
from edgeq.errors import InputError
from edgeq.formats.samples import Samples
from edgeq.formats.samples.fitting import at_size_of
from edgeq.notes import warning
from edgeq.quality.judge import Expected, Judge, Row, saturated_outputs
from edgeq.quality.speech import is_a_voice
from edgeq.quality.task import Evidence, Outputs
from edgeq.quantizer.efforts import EFFORT
from edgeq.quantizer.model import RunnableModel
from edgeq.quantizer.request import Request
from edgeq.runtime.interpreter import ModelRefused
from edgeq.runtime.isolate import isolated
from edgeq.runtime.outputs import are_different, converted, real_outputs
from edgeq.runtime.sessions import open_session
from edgeq.runtime.timing import Timing, time_calls

EVIDENCE_VALUES, FEWEST_FOR_EVIDENCE = 3_000_000, 4  # the first answers, from which the task is recognised
KEPT_BYTES, FEWEST_KEPT = 12_000_000, 8  # of the source's answers; beyond that it is run again each time
LOOKS_AT = (64, 128, 256, 512)  # few, as each look is another chance of a lucky interval

DRAWS = warning(
    "differs_from_itself",
    "the source answers one input in different ways, by draws that edgeq cannot fix, so quality may count "
    "chance as loss. Export it without the sampling, or give a --metric that allows for it.",
)

Result = TypeVar("Result")


@dataclass(frozen=True, eq=False)
class Questions:
    """Samples that are put to a source, and to models with its ports."""

    source: RunnableModel
    samples: Samples
    request: Request
    unsquashed: tuple[int, ...]  # the outputs that are read before their last operator

    def answers(self, model: RunnableModel, samples: Samples) -> Iterator[Outputs]:
        """Call it inside `isolated`."""
        positions = self._without_state(range(len(self.source.outputs)))
        judged = model.for_judging([positions[n] for n in self.unsquashed])
        return map(
            self._without_state,
            real_outputs(judged.loadable(), self.source.inputs, samples, self.request.threads),
        )

    def _without_state(self, outputs: Sequence[Result]) -> list[Result]:
        """An error in the state matters as far as it shows in later answers."""
        return [each for n, each in enumerate(outputs) if n not in self.samples.carried.values()]

    def first_answers(self) -> tuple[list[Outputs], bool]:
        """The source's, as many as tell its task; and whether it answers one input in two ways."""
        repeats = 0 if self.source.has_state(self.samples) else 1
        asked = replace(self.samples, indices=np.r_[self.samples.indices[:repeats], self.samples.indices])

        def enough_answers() -> tuple[list[Outputs], bool]:
            stream = self.answers(self.source, asked)
            earlier, answers, values = list(islice(stream, repeats)), [], 0
            for answer in stream:
                answers.append(answer)
                values += sum(output.size for output in answer)
                if values >= EVIDENCE_VALUES and len(answers) >= FEWEST_FOR_EVIDENCE:
                    break
            return answers, any(are_different(each, answers[0]) for each in earlier)

        answers, is_random = isolated(enough_answers)
        if not any(output.size for answer in answers for output in answer):
            raise InputError(
                f"{self.source.path}: gives only empty outputs here. "
                "Pass samples in which it finds something with --data."
            )
        if not any(np.isfinite(output).any() for answer in answers for output in answer):
            raise InputError(
                f"{self.source.path}: gives only NaN or infinity here. Pass real samples with --data."
            )
        return answers, is_random

    def evidence_from(self, answers: Sequence[Outputs], first: Samples) -> Evidence:
        judged, hints = self.source.for_judging(), self.source.hints()
        return Evidence(
            [[np.nan_to_num(output, posinf=0, neginf=0) for output in answer] for answer in answers],
            at_size_of(self.source.inputs, first.inputs(0)[0].shape),
            [" ".join((port.name, *port.aliases)) for port in self._without_state(judged.outputs)],
            self._without_state(judged.last_operators()),
            hints.class_names,
            first.labels,
            first.annotations,
            [first.label(position) for position in range(len(first))] if first.annotations else (),
            first.made_up,
            first.set_aside,
            hints.metadata,
        )


@dataclass(frozen=True, eq=False)
class Reference(Questions):
    """A source's answers to a set of samples, against which other models are judged as they run."""

    judge: Judge
    evidence_count: int  # of the answers that told the task
    is_random: bool  # by draws that could not be fixed
    kept: Sequence[Expected] = ()  # for the first samples

    @classmethod
    def of(cls, source: RunnableModel, samples: Samples, request: Request) -> Reference:
        if samples.made_up and is_a_voice(source.inputs, source.outputs, source.last_operators()[0]):
            raise InputError(
                f"{source.path}: makes sound from tokens, which cannot be judged on made-up inputs. "
                "Pass a few dozen real inputs with --data."
            )
        questions = Questions(source, samples, request, unsquashed=())
        try:
            answers, is_random = questions.first_answers()
            evidence = questions.evidence_from(answers, samples.first(len(answers)))
            may_unsquash = not request.metric and request.task in ("auto", "classes")
            unsquashed = saturated_outputs(evidence) if may_unsquash else ()
            if unsquashed:
                answers, is_random = replace(questions, unsquashed=unsquashed).first_answers()
                evidence = questions.evidence_from(answers, samples.first(len(answers)))
                evidence = replace(evidence, last_operators=(), labels=None)
            judge = Judge(evidence, request.task, request.metric, unsquashed)
            reference = cls(source, samples, request, unsquashed, judge, len(answers), is_random)
            if not is_random:
                return reference.with_answers_kept(answers)
            judge.notes.append(DRAWS)
            # The repeat has moved a seeded generator on, from where a variant's will start.
            return reference.with_answers_kept()
        except ModelRefused as error:
            fix = "Check the model and the samples, or upgrade the runtime."
            if request.image_size:
                fix = "Many models need sides that 32 divides. Change --image-size, or leave it out."
            raise InputError(
                f"{source.path or 'The model'}: this runtime cannot run it ({error}). {fix}"
            ) from None

    def on(self, samples: Samples, with_labels: bool = False) -> Reference:
        """The same source and task, for other samples. It runs on them each time, until answers are kept."""
        judge = self.judge if with_labels else self.judge.without_labels()
        return replace(self, samples=samples, judge=judge, kept=())

    def with_answers_kept(self, answers: Sequence[Outputs] = ()) -> Reference:
        """It holds as many of the source's first answers as fit. `answers` are those that are known."""

        def first_expected() -> list[Expected]:
            kept, size_bytes = [], 0
            for expected in self._expectations(chain(answers, self._source_answers(len(answers)))):
                kept.append(expected)
                size_bytes += len(pickle.dumps(expected))
                if size_bytes >= KEPT_BYTES and len(kept) >= FEWEST_KEPT:
                    break
            return kept

        are_known = len(answers) == len(self.samples)
        return replace(self, kept=first_expected() if are_known else isolated(first_expected))

    def _source_answers(self, start: int) -> Iterator[Outputs]:
        if start < len(self.samples) and self.source.has_state(self.samples):
            yield from islice(self.answers(self.source, self.samples), start, None)
        elif start < len(self.samples):
            yield from self.answers(self.source, self.samples.after(start))

    def _expectations(self, answers: Iterator[Outputs], start: int = 0) -> Iterator[Expected]:
        for position, answer in enumerate(answers, start):
            inputs = self.samples.inputs(position) if self.judge.main.reads_inputs else ()
            yield self.judge.expect(answer, self.samples.label(position), position, inputs)

    def each(
        self, model: RunnableModel, measure: Callable[[Expected, Outputs], Result], count: int
    ) -> Iterator[Result]:
        """`measure` for each of the first samples. Call it inside `isolated`."""
        start = len(self.kept)
        expected = chain(self.kept, self._expectations(self._source_answers(start), start))
        for answer, wanted in zip(self.answers(model, self.samples.first(count)), expected, strict=False):
            yield measure(wanted, answer)

    def rows_of(self, model: RunnableModel, count: int | None = None) -> list[Row]:
        model.loadable()  # once, and not again in every fork
        return isolated(lambda: list(self.each(model, self.judge.compare, count or len(self.samples))))

    def quality_of(self, model: RunnableModel) -> Quality:
        if model is self.source:
            return self._with_scenes(self.judge.identical(len(self.samples)))
        if not self._may_stop_early:
            return self._quality_from(self.rows_of(model))
        model.loadable()
        return isolated(lambda: self._quality_once_decided(model))

    def _quality_from(self, rows: Sequence[Row]) -> Quality:
        judged = self.samples.first(len(rows))
        quality = self.judge.quality(rows, judged.weights, judged.samples_per_scene)
        return self._with_scenes(replace(quality, remarks=self.judge.remarks(rows)))

    def _with_scenes(self, quality: Quality) -> Quality:
        judged = self.samples.first(quality.samples)
        return quality if judged.made_up else replace(quality, scenes=judged.scene_count)

    @property
    def _may_stop_early(self) -> bool:
        """Every sample that the user chose counts, and a sequence's first steps are no fair draw."""
        return self._stops_early and self.samples.set_aside and not self.source.has_state(self.samples)

    @property
    def _stops_early(self) -> bool:
        return EFFORT[self.request.effort].stops_early

    def _quality_once_decided(self, model: RunnableModel) -> Quality:
        """More samples cannot matter once the interval holds neither the floor nor the target."""
        rows: list[Row] = []
        for row in self.each(model, self.judge.compare, len(self.samples)):
            rows.append(row)
            if len(rows) in LOOKS_AT and len(rows) < len(self.samples):
                quality = self._quality_from(rows)
                limits = self.request.min_quality, self.request.target_quality
                if not any(quality.low < limit <= quality.high for limit in limits):
                    return quality
        return self._quality_from(rows)

    def noise_of(self, model: RunnableModel, count: int) -> float:
        """On the first samples, for the worst of the tasks."""
        count = min(count, len(self.kept))
        try:
            noises = isolated(lambda: list(self.each(model, self.judge.noise, count)))
        except ModelRefused:
            return WORST_DIVERGENCE
        return min(float(np.average(noises, 0, self.samples.weights[:count]).max()), WORST_DIVERGENCE)

    def expected_loss(self, noise: float) -> float:
        return self.judge.expected_loss(noise, self.kept, self.samples.weights[: len(self.kept)])

    def time(self, models: Sequence[RunnableModel], seconds_each: float) -> list[Timing]:
        loadables = [model.loadable() for model in models]

        def in_turns() -> list[Timing]:
            calls = []
            for model, loadable in zip(models, loadables, strict=True):
                inputs = self.samples.inputs(0)[: model.main_input_count]
                session = open_session(loadable, shapes=[values.shape for values in inputs])
                ports = zip(inputs, self.source.inputs, session.inputs, strict=False)
                calls.append(partial(session.invoke, [converted(*port) for port in ports]))
            return time_calls(calls, seconds_each, until_steady=self._stops_early)

        return isolated(in_turns)


def card_for(name: str, precision: str, model: RunnableModel, quality: Quality, timing: Timing) -> Card:
    return Card(
        name=name,
        precision=precision,
        bytes=model.size_bytes,
        **quality.card_fields(),
        latency_ms=timing.latency_ms,
        latency_p95_ms=timing.latency_p95_ms,
        cpu_ms=timing.cpu_ms,
        backend=model.runs_on,
    )
