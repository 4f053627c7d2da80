"""What a format gives the pipeline: its layers, how to build a recipe, and how to check the result."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from edgeq.card import Card, Quality
from edgeq.errors import InputError
from edgeq.notes import Note
from edgeq.progress import Progress
from edgeq.quantizer.description import Description, WeightsCard
from edgeq.quantizer.efforts import effort_of
from edgeq.quantizer.jobs import Compared
from edgeq.quantizer.layer import Layer, LayerInfo, Plan, Why
from edgeq.quantizer.model import Model
from edgeq.quantizer.recipe import Recipe, RecipeFile
from edgeq.quantizer.request import Request
from edgeq.spec import Spec

Report = Callable[[Progress], None]


@dataclass(frozen=True, eq=False)
class Variant:
    recipe: Recipe
    model: Model
    quality: Quality  # of weights that cannot be run, nothing is known
    refusal: str = ""  # why the runtime would not run it
    is_mended: bool = False  # it was built again to hold the floor, and judged on half of the samples


class Planner(ABC):
    """Makes the recipes for one spec. The user's rules win over every other choice."""

    def __init__(self, backend: Backend, spec: Spec, rules: RecipeFile) -> None:
        self.backend, self.spec, self.rules = backend, spec, rules
        self.request, self.precision = backend.request, spec.precision
        rules.require_matches({name: layer.operator for name, layer in backend.layers.items()})

    @abstractmethod
    def first_recipe(self) -> Recipe: ...

    @abstractmethod
    def settle(self, name: str, layer: Layer) -> Layer:
        """A layer after the user's rules, and within what its operator can do."""

    @abstractmethod
    def recipe_text(self, recipe: Recipe) -> str: ...

    def tuned(self, recipe: Recipe) -> Recipe:
        """After the choices that only running the model can make."""
        return recipe

    def tidied(self, recipe: Recipe) -> Recipe:
        """After layers were raised."""
        return recipe

    def notes(self, variant: Variant) -> list[Note]:
        """Those that only this format has."""
        return []

    def rules_for(self, name: str) -> dict[str, Any]:
        return self.rules.layer_settings(name, self.backend.layers[name].operator)

    def changed(self, recipe: Recipe, reasons: Mapping[str, Why], **changes: str) -> Recipe:
        layers: Plan = {}
        for name, why in reasons.items():
            if before := recipe.plan.get(name):
                after = self.settle(name, replace(before, why=why, **changes))  # type: ignore[arg-type]
                layers[name] = before if after == before else after
        return recipe.with_layers(layers)


class Backend(ABC):
    """One opened source, from which any recipe can be built."""

    source: Model
    layers: Mapping[str, LayerInfo]  # in the order in which they run
    notes: tuple[Note, ...] = ()  # on the source and its samples
    weights_only = False  # a recipe may then ask for what no runtime computes with

    def __init__(self, request: Request, folder: Path, progress: Report) -> None:
        self.request, self.folder, self.progress = request, folder, progress
        self.effort = effort_of(request)

    @staticmethod
    @abstractmethod
    def open(path: Path) -> Model: ...

    @staticmethod
    @abstractmethod
    def describe(path: Path) -> Description: ...

    @classmethod
    @abstractmethod
    def compare(cls, request: Request, paths: Sequence[Path], progress: Report) -> Compared: ...

    @abstractmethod
    def planner(self, spec: Spec, rules: RecipeFile) -> Planner: ...

    @abstractmethod
    def least_bytes(self, recipe: Recipe) -> int:
        """The size of its file, known without the real build."""

    @abstractmethod
    def verified(self, recipe: Recipe) -> Variant:
        """Build it, and check it against the source."""

    @abstractmethod
    def measure(self, variants: Mapping[Spec, Variant]) -> Sequence[Card | WeightsCard]:
        """The source's card, and then each variant's."""

    def for_spec(self, spec: Spec) -> Backend:
        if spec.scale != 1:
            raise InputError("--scale is for models that can be run. Leave it out.")
        return self

    def auto_precision(self, spec: Spec, rules: RecipeFile) -> tuple[str, str]:
        """A precision and the reason for it, for a format that does not ask the profile."""
        return "int8", "auto takes int8."

    def weight_shares(self, variant: Variant) -> dict[str, float]:
        sizes: Counter[str] = Counter()
        for name, layer in variant.recipe.plan.items():
            sizes[layer.weights] += self.layers[name].weights
        return shares(sizes)

    def forget(self) -> None:  # noqa: B027 (a format need not keep anything)
        """Free what is only needed for building."""


def shares(counts: Counter[str]) -> dict[str, float]:
    return {type: round(count / counts.total(), 4) for type, count in (+counts).most_common()}
