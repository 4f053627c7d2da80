"""What the back ends of runnable formats share: samples, calibrating, verifying, timing and comparing."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from edgeq.card import FLOAT, Card, Quality
from edgeq.errors import InputError, TargetError
from edgeq.notes import Note
from edgeq.progress import Progress
from edgeq.quality.boxes import Boxes
from edgeq.quantizer.backend import Candidate, FormatBackend, Report
from edgeq.quantizer.conditions import Verifier, notes_on_condition
from edgeq.quantizer.costs import INTEGERS, Costs
from edgeq.quantizer.efforts import EFFORT
from edgeq.quantizer.float_graph import FloatGraph
from edgeq.quantizer.inputs import Inputs, alterations_for, compared_samples, open_inputs
from edgeq.quantizer.jobs import Compared
from edgeq.quantizer.layer import LayerInfo
from edgeq.quantizer.methods.calibration import Calibration
from edgeq.quantizer.methods.observe import Context
from edgeq.quantizer.model import RunnableModel
from edgeq.quantizer.optional import OptionalPasses
from edgeq.quantizer.preparation import with_preparation_checked
from edgeq.quantizer.recipe import Recipe
from edgeq.quantizer.request import Request
from edgeq.quantizer.scenes.notes import notes_on_compared
from edgeq.quantizer.scenes.widening import trust_at, widening_for
from edgeq.quantizer.verify import Reference, card_for
from edgeq.runtime.cpu_profile import CpuProfile
from edgeq.runtime.interpreter import ModelRefused
from edgeq.spec import SOURCE_SPEC, Spec

NOISE_SAMPLES = 256
MOST_PROBES = 80  # each runs the whole model, so one a layer would take time in the depth's square
COMPARED_TIMING_S = 0.2


@dataclass(frozen=True, eq=False)
class OpenedSource:
    """What every spec of a job shares: all are verified against the main model, on the same samples."""

    request: Request
    progress: Report
    model: RunnableModel
    inputs: Inputs
    verifier: Verifier
    notes: tuple[Note, ...]


class GraphBackend(FormatBackend):
    """For a format whose models can be run, and so be calibrated, searched and verified on samples."""

    recipe_keys = (
        *FormatBackend.recipe_keys,
        *("equalise", "correct_bias", "scale", "widen", "percentile", "sensitive_kl"),
    )
    spare_bytes_per_channel = 0  # what the writer saves on each channel's tables, which `int4` may spend
    source: RunnableModel

    def __init__(self, opened: OpenedSource, base: Spec) -> None:
        """It quantizes the model that `base` names, at that inner resolution."""
        request = opened.request
        super().__init__(request, opened.progress)
        self.opened, self.base = opened, base
        self.source, self.inputs, self.notes = opened.model, opened.inputs, opened.notes
        self.verifier, self.reference = opened.verifier, opened.verifier.reference
        self.has_samples = not self.inputs.calibration.made_up
        self.context = Context(
            self.effort, request.threads, request.memory_bytes, self.progress, OptionalPasses()
        )
        self.profile = self.cpu_profile(request.cache_dir)
        self._calibrations: dict[float, Calibration] = {}
        self._search_references: dict[float, Reference] = {}

    @classmethod
    def start(cls, request: Request, folder: Path, progress: Report) -> GraphBackend:
        progress(Progress("reading samples"))
        source = cls.open(Path(request.model))
        inputs = open_inputs(source, request)
        progress(Progress("running the source"))
        verifier = inputs.verifier(source, request)
        notes = with_preparation_checked(inputs.notes, verifier.reference, request)
        return cls(OpenedSource(request, progress, source, inputs, verifier, notes), SOURCE_SPEC)

    def for_spec(self, spec: Spec) -> GraphBackend:
        base = Spec(scale=spec.scale, source=spec.source)
        return self if base == self.base else type(self)(self.opened, base)

    @cached_property
    def unquantized(self) -> RunnableModel:
        model, base = self.source, self.base
        if base.source:
            model = self.open(Path(self.request.also[base.source])).standing_in_for(self.source)
        if base.scale == 1:
            return model
        task = self.reference.judge.recognised
        try:
            if isinstance(task, Boxes) and task.coordinates is None:
                raise TargetError("its boxes are relative to anchors that only the application has.")
            return model.scaled(base.scale, task.coordinates if isinstance(task, Boxes) else None)
        except TargetError as error:
            raise TargetError(f"It cannot run at a smaller inner size: {error}") from None

    @staticmethod
    @abstractmethod
    def open(path: Path) -> RunnableModel: ...

    @staticmethod
    @abstractmethod
    def cpu_profile(folder: str | None) -> CpuProfile: ...

    @cached_property
    @abstractmethod
    def graph(self) -> FloatGraph:
        """Of the unquantized model."""

    @cached_property
    def layers(self) -> Mapping[str, LayerInfo]:  # type: ignore[override]
        return self.graph.layers

    @property
    def most_probes(self) -> int:
        return MOST_PROBES

    @cached_property
    def costs(self) -> Costs:
        return Costs(self.graph.network, self.profile.is_faster(INTEGERS))

    @cached_property
    def can_widen(self) -> bool:
        """State inside a model would carry each altered sample over into the real ones."""
        has_inner_state = self.source.has_state(replace(self.inputs.calibration, carried={}))
        return self.has_samples and self.inputs.alterations is not None and not has_inner_state

    @cached_property
    def usual_widening(self) -> float:
        if not (self.can_widen and self.inputs.alterations):
            return 0.0
        return widening_for(self.inputs.to_calibrate(0), self.inputs.alterations)

    def calibration(self, recipe: Recipe) -> Calibration:
        """On samples as wide as the recipe says. Each holds much, so only the last is kept."""
        if recipe.widen not in self._calibrations:
            samples = self.inputs.to_calibrate(recipe.widen).first(self.effort.calibration_samples)
            # Samples that were widened only to mend a condition are no less to be trusted for it.
            trust = trust_at(min(recipe.widen, self.usual_widening))
            is_saturated = bool(self.reference.unsquashed)
            calibration = Calibration(
                self.context, self.graph, samples, self.source.inputs, trust, is_saturated
            )
            self._calibrations = {recipe.widen: calibration}
            self._search_references.clear()
        return self._calibrations[recipe.widen]

    def search_reference(self, recipe: Recipe) -> Reference:
        """Searches see these calibration samples, and never those set aside."""
        if recipe.widen not in self._search_references:
            reference = self.calibration_reference(recipe, self.graph.as_model(), NOISE_SAMPLES)
            self._search_references[recipe.widen] = reference
        return self._search_references[recipe.widen]

    def calibration_reference(self, recipe: Recipe, source: RunnableModel, count: int) -> Reference:
        """On the first samples that calibrate. Only the user's own tell what the task is."""
        samples = self.calibration(recipe).samples.first(count)
        reference = Reference.of(source, self.inputs.calibration.first(len(samples)), self.request)
        if (recipe.widen or self.inputs.kept_calibration) and not reference.judge.needs_labels:
            return reference.on(samples).with_answers_kept()
        return reference

    def draft(self, recipe: Recipe) -> RunnableModel:
        return self.calibration(recipe).draft(recipe)

    def least_bytes(self, recipe: Recipe) -> int:
        return self.draft(recipe).size_bytes

    def verified(self, recipe: Recipe, verifier: Verifier | None = None) -> Candidate:
        try:
            if any(layer.is_compensated for layer in recipe.plan.values()):
                # An abort is survived here, but not in rounding.
                self.reference.rows_of(self.draft(recipe), 1)
            model = self.unquantized if recipe.precision == FLOAT else self.calibration(recipe).build(recipe)
            self.progress(Progress("verifying"))
            return Candidate(recipe, model, (verifier or self.verifier).quality_of(model))
        except ModelRefused as error:
            return Candidate(recipe, self.source, Quality.none(), str(error))

    def free_weights(self) -> None:
        for calibration in self._calibrations.values():
            calibration.free_weights()

    def measure(self, candidates: Mapping[Spec, Candidate]) -> list[Card]:
        self.progress(Progress("timing"))
        source = Candidate(Recipe(FLOAT), self.source, self.verifier.quality_of(self.source))
        rungs = [(SOURCE_SPEC, source), *candidates.items()]
        models = [candidate.model for _, candidate in rungs if isinstance(candidate.model, RunnableModel)]
        timings = self.reference.time(models, self.effort.timing_s)
        source_card, *cards = (
            card_for(spec.name, spec.precision, model, candidate.quality, timing)
            for (spec, candidate), model, timing in zip(rungs, models, timings, strict=True)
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
        reference = Reference.of(models[0], samples, request)
        looks = EFFORT[request.effort].condition_looks[-1:]
        verifier = Verifier(reference, alterations_for(models[0], samples, request), looks)
        qualities = []
        for done, (path, model) in enumerate(zip(paths, models, strict=True)):
            progress(Progress(f"running {path.name}", done, len(models)))
            try:
                qualities.append(verifier.quality_of(model))
            except ModelRefused as error:
                raise InputError(f"{path}: this runtime cannot run it ({error}). Leave it out.") from None
        timings = reference.time(models, COMPARED_TIMING_S)
        unique = len({path.name for path in paths}) == len(paths)
        cards = tuple(
            card_for(path.name if unique else str(path), model.precision, model, quality, timing)
            for path, model, quality, timing in zip(paths, models, qualities, timings, strict=True)
        )
        notes = [*with_preparation_checked(samples.notes, reference, request), *notes_on_compared(samples)]
        for card, quality in zip(cards, qualities, strict=True):
            notes += notes_on_condition(card.name, quality)
        return Compared(cards, tuple(notes))
