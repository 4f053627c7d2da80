"""The jobs for ONNX models. `edgeq/quantizer/request.py` states their contracts."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from onnx import helper

from edgeq.card import FLOAT, NEEDS_SAMPLES
from edgeq.errors import InputError, TargetError
from edgeq.files import write_atomically
from edgeq.formats.onnx import port_of, read_onnx
from edgeq.quality.judge import Quality
from edgeq.quantizer.layer import Plan
from edgeq.quantizer.onnx.bench import Bench, Reference
from edgeq.quantizer.onnx.lower import node_names
from edgeq.quantizer.onnx.search import MIXES, TO_THE_FLOOR, Planner, Raise
from edgeq.quantizer.recipe import LAYER_SETTINGS, RecipeFile, read_recipe, rules_text
from edgeq.quantizer.request import Request
from edgeq.quantizer.verify import card_for, missed_target
from edgeq.runtime.timing import Timing

Document = dict[str, Any]
Emit = Callable[[Document], None]

FLOOR_SHARES = (1.0, 0.7, 0.4, 0.0)  # of the loss that the floor allows, tried in turn
AUTO = "auto takes int8 for a convolutional model with samples, and dynamic for any other."


def _card(name: str, precision: str, size_bytes: int, quality: Quality, timing: Timing) -> Document:
    return replace(card_for(name, precision, size_bytes, quality, timing), backend="onnxruntime").to_json()


def _constants(model: Any) -> list[tuple[str, str, int]]:
    """Each one's name, type and bytes."""
    types = ((t, helper.tensor_dtype_to_np_dtype(t.data_type)) for t in model.graph.initializer)
    return [(t.name, dtype.name, math.prod(t.dims) * dtype.itemsize) for t, dtype in types]


def _constant_bytes(model: Any) -> Counter[str]:
    sizes: Counter[str] = Counter()
    for _, type, size in _constants(model):
        sizes[type] += size
    return sizes


def _stored_precision(model: Any) -> str:
    kinds, sizes = {node.op_type for node in model.graph.node}, _constant_bytes(model)
    if "MatMulNBits" in kinds:
        return "int4"
    if sizes["int8"] + sizes["uint8"] > max(sizes["float32"], sizes["float16"]):
        return "dynamic" if "QuantizeLinear" not in kinds else "int16" if sizes["uint16"] else "int8"
    return "fp16" if sizes["float16"] > sizes["float32"] else FLOAT


def _source_bytes(bench: Bench) -> int:
    """Weights kept in files beside the model count too."""
    size = bench.path.stat().st_size
    return size if _constant_bytes(bench.model).total() < 2 * size else len(bench.content)


def _raised(planner: Planner, plan: Plan, raises: Sequence[Raise], goal: float, why: str) -> Plan:
    """Until the calibration samples reach the goal. The samples set aside take no part."""
    bench = planner.bench
    reference = Reference(bench, bench.split[0].first(bench.effort.histogram_samples))

    def holds(plan: Plan) -> bool:
        planner.progress("raising layers")
        return reference.quality_of(bench.built(plan)).value >= goal

    return plan if holds(plan) else planner.raised(plan, raises, holds, why)[1]


def _mixed(planner: Planner, plan: Plan, precision: str) -> Plan:
    bench, limit = planner.bench, planner.bench.request.max_bytes
    if limit:
        why = "raised within --max-size"
        return planner.raised(plan, MIXES[precision], lambda p: len(bench.built(p)) > limit, why)[0]
    return _raised(planner, plan, MIXES[precision], bench.request.target_quality, "raised for the target")


def _notes(bench: Bench, plan: Plan) -> list[str]:
    by_reason: dict[tuple[str, str, str], list[str]] = {}
    for name, layer in plan.items():
        if layer.why:
            by_reason.setdefault((layer.weights, layer.activations, layer.why), []).append(name)
    notes = [
        f"{w} weights, {a} activations for {', '.join(n)}: {why}." for (w, a, why), n in by_reason.items()
    ]
    return [*dict.fromkeys(note for samples in bench.split for note in samples.notes), *notes]


def build(emit: Emit, request: Document, precision: str, draft: str, output: str) -> Document:
    asked, reason = Request(**request), None
    recipe = read_recipe(Path(asked.recipe)) if asked.recipe else RecipeFile()
    bench = Bench(asked, recipe.settings.get("percentile", 99.99))
    if precision == "auto":
        convolutional = any(site.node.op_type == "Conv" for site in bench.sites.values())
        precision, reason = "int8" if asked.data and convolutional else "dynamic", AUTO
    if precision in NEEDS_SAMPLES and not asked.data:
        raise InputError(f"{precision} needs samples to calibrate on. Pass --data, or use -p dynamic.")
    planner = Planner(bench, recipe, lambda stage: emit({"stage": stage, "done": 0, "total": 0}))
    plan = planner.first_plan(precision)
    if all(layer.weights == "float32" for layer in plan.values()):
        raise TargetError(f"Nothing to gain: no float32 layer can be made {precision}. Keep the source.")
    reference = Reference(bench, bench.split[1].first(bench.effort.verification_samples))
    if precision in MIXES and not asked.strict:
        plan = _mixed(planner, plan, precision)
    quality = reference.quality_of(content := bench.built(plan))
    for share in FLOOR_SHARES:
        if quality.value >= asked.min_quality or asked.strict:
            break
        goal = 1 - share * (1 - asked.min_quality)
        plan = _raised(planner, plan, TO_THE_FLOOR, goal, "raised to hold the quality floor")
        quality = reference.quality_of(content := bench.built(plan))
    if quality.value < asked.min_quality:
        raise TargetError(
            f"{precision} keeps a quality of {quality.value:.3f} ({quality.basis}), under the floor of "
            f"{asked.min_quality:g}. Try a wider precision, or lower --min-quality."
        )
    if asked.max_bytes and len(content) > asked.max_bytes:
        raise TargetError(
            f"{precision} needs {len(content):,} bytes, over --max-size. Raise it, or try int4."
        )
    source_timing, timing = bench.time([bench.content, content], reference.samples)
    write_atomically(Path(draft), content)
    sizes: Counter[str] = Counter()
    for name, layer in plan.items():
        sizes[layer.weights] += bench.sites[name].size
    rules = {name: {k: v for k in LAYER_SETTINGS if (v := getattr(x, k))} for name, x in plan.items()}
    source_bytes = _source_bytes(bench)
    return {
        "card": _card(precision, precision, len(content), quality, timing),
        "source_card": _card(FLOAT, FLOAT, source_bytes, reference.quality_of(bench.content), source_timing),
        "source_bytes": source_bytes,
        "source_latency_ms": source_timing.latency_ms,
        "weights": {type: round(size / sizes.total(), 4) for type, size in sizes.most_common()},
        "recipe": rules_text({**recipe.settings, "precision": precision, "effort": asked.effort}, rules),
        "reason": reason,
        "notes": [*_notes(bench, plan), *missed_target(asked, precision, quality)],
    }


def compare(emit: Emit, request: Document, others: list[str]) -> Document:
    asked = Request(**request)
    source, *variants = benches = [Bench(replace(asked, model=path)) for path in (asked.model, *others)]
    for variant in variants:
        if (variant.ports, variant.outputs) != (source.ports, source.outputs):
            raise InputError(
                f"{variant.path}: its ports differ from {source.path.name}'s. Compare variants of one model."
            )
    reference = Reference(source, source.samples(asked.data))
    qualities = [reference.quality_of(bench.content) for bench in benches]
    timings = source.time([bench.content for bench in benches], reference.samples)
    cards = [
        _card(str(bench.path), _stored_precision(bench.model), _source_bytes(bench), quality, timing)
        for bench, quality, timing in zip(benches, qualities, timings, strict=True)
    ]
    return {"cards": cards, "notes": list(reference.samples.notes)}


def inspect(emit: Emit, model: str) -> Document:
    path = Path(model)
    parsed = read_onnx(path)
    graph, constants = parsed.graph, _constants(parsed)
    sizes = {name: size for name, _, size in constants}

    def described(value: Any) -> Document:
        port = port_of(value, path)
        plain: Document = {"aliases": [], "scale": None, "zero_point": None, "free_axes": port.free_axes}
        return {"name": port.name, "shape": port.shape, "type": port.dtype.name} | plain

    return {
        "format": "onnx",
        "bytes": path.stat().st_size,
        "precision": _stored_precision(parsed),
        "inputs": list(map(described, graph.input)),
        "outputs": list(map(described, graph.output)),
        "operators": dict(Counter(node.op_type for node in graph.node).most_common()),
        "tensors": dict(Counter(type for _, type, _ in constants).most_common()),
        "constant_bytes": dict(_constant_bytes(parsed).most_common()),
        "metadata": [entry.key for entry in parsed.metadata_props],
        "layers": [
            {"name": name, "operator": node.op_type, "output": None, "type": None}
            | {"bytes": sum(sizes.get(operand, 0) for operand in node.input)}
            for name, node in zip(node_names(graph), graph.node, strict=True)
        ],
    }
