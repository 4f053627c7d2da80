"""Tell the user what a variant became: its recipe, its exceptions and its mix of weights."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from edgeq.quantizer.layer import FLOAT_LAYER
from edgeq.quantizer.pipeline import FLOOR_REASON, Variant
from edgeq.quantizer.recipe import Recipe, recipe_text
from edgeq.quantizer.tflite import guards
from edgeq.quantizer.tflite.graph.operators import CONVERSIONS
from edgeq.quantizer.tflite.graph.weights import has_weights, weighted, weights_of
from edgeq.quantizer.tflite.lowering.support import is_table_lookup
from edgeq.quantizer.tflite.plan import Planner
from edgeq.quantizer.verify import missed_target
from edgeq.units import format_bytes

NAMED_LAYERS, NAMED_RAISED_LAYERS = 2, 12
ROUTINE = (guards.AFTER_WEIGHTS, guards.BETWEEN_FLOATS)  # the recipe and the report have these


def saved_recipe(planner: Planner, recipe: Recipe) -> str:
    operators = [op for op in planner.bench.graph.operators if op.name in recipe.plan]
    layers = Counter(replace(recipe.plan[op.name], why="") for op in operators if has_weights(op))
    default = layers.most_common(1)[0][0] if layers else planner.default
    exceptions = {
        op.name: recipe.plan[op.name]
        for op in operators
        if planner.bench.supported(op, default) != recipe.plan[op.name]
    }
    return recipe_text(recipe, default, exceptions)


def _listed(names: list[str], why: str) -> str:
    if why != FLOOR_REASON:
        return ", ".join(names) if len(names) <= NAMED_LAYERS else f"{len(names)} layers"
    more = len(names) - NAMED_RAISED_LAYERS
    return ", ".join(names[:NAMED_RAISED_LAYERS]) + f" and {more} more (see --save-recipe)" * (more > 0)


def _float_under_strict(planner: Planner, recipe: Recipe) -> list[str]:
    if not planner.bench.request.strict or not planner.default.is_static:
        return []
    labels = {
        op.label
        for op in planner.bench.graph.operators
        if op.kind not in CONVERSIONS
        and not recipe.plan.get(op.name, FLOAT_LAYER).is_static
        and any(tensor.is_float_activation for tensor in (*op.operands, *op.outputs))
    }
    listed = ", ".join(sorted(labels))
    return [f"Warning: {listed} still compute in float, which an int8-only accelerator cannot."] * bool(
        labels
    )


def notes_on(planner: Planner, variant: Variant) -> list[str]:
    """What the user would not expect from the precision's name alone."""
    graph, plan = planner.bench.graph, variant.recipe.plan
    source, source_bytes = planner.bench.inputs.model, planner.bench.inputs.path.stat().st_size
    by_reason: dict[tuple[str, str], list[str]] = {}
    for operator in graph.operators:
        layer = plan.get(operator.name, FLOAT_LAYER)
        if layer.why and (has_weights(operator) or not layer.why.startswith(ROUTINE)):
            kept = f"{layer.activations} activations"
            kept = f"{layer.weights} weights, {kept}" if has_weights(operator) else kept
            by_reason.setdefault((kept, layer.why), []).append(operator.name)
    notes = [f"{kept} for {_listed(names, why)}: {why}." for (kept, why), names in by_reason.items()]
    others = Counter(op.label for op in graph.operators if op.name not in plan and op.kind not in CONVERSIONS)
    if others:
        notes.append(f"Left as they are: {', '.join(f'{n} × {label}' for label, n in others.items())}.")
    wanted = planner.default.weights
    if planner.file.rules and weighted(graph) and all(layer.weights != wanted for layer in plan.values()):
        notes.append(
            f"Warning: the recipe's rules leave no layer with {wanted} weights. Edit or delete them."
        )
    if len(source.graphs) > 1:
        notes.append(f"Only the first of {len(source.graphs)} subgraphs is quantized; the rest are copied.")
    if len(variant.content) >= source_bytes:
        notes.append(f"No bytes gained: the source is already {format_bytes(source_bytes)}.")
    if variant.recipe.ranges == "source":
        notes.append("The source's own activation ranges did better than calibration, and are kept.")
    missed = missed_target(planner.bench.request, planner.precision, variant.quality)
    return [*notes, *_float_under_strict(planner, variant.recipe), *missed]


def weight_shares(planner: Planner, recipe: Recipe) -> dict[str, float]:
    sizes: Counter[str] = Counter()
    for operator in planner.bench.graph.operators:
        if has_weights(operator) or is_table_lookup(operator):
            weights = weights_of(operator) if has_weights(operator) else operator.operands[0]
            sizes[recipe.plan[operator.name].weights] += weights.size
    return {type: round(size / sizes.total(), 4) for type, size in sizes.most_common()}
