"""The jobs for weights with no graph. `edgeq/quantizer/request.py` states their contracts."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from edgeq.card import FLOAT
from edgeq.errors import EdgeqError, InputError, TargetError
from edgeq.files import require_output
from edgeq.formats.checkpoint import open_checkpoint
from edgeq.formats.checkpoint.packed import PACKED, write_float, write_packed
from edgeq.formats.checkpoint.tensor import Checkpoint, Tensor
from edgeq.quantizer.checkpoint.errors import Error, error_between
from edgeq.quantizer.checkpoint.plan import Planner, choices_of, reasons
from edgeq.quantizer.recipe import RecipeFile, read_recipe, rules_text
from edgeq.quantizer.request import Request

Document = dict[str, Any]
Emit = Callable[[Document], None]

NO_QUALITY = "No task quality was measured: weights with no graph cannot be run."
STORAGE_KEYS = ("weights", "granularity", "group_size", "method", "scheme")


def _progress(emit: Emit, stage: str, source: Checkpoint) -> Callable[[int], None]:
    return lambda done: emit({"stage": stage, "done": done, "total": len(source.tensors)})


def _stored_type(tensor: Tensor) -> str:
    return f"int{tensor.scheme.bits}" if tensor.scheme else tensor.type


def _shares(checkpoint: Checkpoint) -> dict[str, float]:
    sizes: Counter[str] = Counter()
    for tensor in checkpoint.tensors.values():
        sizes[_stored_type(tensor)] += tensor.size * tensor.is_float
    return {type: round(size / sizes.total(), 4) for type, size in (+sizes).most_common()}


def _precision(checkpoint: Checkpoint) -> str:
    commonest = next(iter(_shares(checkpoint)), FLOAT)
    return {"float32": FLOAT, "float16": "fp16"}.get(commonest, commonest)


def _row(name: str, tensor: Tensor) -> Document:
    scheme = tensor.scheme and f"{tensor.scheme.method} per {tensor.scheme.granularity}"
    described = {"name": name, "shape": tensor.shape, "type": _stored_type(tensor), "scheme": scheme}
    return described | {"bytes": tensor.stored_bytes}


def _figures(error: Error) -> Document:
    pairs = (("relative_error", error.relative), ("max_error", error.largest))
    return {key: float(f"{value:.4g}") if math.isfinite(value) else None for key, value in pairs}


def _card(emit: Emit, name: str, source: Checkpoint, other: Checkpoint) -> Document:
    rows, total, progress = [], Error(), _progress(emit, f"checking {name}", source)
    for done, (key, tensor) in enumerate(source.tensors.items()):
        progress(done)
        error = Error() if other is source else error_between(tensor, other.tensors[key])
        total += error if tensor.is_float else Error()
        rows.append(_row(key, other.tensors[key]) | _figures(error))
    unmeasured = dict.fromkeys(("quality", "quality_basis", "latency_ms"))
    card = {"name": name, "precision": _precision(other), "bytes": other.size_bytes}
    return card | unmeasured | _figures(total) | {"tensors": rows}


def build(emit: Emit, request: Document, precision: str, draft: str, output: str) -> Document:
    asked = Request(**request)
    recipe = read_recipe(Path(asked.recipe), weights_only=True) if asked.recipe else RecipeFile()
    source = open_checkpoint(Path(asked.model))
    require_output(Path(output), *source.files)
    planner, reason = Planner(source, recipe, asked.effort, asked.max_bytes, asked.strict), None
    limit = asked.max_bytes or math.inf
    if precision == "auto":
        precision, reason = "int8", "With no graph to measure, auto takes int8."
        if asked.max_bytes and planner.size_of(planner.plan(precision)) > limit:
            precision, reason = "mixed4_8", "int8 is over --max-size, so auto takes mixed4_8."
    plan = planner.plan(precision)
    if (size := planner.size_of(plan)) > limit:
        raise TargetError(
            f"{precision} needs {size:,} bytes, over --max-size {limit:,}. Raise it, or use fewer bits."
        )
    write_packed(Path(draft), source, choices_of(plan), _progress(emit, "quantizing", source))
    packed = open_checkpoint(Path(draft))
    card = _card(emit, precision, source, packed) | {"precision": precision}
    if card["relative_error"] is None:
        raise EdgeqError("The packed weights do not read back as finite values. Try a wider precision.")
    notes = [*reasons(plan.items()), NO_QUALITY]
    if asked.data or asked.eval or asked.calibrator:
        notes.append("Samples and calibrators were not used.")
    if size >= source.size_bytes:
        notes.append("No bytes gained: the source is no larger.")
    rules = {
        name: {key: getattr(layer, key) for key in STORAGE_KEYS[: None if layer.has_integer_weights else 1]}
        for name, layer in plan.items()
    }
    return {
        "card": card,
        "source_bytes": source.size_bytes,
        "weights": _shares(packed),
        "recipe": rules_text({"precision": precision, "effort": asked.effort}, rules),
        "reason": reason,
        "notes": notes,
    }


def compare(emit: Emit, request: Document, others: list[str]) -> Document:
    paths = [Path(path) for path in (request["model"], *others)]
    checkpoints = [open_checkpoint(path) for path in paths]
    shapes = [{(name, tensor.shape) for name, tensor in each.tensors.items()} for each in checkpoints]
    for path, theirs in zip(paths, shapes, strict=True):
        if different := theirs ^ shapes[0]:
            raise InputError(
                f"{path}: differs from {paths[0].name} in the name or shape of '{min(different)[0]}'. "
                "Compare variants of one model."
            )
    cards = [_card(emit, str(p), checkpoints[0], each) for p, each in zip(paths, checkpoints, strict=True)]
    return {"cards": cards, "notes": [NO_QUALITY]}


def inspect(emit: Emit, model: str) -> Document:
    checkpoint = open_checkpoint(Path(model))
    sizes: Counter[str] = Counter()
    for tensor in checkpoint.tensors.values():
        sizes[_stored_type(tensor)] += tensor.stored_bytes
    return {
        "format": checkpoint.format,
        "bytes": checkpoint.size_bytes,
        "precision": _precision(checkpoint),
        "inputs": [],
        "outputs": [],
        "operators": {},
        "tensors": dict(Counter(map(_stored_type, checkpoint.tensors.values())).most_common()),
        "constant_bytes": dict(sizes.most_common()),
        "metadata": list(checkpoint.metadata),
        "layers": [_row(name, tensor) for name, tensor in checkpoint.tensors.items()],
    }


def dequantize(emit: Emit, model: str, draft: str, output: str) -> Document:
    packed = open_checkpoint(Path(model))
    if packed.format != PACKED:
        raise InputError(
            f"{model}: is {packed.format}, not packed weights. Pass what 'edgeq quantize' wrote."
        )
    require_output(Path(output), *packed.files)
    write_float(Path(draft), packed, _progress(emit, "dequantizing", packed))
    return {
        "bytes": Path(draft).stat().st_size,
        "source_bytes": packed.size_bytes,
        "tensors": len(packed.tensors),
    }
