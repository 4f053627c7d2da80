"""What the back ends of runnable formats share: samples, verifying, timing and comparing."""

from __future__ import annotations

import copy
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from edgeq.card import FLOAT, NEEDS_SAMPLES, Card, Quality
from edgeq.errors import InputError, TargetError
from edgeq.formats.samples import Samples
from edgeq.kernels.calibrators import Range
from edgeq.kernels.statistics import Statistics
from edgeq.notes import note
from edgeq.progress import Progress
from edgeq.quality.boxes import Boxes
from edgeq.quantizer.backend import Backend, Report, Variant
from edgeq.quantizer.conditions import Verifier, notes_on_condition
from edgeq.quantizer.efforts import EFFORT
from edgeq.quantizer.inputs import Inputs, alterations_for, compared_samples, open_inputs
from edgeq.quantizer.jobs import Compared
from edgeq.quantizer.model import RunnableModel
from edgeq.quantizer.preparation import with_preparation_checked
from edgeq.quantizer.recipe import Recipe
from edgeq.quantizer.request import Request
from edgeq.quantizer.scenes.notes import notes_on_compared
from edgeq.quantizer.scenes.widening import trust_at, widening_for
from edgeq.quantizer.verify import Reference, card_for
from edgeq.runtime.interpreter import ModelRefused
from edgeq.spec import SOURCE_SPEC, Spec

NOISE_SAMPLES = 256
CARD_TIMING_S = 0.05  # nothing is chosen by it: a ladder's rungs are measured again
BRANCHES = note("branches", "Every branch is quantized, but only those that the samples take are verified.")


@dataclass(frozen=True)
class Activations:
    """What a layer's output held, and the range that was kept of it."""

    statistics: Statistics
    calibrator: str | None
    clip: Range | None


class GraphBackend(Backend):
    """For a format whose models can be run, and so be calibrated, searched and verified on samples."""

    source: RunnableModel
    most_probes = 80  # each runs the whole model, so one a layer would take time in the depth's square
    spare_bytes_per_channel = 0  # what the writer saves on each channel's tables, which `int4` may spend

    def __init__(self, request: Request, folder: Path, progress: Report) -> None:
        super().__init__(request, folder, progress)
        progress(Progress("reading samples"))
        self.source = self.open(Path(request.model))
        self.inputs: Inputs = open_inputs(self.source, request)
        self.widening = 0.0
        self.samples = self.inputs.to_calibrate(self.widening).first(self.effort.calibration_samples)
        self.has_samples = not self.samples.made_up
        progress(Progress("running the source"))
        self.verifier = self.inputs.verifier(self.source, request)
        self.reference = self.verifier.reference
        self.notes = with_preparation_checked(self.inputs.notes, self.reference, request)
        # Taking turns with a variant is fairer. Timing the source now, while little is held, saves memory.
        is_fast = request.effort == "fast"
        self._early_timings = self.reference.time([self.source], self.effort.timing_s) if is_fast else []
        self.unquantized = self.source
        self.prepare(self.source)
        self._derived: tuple[Spec, GraphBackend] | None = None

    @abstractmethod
    def prepare(self, model: Any) -> None:
        """Take this as the model to quantize, and list its layers."""

    @abstractmethod
    def forget_samples(self) -> None:
        """Drop what was observed, as `samples` has changed."""

    @cached_property
    def can_widen(self) -> bool:
        """State inside a model would carry each altered sample over into the real ones."""
        has_inner_state = self.source.has_state(replace(self.samples, carried={}))
        return self.has_samples and self.inputs.alterations is not None and not has_inner_state

    @cached_property
    def usual_widening(self) -> float:
        if not (self.can_widen and self.inputs.alterations):
            return 0.0
        return widening_for(self.inputs.to_calibrate(0), self.inputs.alterations)

    @property
    def trust(self) -> float:
        """Samples that were widened only to mend a condition are no less to be trusted for it."""
        return trust_at(min(self.widening, self.usual_widening))

    def calibrate_for(self, recipe: Recipe) -> None:
        widening = (recipe.widen or 0.0) * self.can_widen
        if widening != self.widening:
            self.widening = widening
            self.samples = self.inputs.to_calibrate(widening).first(self.effort.calibration_samples)
            vars(self).pop("search_reference", None)
            self.forget_samples()

    def for_spec(self, spec: Spec) -> GraphBackend:
        """One that quantizes the spec's source at its resolution, and still verifies against the main one."""
        base = Spec(scale=spec.scale, source=spec.source)
        if base == SOURCE_SPEC:
            return self
        if self._derived is None or self._derived[0] != base:
            self.forget()
            other = copy.copy(self)
            vars(other).pop("search_reference", None)
            other.unquantized = self._unquantized(base)
            other.prepare(other.unquantized)
            self._derived = base, other
        return self._derived[1]

    def _unquantized(self, spec: Spec) -> RunnableModel:
        model, task = self.source, self.reference.judge.recognised
        if spec.source:
            model = self.open(Path(self.request.also[spec.source])).standing_in_for(self.source)
        try:
            if spec.scale != 1 and isinstance(task, Boxes) and task.coordinates is None:
                raise TargetError("its boxes are relative to anchors that only the application has.")
            if spec.scale != 1:
                model = model.scaled(spec.scale, task.coordinates if isinstance(task, Boxes) else None)
        except TargetError as error:
            raise TargetError(f"It cannot run at a smaller inner size: {error}") from None
        return model

    @staticmethod
    @abstractmethod
    def open(path: Path) -> RunnableModel: ...

    @abstractmethod
    def draft(self, recipe: Recipe) -> RunnableModel:
        """As large and as fast as the real build. It may be less accurate, as it must take little time."""

    def build(self, recipe: Recipe, trial_samples: Samples | None = None) -> RunnableModel:
        """With `trial_samples`, only its outputs matter, and it may learn from no other samples."""
        return self.draft(recipe)

    @abstractmethod
    def activations(self, recipe: Recipe, name: str) -> Activations | None: ...

    @cached_property
    def search_reference(self) -> Reference:
        """Searches see these calibration samples, and never those set aside."""
        return self.calibration_reference(self.float_model(), NOISE_SAMPLES)

    def calibration_reference(self, source: RunnableModel, count: int) -> Reference:
        """On the first samples that calibrate. Only the user's own tell what the task is."""
        reference = Reference(
            source, self.inputs.calibration.first(min(count, len(self.samples))), self.request
        )
        if (self.widening or self.inputs.kept_calibration) and not reference.judge.needs_labels:
            reference = reference.on(self.samples.first(count))
            reference.keep()
        return reference

    def extra_float_ms(self, recipe: Recipe, names: Iterable[str]) -> dict[str, float]:
        """How much longer each layer would take with float activations, where that can be timed."""
        return {}

    def latencies_ms(self, recipes: Sequence[Recipe]) -> list[float]:
        timings = self.reference.time([self.draft(recipe) for recipe in recipes], self.effort.timing_s)
        return [min(timing.latency_ms, timing.cpu_ms) for timing in timings]  # other work inflates only one

    def float_model(self) -> RunnableModel:
        return self.unquantized

    def require_samples_for(self, precision: str) -> None:
        if precision in NEEDS_SAMPLES and not self.has_samples:
            raise InputError(f"{precision} needs samples to calibrate on. Pass --data, or use -p dynamic.")

    def least_bytes(self, recipe: Recipe) -> int:
        return self.draft(recipe).size_bytes

    def verified(self, recipe: Recipe, verifier: Verifier | None = None) -> Variant:
        self.calibrate_for(recipe)
        try:
            model = self.unquantized if recipe.precision == FLOAT else self.build(recipe)
            self.progress(Progress("verifying"))
            return Variant(recipe, model, (verifier or self.verifier).quality_of(model))
        except ModelRefused as error:
            return Variant(recipe, self.source, Quality.none(), str(error))

    def measure(self, variants: Mapping[Spec, Variant]) -> list[Card]:
        self.progress(Progress("timing"))
        source = Variant(Recipe(FLOAT), self.source, self.verifier.quality_of(self.source))
        rungs = [(Spec(), source), *variants.items()]
        models = [variant.model for _, variant in rungs if isinstance(variant.model, RunnableModel)]
        early = self._early_timings
        seconds = CARD_TIMING_S if self.effort.stops_early else self.effort.timing_s
        timings = [*early, *self.reference.time(models[len(early) :], seconds)]
        source_card, *cards = (
            card_for(spec.name, spec.precision, model, variant.quality, timing)
            for (spec, variant), model, timing in zip(rungs, models, timings, strict=True)
        )
        if (stored := self.source.precision) != FLOAT:
            source_card = replace(source_card, name=f"{stored}-source", precision=stored)
        return [source_card, *cards]

    @classmethod
    def compare(cls, request: Request, paths: Sequence[Path], progress: Report) -> Compared:
        models = [cls.open(path) for path in paths]
        shapes = [([port.shape for port in m.inputs], [port.shape for port in m.outputs]) for m in models]
        for path, theirs in zip(paths, shapes, strict=True):
            if theirs != shapes[0]:
                raise InputError(
                    f"{path}: its inputs or outputs differ from {paths[0].name}'s. "
                    "Compare variants of one model."
                )
        samples = compared_samples(models[0], request)
        reference, qualities = Reference(models[0], samples, request), []
        looks = EFFORT[request.effort].condition_looks[-1:]
        verifier = Verifier(reference, alterations_for(models[0], samples, request), looks)
        for done, (path, model) in enumerate(zip(paths, models, strict=True)):
            progress(Progress(f"running {path.name}", done, len(models)))
            try:
                qualities.append(verifier.quality_of(model))
            except ModelRefused as error:
                raise InputError(f"{path}: this runtime cannot run it ({error}). Leave it out.") from None
        timings = reference.time(models, EFFORT[request.effort].timing_s)
        unique = len({path.name for path in paths}) == len(paths)
        cards = tuple(
            card_for(path.name if unique else str(path), model.precision, model, quality, timing)
            for path, model, quality, timing in zip(paths, models, qualities, timings, strict=True)
        )
        notes = [*with_preparation_checked(samples.notes, reference, request), *notes_on_compared(samples)]
        for card, quality in zip(cards, qualities, strict=True):
            notes += notes_on_condition(card.name, quality)
        return Compared(cards, tuple(notes))
