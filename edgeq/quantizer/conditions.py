"""Verify on more than the samples show: on altered copies, in batches, and on inputs that were kept."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, islice, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgeq.card import CLEARLY_WORSE, KEPT_INPUTS, Quality, rounded_down
from edgeq.formats.samples import Samples
from edgeq.formats.samples.stream import Inputs
from edgeq.notes import Note, note
from edgeq.quality.judge import Row
from edgeq.quantizer.model import RunnableModel
from edgeq.quantizer.scenes.alterations import Alter, Alterations
from edgeq.quantizer.scenes.finding import taking_turns
from edgeq.quantizer.verify import Reference
from edgeq.runtime.interpreter import ModelRefused
from edgeq.runtime.isolate import isolated
from edgeq.runtime.sessions import open_session

BATCH = 8
FLOAT_NOISE = 1e-6
BATCH_DEPENDENT = (
    "gives answers that depend on the rest of their batch: alone and in a batch of {batch}, "
    "a sample's vectors have a cosine of {cosine:.6g}."
)

Place = tuple[str, int]  # a condition, and a position among its samples


def _altered(samples: Samples, alter: Alter) -> Samples:
    return replace(samples, load=lambda index: alter(samples.load(index), index))


def _as_batch(arrays: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """Shorter ones are padded with zeros, which the attention mask then hides."""
    longest = max(array.shape[-1] for array in arrays)
    return np.concatenate([np.pad(x, [(0, 0), (0, longest - x.shape[-1])]) for x in arrays])


def _notes_on_batches(reference: Reference, model: RunnableModel) -> list[Note]:
    """Activations that are scaled at run time share one scale across a batch."""
    task, samples = reference.judge.main, reference.samples.first(BATCH)
    takes_tokens = all(len(port.shape) == 2 and port.dtype.kind in "ib" for port in model.inputs)
    if task.name != "embedding" or not takes_tokens or samples.made_up or len(samples) < 2:
        return []

    def mean_loss() -> float:
        batch = [_as_batch(column) for column in zip(*samples, strict=True)]
        session = open_session(model.for_judging().loadable(), shapes=[values.shape for values in batch])
        together, losses = session.run(batch), []
        for n in range(len(samples)):
            inputs = [values[n : n + 1] for values in batch]
            alone = task.expect_on(inputs, session.run(inputs), None, n)
            losses.append(task.noise(alone, [values[n : n + 1] for values in together]))
        return float(np.mean(losses))

    try:
        loss = isolated(mean_loss)
    except (ModelRefused, ValueError):  # it takes no batch, or gives no row for each sample
        return []
    cosine = round(1 - loss, 6 if loss < 1e-3 else 4)
    return (
        [note("batch_dependent", BATCH_DEPENDENT, batch=len(samples), cosine=cosine)]
        if loss > FLOAT_NOISE
        else []
    )


@dataclass(frozen=True, eq=False)
class Verifier:
    """Gives a model's whole quality: on a reference's samples, and under the worst other condition."""

    reference: Reference
    alterations: Alterations | None
    looks: tuple[int, ...]  # the numbers of samples after which each condition is scored
    kept: Samples | None = None

    def on(self, samples: Samples, kept: Samples | None) -> Verifier:
        """The same checks on other samples."""
        return replace(self, reference=self.reference.on(samples, with_labels=True), kept=kept)

    def quality_of(self, model: RunnableModel) -> Quality:
        quality = self.reference.quality_of(model)
        if model is not self.reference.source:
            quality = replace(quality, remarks=(*quality.remarks, *_notes_on_batches(self.reference, model)))
        if not self._conditions:
            return quality
        if model is self.reference.source:
            return replace(quality, shifted=1.0)
        # A sequence's first steps are no fair draw.
        found = self._under(self._conditions, model, self.looks[-1:] if self._has_state else self.looks)
        name = min(found, key=lambda name: found[name].value)
        shifted = found[name].value
        if shifted < quality.value and shifted < max(
            quality.value - CLEARLY_WORSE, self.reference.request.min_quality
        ):
            # Conditions are scored by agreement. An answer can differ from the source's and be as good,
            # as a smaller model's often does, and the samples as they are tell how much that is worth.
            (agreement,) = self._under({"": self._unaltered}, model, (found[name].samples,)).values()
            shifted += max(quality.value - agreement.value, 0)
        # No condition is taken to be kinder than the samples as they are.
        return replace(quality, shifted=round(min(shifted, quality.value), 4), worst_condition=name)

    @property
    def _has_state(self) -> bool:
        return self.reference.source.has_state(self.reference.samples)

    @cached_property
    def _unaltered(self) -> Samples:
        return self.reference.samples if self._has_state else taking_turns(self.reference.samples)

    @cached_property
    def _conditions(self) -> dict[str, Samples]:
        alters = self.alterations.conditions if self.alterations else {}
        conditions = {name: _altered(self._unaltered, alter) for name, alter in alters.items()}
        if self.kept and not self.reference.judge.needs_labels:
            conditions[KEPT_INPUTS] = self.kept
        return conditions

    def _joined(self, conditions: Mapping[str, Samples], places: list[Place]) -> Samples:
        def load(index: int) -> Inputs:
            name, position = places[index]
            return conditions[name].inputs(position)

        own = self.reference.samples
        joined = Samples(load, np.arange(len(places)), carried=own.carried)
        if not self.reference.judge.needs_labels:
            return joined
        return joined.labelled_like(own, [conditions[name].indices[n] for name, n in places])

    def _under(
        self, conditions: Mapping[str, Samples], model: RunnableModel, looks: tuple[int, ...]
    ) -> dict[str, Quality]:
        """One run takes a few samples of each condition, then more, until all are clearly above the floor."""
        rounds = [
            [(name, n) for name, samples in conditions.items() for n in range(len(samples))[start:end]]
            for start, end in pairwise((0, *looks))
        ]
        reference = self.reference.on(self._joined(conditions, list(chain(*rounds))))

        def judge() -> dict[str, Quality]:
            compared = reference.each(model, reference.judge.compare, len(reference.samples))
            rows: dict[str, list[Row]] = {name: [] for name in conditions}
            found = {}
            for places in filter(None, rounds):
                for (name, _), row in zip(places, islice(compared, len(places)), strict=True):
                    rows[name].append(row)
                for name, own in rows.items():
                    found[name] = reference.judge.quality(own, conditions[name].first(len(own)).weights)
                if all(each.low >= reference.request.min_quality for each in found.values()):
                    break
            return found

        model.loadable()  # once, and not again in the fork
        return isolated(judge)


def notes_on_condition(name: str, quality: Quality) -> list[Note]:
    """Its remarks, and the worst condition where that is clearly worse than the samples as they are."""
    remarks = [
        Note(each.kind, f"{name} {each.text}", {"name": name, **each.fields}) for each in quality.remarks
    ]
    if quality.shifted is None or quality.shifted > quality.value - CLEARLY_WORSE:
        return remarks
    text = "{name} keeps {shifted:.3f} with {condition}, against {quality:.3f} on the samples as they are."
    shifted = rounded_down(quality.shifted)  # as the table shows it
    fields = {"shifted": shifted, "condition": quality.worst_condition, "quality": quality.value}
    return [*remarks, note("worst_condition", text, name=name, **fields)]
