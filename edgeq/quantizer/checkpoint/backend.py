"""The back end for weights with no graph. Each tensor is a layer, and is checked against its source."""

from __future__ import annotations

import math
import os
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from edgeq.card import FLOAT, Quality
from edgeq.errors import EdgeqError, InputError
from edgeq.files import require_output
from edgeq.formats.checkpoint import open_checkpoint
from edgeq.formats.checkpoint.packed import PACKED, packed_bytes, write_float, write_packed
from edgeq.formats.checkpoint.tensor import Checkpoint, StoredTensor
from edgeq.notes import note
from edgeq.progress import Progress
from edgeq.quantizer.backend import Candidate, FormatBackend, Planner, Report, shares
from edgeq.quantizer.checkpoint.errors import Error, error_between
from edgeq.quantizer.checkpoint.plan import TensorPlanner, choices_of
from edgeq.quantizer.description import Description, TensorRow, WeightsCard
from edgeq.quantizer.jobs import Compared, Dequantized, DequantizeJob
from edgeq.quantizer.layer import LayerInfo
from edgeq.quantizer.model import ModelFile
from edgeq.quantizer.recipe import Recipe, RecipeFile, rules_text
from edgeq.quantizer.request import Request
from edgeq.spec import Spec

NO_QUALITY = note("no_quality", "No task quality was measured: weights with no graph cannot be run.")
SAMPLES_UNUSED = note("samples_unused", "Samples and calibrators were not used.")
STORAGE_KEYS = ("weights", "granularity", "group_size", "method", "scheme")


def _counting(progress: Report, stage: str, source: Checkpoint) -> Callable[[int], None]:
    return lambda done: progress(Progress(stage, done, len(source.tensors)))


def _stored_type(tensor: StoredTensor) -> str:
    return f"int{tensor.scheme.bits}" if tensor.scheme else tensor.type


def _row(name: str, tensor: StoredTensor) -> TensorRow:
    scheme = f"{tensor.scheme.method} per {tensor.scheme.granularity}" if tensor.scheme else None
    return TensorRow(name, tensor.shape, _stored_type(tensor), scheme, tensor.stored_bytes)


def _rounded(error: float) -> float | None:
    return float(f"{error:.4g}") if math.isfinite(error) else None


class WeightsFile(ModelFile):
    def __init__(self, path: Path) -> None:
        self.path, self.checkpoint = path, open_checkpoint(path)

    @property
    def size_bytes(self) -> int:
        return self.checkpoint.size_bytes

    def save(self, path: Path) -> None:
        os.replace(self.path, path)

    def counts(self) -> Counter[str]:
        sizes: Counter[str] = Counter()
        for tensor in self.checkpoint.tensors.values():
            sizes[_stored_type(tensor)] += tensor.size * tensor.is_float
        return sizes

    @property
    def precision(self) -> str:
        commonest = next(iter(shares(self.counts())), FLOAT)
        return {"float32": FLOAT, "float16": "fp16"}.get(commonest, commonest)

    def card(self, name: str, source: WeightsFile, progress: Report) -> WeightsCard:
        rows, total, count = [], Error(), _counting(progress, f"checking {name}", source.checkpoint)
        for done, (key, tensor) in enumerate(source.checkpoint.tensors.items()):
            count(done)
            own = self.checkpoint.tensors[key]
            error = Error() if self is source else error_between(tensor, own)
            total += error if tensor.is_float else Error()
            rows.append(
                replace(
                    _row(key, own), relative_error=_rounded(error.relative), max_error=_rounded(error.largest)
                )
            )
        errors = _rounded(total.relative), _rounded(total.largest)
        return WeightsCard(name, self.precision, self.size_bytes, *errors, tuple(rows))


class CheckpointPlanner(Planner):
    backend: CheckpointBackend

    def first_recipe(self) -> Recipe:
        source, request = self.backend.source.checkpoint, self.request
        planner = TensorPlanner(source, self.rules, request.effort, request.max_bytes, self.spec.strict)
        return Recipe(self.precision, request.effort, plan=planner.plan(self.precision))

    def recipe_text(self, recipe: Recipe) -> str:
        return rules_text({"precision": recipe.precision, "effort": recipe.effort}, recipe.plan, STORAGE_KEYS)


class CheckpointBackend(FormatBackend):
    source: WeightsFile
    weights_only = True

    def __init__(self, request: Request, folder: Path, progress: Report) -> None:
        super().__init__(request, progress)
        self.source, self._folder = WeightsFile(Path(request.model)), folder
        if request.output:
            require_output(Path(request.output), *self.source.checkpoint.files)
        tensors = self.source.checkpoint.tensors.items()
        self.layers = {name: LayerInfo(None, t.size, 1) for name, t in tensors if t.is_float and t.size}
        unused = request.data or request.eval or request.calibrator
        self.notes = (NO_QUALITY, SAMPLES_UNUSED) if unused else (NO_QUALITY,)

    @classmethod
    def start(cls, request: Request, folder: Path, progress: Report) -> CheckpointBackend:
        return cls(request, folder, progress)

    @staticmethod
    def open(path: Path) -> WeightsFile:
        return WeightsFile(path)

    @staticmethod
    def describe(path: Path) -> Description:
        weights = WeightsFile(path)
        rows = tuple(_row(name, tensor) for name, tensor in weights.checkpoint.tensors.items())
        sizes: Counter[str] = Counter()
        for row in rows:
            sizes[row.type] += row.bytes
        return Description(
            format=weights.checkpoint.format,
            bytes=weights.size_bytes,
            precision=weights.precision,
            operators={},
            tensors=dict(Counter(row.type for row in rows).most_common()),
            constant_bytes=dict(sizes.most_common()),
            metadata=tuple(weights.checkpoint.metadata),
            layers=rows,
        )

    @classmethod
    def compare(cls, request: Request, paths: Sequence[Path], progress: Report) -> Compared:
        models = [WeightsFile(path) for path in paths]
        shapes = [{(name, t.shape) for name, t in each.checkpoint.tensors.items()} for each in models]
        for path, theirs in zip(paths, shapes, strict=True):
            if different := theirs ^ shapes[0]:
                raise InputError(
                    f"{path}: differs from {paths[0].name} in the name or shape of '{min(different)[0]}'. "
                    "Compare variants of one model."
                )
        return Compared(
            tuple(each.card(str(each.path), models[0], progress) for each in models), (NO_QUALITY,)
        )

    def planner(self, spec: Spec, rules: RecipeFile) -> Planner:
        if spec.scale != 1:
            raise InputError("--scale is for models that can be run. Leave it out.")
        return CheckpointPlanner(self, spec, rules)

    def least_bytes(self, recipe: Recipe) -> int:
        return packed_bytes(self.source.checkpoint, choices_of(recipe.plan))

    def verified(self, recipe: Recipe) -> Candidate:
        source, path = self.source.checkpoint, self._folder / "packed"
        write_packed(path, source, choices_of(recipe.plan), _counting(self.progress, "quantizing", source))
        return Candidate(recipe, WeightsFile(path), Quality.none())

    def measure(self, candidates: Mapping[Spec, Candidate]) -> list[WeightsCard]:
        cards = [self.source.card(FLOAT, self.source, self.progress)]
        for spec, candidate in candidates.items():
            assert isinstance(candidate.model, WeightsFile)
            card = candidate.model.card(spec.name, self.source, self.progress)
            if card.relative_error is None:
                raise EdgeqError(
                    "The packed weights do not read back as finite values. Try a wider precision."
                )
            cards.append(replace(card, precision=spec.precision))
        return cards

    def weight_counts(self, candidate: Candidate) -> Counter[str]:
        assert isinstance(candidate.model, WeightsFile)
        return candidate.model.counts()


def dequantize(job: DequantizeJob, emit: Report) -> Dequantized:
    packed = open_checkpoint(job.model)
    if packed.format != PACKED:
        raise InputError(
            f"{job.model}: is {packed.format}, not packed weights. Pass what 'edgeq quantize' wrote."
        )
    require_output(job.output, *packed.files)
    write_float(job.unpublished, packed, _counting(emit, "dequantizing", packed))
    return Dequantized(job.output, job.unpublished.stat().st_size, packed.size_bytes, len(packed.tensors))
