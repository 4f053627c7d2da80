"""Verify on more than the samples show: on altered copies of them, and on inputs that were kept."""

from __future__ import annotations

from dataclasses import replace
from itertools import islice, pairwise

import numpy as np

from edgeq.card import CLEARLY_WORSE, KEPT_INPUTS, Quality
from edgeq.formats.samples import Samples
from edgeq.formats.samples.stream import Inputs
from edgeq.notes import Note, note
from edgeq.quality.judge import Row
from edgeq.quantizer.efforts import EFFORT
from edgeq.quantizer.inputs import Inputs as BuildInputs
from edgeq.quantizer.model import RunnableModel
from edgeq.quantizer.request import Request
from edgeq.quantizer.scenes.alterations import Alter, Alterations
from edgeq.quantizer.scenes.finding import taking_turns
from edgeq.quantizer.verify import Reference
from edgeq.runtime.isolate import isolated


def _altered(samples: Samples, alter: Alter) -> Samples:
    return replace(samples, load=lambda index: alter(samples.load(index), index))


class Verifier:
    """Gives a model's whole quality: on a reference's samples, and under the worst other condition."""

    def __init__(
        self,
        reference: Reference,
        alterations: Alterations | None,
        looks: tuple[int, ...],
        kept: Samples | None = None,
    ) -> None:
        """`looks` are the numbers of samples after which each condition is scored."""
        self.reference, self._alterations, self._looks, self.kept = reference, alterations, looks, kept
        samples = reference.samples
        if reference.source.has_state(samples):
            self._looks = looks[-1:]  # a sequence's first steps are no fair draw
        else:
            samples = taking_turns(samples)
        alters = alterations.conditions if alterations else {}
        self._conditions = {name: _altered(samples, alter) for name, alter in alters.items()}
        if kept and not reference.judge.needs_labels:
            self._conditions[KEPT_INPUTS] = kept
        # One run serves all conditions: the first few of each, then more of each, and so on.
        self._rounds = [
            [(name, n) for name, each in self._conditions.items() for n in range(start, min(end, len(each)))]
            for start, end in pairwise((0, *self._looks))
        ]
        self._others = reference.on(self._in_rounds()) if self._conditions else None

    def on(self, samples: Samples, kept: Samples | None) -> Verifier:
        """The same checks on a part of the samples."""
        return Verifier(self.reference.on(samples, with_labels=True), self._alterations, self._looks, kept)

    def _in_rounds(self) -> Samples:
        places = [place for each in self._rounds for place in each]

        def load(index: int) -> Inputs:
            name, position = places[index]
            return self._conditions[name].inputs(position)

        own = self.reference.samples
        samples = Samples(load, np.arange(len(places)), carried=own.carried)
        if not self.reference.judge.needs_labels:
            return samples
        return samples.labelled_like(own, [self._conditions[name].indices[n] for name, n in places])

    def quality_of(self, model: RunnableModel) -> Quality:
        quality = self.reference.quality_of(model)
        if self._others is None:
            return quality
        if model is self.reference.source:
            return replace(quality, shifted=1.0)
        model.loadable()  # once, and not again in the fork
        found = isolated(lambda: self._under_each_condition(model))
        worst = min(found, key=lambda name: found[name].value)
        return replace(quality, shifted=found[worst].value, worst_condition=worst)

    def _under_each_condition(self, model: RunnableModel) -> dict[str, Quality]:
        """Stops at the first look at which every condition is clearly above the floor."""
        others = self._others
        assert others is not None
        answers = others.each(model, others.judge.compare, len(others.samples))
        rows: dict[str, list[Row]] = {name: [] for name in self._conditions}
        found = {}
        for places in filter(None, self._rounds):
            for (name, _), row in zip(places, islice(answers, len(places)), strict=True):
                rows[name].append(row)
            for name, own in rows.items():
                found[name] = others.judge.quality(own, self._conditions[name].first(len(own)).weights)
            if all(each.low >= others.floor for each in found.values()):
                break
        return found


def verifier_for(reference: Reference, inputs: BuildInputs, request: Request) -> Verifier:
    looks = EFFORT[request.effort].condition_looks
    return Verifier(reference, inputs.alterations, looks, inputs.kept_verification)


def notes_on_condition(name: str, quality: Quality) -> list[Note]:
    """Names the worst condition where it is clearly worse than the samples as they are."""
    if quality.shifted is None or quality.shifted > quality.value - CLEARLY_WORSE:
        return []
    text = "{name} keeps {shifted:.3f} with {condition}, against {quality:.3f} on the samples as they are."
    fields = {"shifted": quality.shifted, "condition": quality.worst_condition, "quality": quality.value}
    return [note("worst_condition", text, name=name, **fields)]
