"""What a format gives the pipeline: its layers, how to build a recipe, and how to check the result."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from edgeq.card import Card, Quality
from edgeq.notes import Note
from edgeq.progress import Progress
from edgeq.quantizer.description import Description, WeightsCard
from edgeq.quantizer.efforts import EFFORT
from edgeq.quantizer.jobs import Compared
from edgeq.quantizer.layer import LayerInfo
from edgeq.quantizer.model import ModelFile
from edgeq.quantizer.recipe import LayerSettings, Recipe, RecipeFile
from edgeq.quantizer.request import Request
from edgeq.spec import Spec

Report = Callable[[Progress], None]


@dataclass(frozen=True, eq=False)
class Candidate:
    """A build with its verdict, which is written only if it passes."""

    recipe: Recipe
    model: ModelFile
    quality: Quality  # of weights that cannot be run, nothing is known
    refusal: str = ""  # why the runtime would not run it
    is_mended: bool = False  # it was built again to hold the floor, and judged on a part of the samples


class Planner(ABC):
    """Makes the recipes for one spec. The user's rules win over every other choice."""

    def __init__(self, backend: FormatBackend, spec: Spec, rules: RecipeFile) -> None:
        self.backend, self.spec, self.rules = backend, spec, rules
        self.request, self.precision = backend.request, spec.precision
        self.settings = {key: value for key, value in rules.settings.items() if key in backend.recipe_keys}
        rules.require_matches({name: layer.operator for name, layer in backend.layers.items()})

    @abstractmethod
    def first_recipe(self) -> Recipe: ...

    @abstractmethod
    def recipe_text(self, recipe: Recipe) -> str: ...

    def notes(self, candidate: Candidate) -> list[Note]:
        return []

    def rules_for(self, name: str) -> LayerSettings:
        return self.rules.layer_settings(name, self.backend.layers[name].operator)


class FormatBackend(ABC):
    """One opened source, from which any recipe can be built."""

    recipe_keys: ClassVar[tuple[str, ...]] = ("precision", "effort")  # those at the top that it follows
    weights_only = False  # a recipe may then ask for what no runtime computes with

    source: ModelFile
    layers: Mapping[str, LayerInfo]  # in the order in which they run
    notes: tuple[Note, ...]  # on the source and its samples

    def __init__(self, request: Request, progress: Report) -> None:
        self.request, self.progress, self.effort = request, progress, EFFORT[request.effort]

    @classmethod
    @abstractmethod
    def start(cls, request: Request, folder: Path, progress: Report) -> FormatBackend:
        """Open the request's source and samples. `folder` may take scratch files."""

    @staticmethod
    @abstractmethod
    def open(path: Path) -> ModelFile: ...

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
    def verified(self, recipe: Recipe) -> Candidate:
        """Build it, and check it against the source."""

    @abstractmethod
    def measure(self, candidates: Mapping[Spec, Candidate]) -> Sequence[Card | WeightsCard]:
        """The source's card, and then each candidate's."""

    @abstractmethod
    def weight_counts(self, candidate: Candidate) -> Counter[str]:
        """By type."""

    def for_spec(self, spec: Spec) -> FormatBackend:
        """One that quantizes the spec's source at its resolution. It does no work until it is used."""
        return self

    def free_weights(self) -> None:  # noqa: B027 (a format need not keep any)
        """Drop the working copy of them, once nothing more is to be built."""


def shares(counts: Counter[str]) -> dict[str, float]:
    return {type: round(count / counts.total(), 4) for type, count in (+counts).most_common()}
