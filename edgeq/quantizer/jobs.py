"""The quantizer's jobs, each a request with its result. Free of NumPy; `handlers.py` does the work."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

from edgeq.card import Card, Quality
from edgeq.notes import Note
from edgeq.quantizer.description import Description, WeightsCard
from edgeq.quantizer.request import Request
from edgeq.runtime.job import Job
from edgeq.runtime.measure_job import Measured, MeasureOrder
from edgeq.spec import Spec

HANDLERS = "edgeq.quantizer.handlers"


@dataclass(frozen=True)
class Built:
    """A variant that is whole and verified. The source's own has a card and no file."""

    spec: Spec
    path: Path
    card: Card | WeightsCard
    source_card: Card | WeightsCard | None = None
    weights: dict[str, float] = field(default_factory=dict)  # each type's share of them
    recipe: str | None = None
    notes: tuple[Note, ...] = ()
    report: Path | None = None


@dataclass(frozen=True)
class Refused:
    spec: Spec
    reason: str
    exit_code: int


@dataclass(frozen=True)
class BuildResult:
    outcomes: tuple[Built | Refused, ...]  # each was also sent as an event, as soon as it was known
    notes: tuple[Note, ...]  # on the model and its samples


@dataclass(frozen=True)
class BuildJob(Job[BuildResult]):
    """Builds the specs in order, from one calibration. Bad input raises before anything is written."""

    handler = f"{HANDLERS}:build"

    request: Request
    specs: tuple[Spec, ...]
    folder: Path  # for the files
    report: bool = False
    enough: float | None = None  # a quality that, once reached, ends the job

    def is_enough(self, card: Card | WeightsCard) -> bool:
        """Weights with no graph have no quality, so the first that can be built will do."""
        return self.enough is not None and (
            not isinstance(card, Card) or card.deciding_quality >= self.enough
        )


@dataclass(frozen=True)
class Checked:
    notes: tuple[Note, ...]
    port_change: str | None
    can_scale: bool  # a smaller inner resolution is worth trying


@dataclass(frozen=True)
class CheckJob(Job[Checked]):
    """Reads the model and every sample, and builds nothing."""

    handler = f"{HANDLERS}:check"

    request: Request
    replaces: Path | None = None  # a model whose inputs and outputs it should have


@dataclass(frozen=True)
class FirstBuildJob(BuildJob):
    """A build from samples that does a CheckJob's work too, and sends its result as the last event."""

    handler = f"{HANDLERS}:check_and_build"

    replaces: Path | None = None


@dataclass(frozen=True)
class Compared:
    cards: tuple[Card | WeightsCard, ...]  # the reference's comes first
    notes: tuple[Note, ...]


@dataclass(frozen=True)
class CompareJob(Job[Compared]):
    handler = f"{HANDLERS}:compare"

    request: Request  # its model is the reference, and all of its data is used
    others: tuple[Path, ...]


@dataclass(frozen=True)
class RejudgeJob(Job[dict[str, Quality]]):
    """Judges stored variants again, on the samples that their build left out."""

    handler = f"{HANDLERS}:rejudge"

    request: Request
    variants: dict[str, Path]


@dataclass(frozen=True)
class MeasureJob(MeasureOrder, Job[dict[str, Measured]]):
    """Finds each variant's rungs: the back ends and thread counts worth running it on."""

    handler = f"{HANDLERS}:measure"

    request: Request  # for the samples


@dataclass(frozen=True)
class InspectJob(Job[Description]):
    handler = f"{HANDLERS}:inspect"

    model: Path


@dataclass(frozen=True)
class PackJob(Job[tuple[Note, ...]]):
    """Writes samples as one .npz. The same samples give the same bytes, so a repeated deploy resumes."""

    handler = "edgeq.quantizer.packing:pack"

    request: Request
    output: Path

    @property
    def validation_output(self) -> Path:
        """Written only for samples that must be kept apart from the others."""
        return self.output.with_name("validation.npz")

    @property
    def picture_outputs(self) -> tuple[Path, Path]:
        """The samples of those two as pictures. Written only where that is smaller."""
        return self.output.with_name("pictures.npz"), self.output.with_name("validation-pictures.npz")


@dataclass(frozen=True)
class ConvertJob(Job[None]):
    """Writes a SavedModel or a Keras file as float TFLite."""

    handler = f"{HANDLERS}:convert"

    model: Path
    output: Path


@dataclass(frozen=True)
class Dequantized:
    path: Path
    bytes: int
    source_bytes: int
    tensors: int


@dataclass(frozen=True)
class DequantizeJob(Job[Dequantized]):
    handler = "edgeq.quantizer.checkpoint.backend:dequantize"

    model: Path
    unpublished: Path  # the file to write
    output: Path  # where the caller will move it


@dataclass(frozen=True)
class Trait:
    """One line of the CPU's profile."""

    runtime: str
    name: str
    ratio: float | None  # its time over the simpler way's; None where it gives wrong numbers or none
    is_faster: bool
    differs_in_store: bool


@dataclass(frozen=True)
class SelfTested:
    runtime: str
    forms: dict[str, bool]  # "OPERATOR weights/activations": whether it gives the right numbers here
    profile: tuple[Trait, ...]


@dataclass(frozen=True)
class SelfTestJob(Job[SelfTested]):
    """Tries every kernel form anew, and reads the CPU's profile, measuring what it lacks."""

    handler = "edgeq.quantizer.checkup:self_test"

    cache_dir: str
    store_cache_dir: str  # a store keeps a profile of its own, as a service may have no other folder
    retake: bool
