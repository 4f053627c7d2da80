"""Mixed precision: raise the layers whose noise costs most, until a quality or a size is reached.

Layers' noises add up, so one probe of each predicts any mix. A few real builds then correct the
prediction, each judged on samples that its rounding did not see.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from edgeq.formats.tflite.graph import Operator
from edgeq.formats.tflite.writer import serialise
from edgeq.quantizer import sensitivity
from edgeq.quantizer.layer import FLOAT_LAYER, WEIGHT_BITS
from edgeq.quantizer.recipe import Recipe
from edgeq.quantizer.tflite.graph.weights import has_weights, matrix_shape, weighted, weights_of
from edgeq.quantizer.tflite.lowering.support import is_table_lookup
from edgeq.quantizer.tflite.plan import Planner
from edgeq.runtime.interpreter import ModelRefused

# `int4` spends what it saves by sharing zero-point tables, at most a share of the weights' bytes.
SPARE_BYTES_PER_CHANNEL, SPARE_SHARE = 16, 0.15
SAFETY = 0.8  # of the allowed loss: the search measures on few samples
LEARNED_GAIN = 0.8  # trials round by GPTQ, and learned rounding leaves about this much of its noise
NEGLIGIBLE = 0.25  # of the noise that no step can remove
TRIAL_SHARE = 0.2
NOISE_PER_4_BITS = 256


@dataclass(frozen=True)
class Step:
    operator: Operator
    setting: str
    value: str
    gain: float  # the noise that it removes
    cost_bytes: int = 0


def taken(planner: Planner, recipe: Recipe, steps: Sequence[Step], why: str) -> Recipe:
    for step in steps:
        layer = recipe.plan[step.operator.name]
        if step.setting == "activations" or WEIGHT_BITS[step.value] > WEIGHT_BITS[layer.weights]:
            recipe = planner.changed(recipe, [(step.operator, why)], **{step.setting: step.value})
    return planner.without_islands(recipe)


def _added_bytes(step: Step, recipe: Recipe) -> int:
    """At most: three conversions, and wider weights or a wider bias."""
    conversions_bytes = 600
    if step.setting == "activations" and has_weights(step.operator):
        return conversions_bytes + 4 * matrix_shape(step.operator)[0]
    values = sum(tensor.size for tensor in step.operator.operands if tensor.data is not None)
    if step.setting == "activations" or not has_weights(step.operator):
        return conversions_bytes + 3 * values
    bits = WEIGHT_BITS[step.value] - WEIGHT_BITS[recipe.plan[step.operator.name].weights]
    return conversions_bytes + values * max(bits, 0) // 8


def all_steps(planner: Planner, recipe: Recipe, wide: str = "float", top: str = "float32") -> list[Step]:
    """Every way to raise one layer, the most useful first."""
    operators = [
        op for op in planner.bench.graph.operators if recipe.plan.get(op.name, FLOAT_LAYER) != FLOAT_LAYER
    ]
    noises = sensitivity.measure(planner.bench, recipe, operators, activations=True)

    def steps_for(operator: Operator) -> Iterator[Step]:
        layer, noise = recipe.plan[operator.name], noises[operator.name]
        if is_table_lookup(operator):
            yield Step(operator, "weights", top, noise.weights + noise.activations)
            return
        if layer.weights == "int4":
            yield Step(operator, "weights", "int8", noise.weights)
        if layer.weights != "float32":
            yield Step(
                operator, "weights", top, noise.weights / (NOISE_PER_4_BITS if layer.weights == "int4" else 1)
            )
        if layer.activations not in ("float", wide):
            yield Step(operator, "activations", wide if layer.is_static else "float", noise.activations)

    free = (s for op in operators for s in steps_for(op) if not planner.is_locked(op, s.setting))
    priced = (replace(step, cost_bytes=_added_bytes(step, recipe)) for step in free)
    return sorted(priced, key=lambda step: -step.gain)


def enough(steps: Sequence[Step], remaining: float) -> list[Step]:
    """The shortest run from the front that leaves no more than this much of the steps' noise."""
    left = sum(step.gain for step in steps)
    for count, step in enumerate(steps):
        if left <= remaining:
            return list(steps[:count])
        left -= step.gain
    return list(steps)


def fewest(steps: Sequence[Step], remaining: float) -> list[Step]:
    """As many steps as `enough` takes, with the dearest swapped for cheaper ones that also suffice."""
    chosen = enough(steps, remaining)
    others = list(steps[len(chosen) :])
    slack = remaining - sum(step.gain for step in others)
    for dear in sorted(chosen, key=lambda step: -step.cost_bytes):
        able = (step for step in others if dear.gain - step.gain <= slack)
        cheap = min((dear, *able), key=lambda step: step.cost_bytes)
        if cheap is not dear:
            chosen[chosen.index(dear)] = cheap
            others.remove(cheap)
            slack -= dear.gain - cheap.gain
    return chosen


def cheapest(steps: Sequence[Step], remaining: float) -> list[Step]:
    """As `enough`, but a large last layer often overshoots, so a cheaper ending is looked for."""
    run = enough(steps, remaining)
    needed = sum(step.gain for step in steps) - remaining
    options = [run]
    for last in steps[len(run) - 1 :] if run else ():
        option = [*run[:-1], last]
        slack = sum(step.gain for step in option) - needed
        if slack >= 0:
            for step in reversed(run[:-1]):
                if step.cost_bytes and step.gain <= slack:
                    option.remove(step)
                    slack -= step.gain
            options.append(option)
    return min(options, key=lambda option: sum(step.cost_bytes for step in option))


def _within(steps: Sequence[Step], budget_bytes: float) -> list[Step]:
    chosen = []
    for step in steps:
        if step.cost_bytes <= budget_bytes:
            chosen.append(step)
            budget_bytes -= step.cost_bytes
    return chosen


def _steps_to_int8(planner: Planner, recipe: Recipe, measured: bool = True) -> list[Step]:
    """The most noise removed for each byte first. Unmeasured, layers count as equally noisy."""
    four_bit = (op for op in weighted(planner.bench.graph) if recipe.plan[op.name].weights == "int4")
    operators = [operator for operator in four_bit if not planner.is_locked(operator, "weights")]
    noises = (
        sensitivity.measure(planner.bench, recipe, operators, activations=False)
        if measured and operators
        else {}
    )
    steps = [
        Step(
            op, "weights", "int8", noises[op.name].weights if noises else 1.0, (weights_of(op).size + 1) // 2
        )
        for op in operators
    ]
    return sorted(steps, key=lambda step: -step.gain / step.cost_bytes)


def with_spare_bytes_spent(planner: Planner, recipe: Recipe) -> Recipe:
    shapes = {operator.name: matrix_shape(operator) for operator in weighted(planner.bench.graph)}
    halves = {name: outputs * inputs / 2 for name, (outputs, inputs) in shapes.items()}
    spare = min(
        SPARE_BYTES_PER_CHANNEL * sum(outputs for outputs, _ in shapes.values()),
        SPARE_SHARE * sum(halves.values()),
    )
    spare -= sum(half for name, half in halves.items() if recipe.plan[name].weights != "int4")
    if (limit := planner.bench.request.max_bytes) is not None:
        spare = min(spare, _room(planner, recipe, limit))
    if spare <= 0:
        return recipe
    steps = _steps_to_int8(planner, recipe, planner.bench.has_samples and recipe.effort == "best")
    return taken(
        planner, recipe, _within(steps, spare), "a small layer, on which 4 bits cost most and save least"
    )


def _room(planner: Planner, recipe: Recipe, limit_bytes: int) -> float:
    # Raising a layer can add an operator code or a conversion, so a little is held back.
    return limit_bytes * 0.998 - 256 - len(serialise(planner.bench.draft(recipe)))


def _allowed_noise(planner: Planner) -> float:
    noise_measure, allowed_loss = (
        planner.bench.noise_measure,
        (1 - planner.bench.request.target_quality) * SAFETY,
    )
    low, high = 1e-12, 100.0
    for _ in range(30):
        middle = math.sqrt(low * high)
        low, high = (middle, high) if noise_measure.expected_loss(middle) <= allowed_loss else (low, middle)
    return low


def _trial(planner: Planner, recipe: Recipe) -> float:
    bench = planner.bench
    unseen = max(min(int(len(bench.samples) * TRIAL_SHARE), len(bench.search_reference.samples)), 1)
    plan = {
        name: replace(layer, method="gptq") if layer.is_compensated else layer
        for name, layer in recipe.plan.items()
    }
    model = bench.build(
        replace(recipe, plan=plan, io=None),
        bench.samples.after(unseen * (len(bench.samples) > 1)),
        widen=True,
    )
    return sensitivity.noise_of(bench, model, unseen)


def _towards_target(planner: Planner, recipe: Recipe, steps: list[Step], floor: float) -> Recipe:
    """`floor` is the noise with every step taken."""
    why = f"raised towards a quality of {planner.bench.request.target_quality:g}"
    allowed = max(_allowed_noise(planner) - floor, NEGLIGIBLE * floor)
    gain = LEARNED_GAIN if any(layer.method == "learned" for layer in recipe.plan.values()) else 1
    chosen: list[Step] = []
    tried: list[list[Step]] = []
    while len(tried) < planner.bench.effort.trials and chosen not in tried and len(chosen) < len(steps):
        tried.append(chosen)
        predicted = sum(step.gain for step in steps) - sum(step.gain for step in chosen)
        measured = gain * max(_trial(planner, taken(planner, recipe, chosen, why)) - floor, 1e-30)
        chosen = cheapest(steps, predicted * allowed / measured)
    return taken(planner, recipe, chosen, why)


def mix_4_and_8(planner: Planner, recipe: Recipe) -> Recipe:
    bench, steps = planner.bench, _steps_to_int8(planner, recipe)
    if not steps:
        return recipe
    if (limit := bench.request.max_bytes) is not None:
        return taken(
            planner,
            recipe,
            _within(steps, _room(planner, recipe, limit)),
            "raised as far as the size limit allows",
        )
    all_raised = bench.draft(replace(taken(planner, recipe, steps, ""), io=None))
    return _towards_target(
        planner, recipe, steps, sensitivity.noise_of(bench, all_raised, sensitivity.MOST_PROBE_SAMPLES)
    )


def _faster_wide_type(planner: Planner, recipe: Recipe) -> str:
    bench = planner.bench
    static = [(op, "") for op in bench.graph.operators if recipe.plan.get(op.name, FLOAT_LAYER).is_static]
    drafts = [
        serialise(bench.draft(planner.changed(recipe, static, activations=wide)))
        for wide in ("float", "int16")
    ]
    try:
        as_float, as_int16 = bench.reference.time(drafts, bench.effort.timing_s)
    except ModelRefused:
        return "float"
    return "int16" if as_int16.latency_ms < as_float.latency_ms else "float"


def mix_8_and_16(planner: Planner, recipe: Recipe) -> Recipe:
    bench, limit = planner.bench, planner.bench.request.max_bytes
    if all(planner.is_locked(op, "activations") for op in bench.graph.operators):
        return recipe
    unseen = sensitivity.MOST_PROBE_SAMPLES
    if limit is None and sensitivity.noise_of(
        bench, bench.draft(replace(recipe, io=None)), unseen
    ) <= _allowed_noise(planner):
        return recipe
    steps = all_steps(planner, recipe, _faster_wide_type(planner, recipe), "float16")
    if limit is None:
        return _towards_target(planner, recipe, steps, floor=0.0)
    steps.sort(key=lambda step: -step.gain / step.cost_bytes)
    return taken(
        planner,
        recipe,
        _within(steps, _room(planner, recipe, limit)),
        "raised as far as the size limit allows",
    )
