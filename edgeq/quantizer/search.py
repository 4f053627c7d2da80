"""Mixed precision: raise the layers whose noise costs most, until a quality or a size is reached.

Layers' noises add up, so one probe of each predicts any mix. A few real builds then correct the
prediction, each judged on samples that its rounding did not see.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from edgeq.quantizer import sensitivity
from edgeq.quantizer.costs import WIDE_INTEGERS
from edgeq.quantizer.graph_backend import GraphBackend
from edgeq.quantizer.layer import FLOAT_LAYER, WEIGHT_BITS, Layer, LayerInfo, Why
from edgeq.quantizer.plan import GraphPlanner
from edgeq.quantizer.recipe import Recipe
from edgeq.quantizer.steps import Step, by_value, cheapest, within
from edgeq.quantizer.verify import Reference

SPARE_SHARE = 0.15  # of the weights' bytes: the most that `int4` spends on keeping layers at 8 bits
SAFETY = 0.7  # of the allowed loss: the search measures on few samples
LEARNED_GAIN = 0.8  # trials round by GPTQ, and learned rounding leaves about this much of its noise
NEGLIGIBLE = 0.7  # of the noise that no step can remove
TRIAL_SHARE = 0.2
NOISE_PER_4_BITS = 256
CONVERSIONS_BYTES = 600
FIRST_LOOK_SAMPLES, FAR_MISS = 12, 3
# These place things in a picture, so no pooling averages the noise of their activations away.
FRAGILE_TASKS = ("boxes", "masks", "keypoints", "custom")
# The most layers that go float, and the most work that the model may then take. An int8 model is for speed,
# and a 4-bit one for size.
FRAGILE_AT_8_BITS = (28, 1.12)
FRAGILE_AT_4_BITS = (56, 1.4)
UNTRUSTED_SLOWDOWN = 0.25  # more, for narrow samples: widened ranges make those layers coarser still


def searched(planner: GraphPlanner, recipe: Recipe) -> Recipe:
    if planner.precision in ("int8", "int4", "mixed4_8") and not planner.spec.strict:
        recipe = _with_fragile_layers_float(planner, recipe)
    if planner.precision == "mixed4_8":
        return _mix_4_and_8(planner, recipe)
    if planner.precision == "mixed8_16" and not planner.spec.strict:
        return _mix_8_and_16(planner, recipe)
    if planner.precision == "int4" and not planner.spec.strict:
        return _with_spare_bytes_spent(planner, recipe)
    return recipe


def taken(planner: GraphPlanner, recipe: Recipe, steps: Sequence[Step], why: Why) -> Recipe:
    for step in steps:
        layer = recipe.plan[step.layer]
        if step.setting == "activations" or WEIGHT_BITS[step.value] > WEIGHT_BITS[layer.weights]:
            recipe = planner.changed(recipe, {step.layer: why}, **{step.setting: step.value})
    return planner.tidied(recipe)


def raisable(backend: GraphBackend, recipe: Recipe) -> list[str]:
    own = (name for name, info in backend.layers.items() if not info.follows_inputs)
    return [name for name in own if recipe.plan.get(name, FLOAT_LAYER) != FLOAT_LAYER]


def _added_bytes(step: Step, info: LayerInfo, layer: Layer) -> int:
    """At most: three conversions, and wider weights or a wider bias."""
    if not info.channels:
        return CONVERSIONS_BYTES + 3 * info.constants
    if step.setting == "activations":
        return CONVERSIONS_BYTES + 4 * info.channels
    bits = WEIGHT_BITS[step.value] - WEIGHT_BITS[layer.weights]
    return CONVERSIONS_BYTES + info.constants * max(bits, 0) // 8


def all_steps(planner: GraphPlanner, recipe: Recipe, wide: str = "float", top: str = "float32") -> list[Step]:
    """Every way to raise one layer, the most useful first."""
    backend = planner.backend
    names = raisable(backend, recipe)
    noises = sensitivity.measure(backend, backend.search_reference(recipe), recipe, names, activations=True)

    def steps_for(name: str) -> Iterator[Step]:
        layer, noise = recipe.plan[name], noises[name]
        if backend.layers[name].is_table:
            yield Step(name, "weights", top, noise.weights + noise.activations)
            return
        if layer.weights == "int4":
            yield Step(name, "weights", "int8", noise.weights)
        if layer.weights != "float32":
            left = noise.weights / (NOISE_PER_4_BITS if layer.weights == "int4" else 1)
            yield Step(name, "weights", top, left)
        if layer.activations not in ("float", wide):
            yield Step(name, "activations", wide if layer.is_static else "float", noise.activations)

    priced = (
        replace(step, cost_bytes=_added_bytes(step, backend.layers[name], recipe.plan[name]))
        for name in names
        for step in steps_for(name)
        if step.setting not in planner.rules_for(name)
    )
    return sorted(_with_time(backend, recipe, list(priced)), key=lambda step: -step.gain)


def _with_time(backend: GraphBackend, recipe: Recipe, steps: list[Step]) -> list[Step]:
    """Wider weights cost time only where they end a layer's integer arithmetic."""
    bytes_per_work = backend.least_bytes(recipe) / backend.costs.work_of(recipe.plan)

    def timed(step: Step) -> Step:
        is_free = step.value == "int8" or recipe.plan[step.layer].activations == "float"
        added = 0 if is_free else backend.costs.added_in_float(step.layer)
        return replace(step, time_in_bytes=added * bytes_per_work)

    return list(map(timed, steps))


def _with_fragile_layers_float(planner: GraphPlanner, recipe: Recipe) -> Recipe:
    """Where int8 activations alone would miss the target by far, a little time buys much of it back."""
    backend = planner.backend
    free = [name for name in raisable(backend, recipe) if recipe.plan[name].activations == "int8"]
    is_ruled = any("activations" in rule.settings for rule in planner.rules.rules)
    is_fragile = backend.reference.judge.main.name in FRAGILE_TASKS
    if not free or is_ruled or not is_fragile or backend.effort.is_hasty:
        return recipe
    # Rounding will undo most of the weights' error, so they are left out of this.
    four_bit = {name: layer.why for name, layer in recipe.plan.items() if layer.weights == "int4"}
    recipe_8 = planner.changed(recipe, four_bit, weights="int8")
    first = backend.calibration_reference(recipe, backend.graph.as_model(), FIRST_LOOK_SAMPLES)
    allowed_loss = 1 - backend.request.target_quality

    noise = first.noise_of(backend.draft(replace(recipe_8, io=None)), FIRST_LOOK_SAMPLES)
    # Where float costs next to no time, any miss is worth mending.
    if first.expected_loss(noise) < (FAR_MISS if backend.costs.integers_are_faster else 1) * allowed_loss:
        return recipe
    noises = sensitivity.of_whole_layers(backend, first, recipe_8, free)
    most_layers, most_slowdown = FRAGILE_AT_8_BITS if planner.precision == "int8" else FRAGILE_AT_4_BITS
    most_slowdown += UNTRUSTED_SLOWDOWN * (1 - backend.calibration(recipe).trust)
    steps = []
    for name in sorted(free, key=noises.__getitem__, reverse=True)[: min(most_layers, len(free) // 2)]:
        widened = backend.layers[name].weights // 2 if recipe.plan[name].weights == "int4" else 0
        steps.append(Step(name, "activations", "float", noises[name], CONVERSIONS_BYTES + widened))
    per_gain = noise / max(sum(noises.values()), 1e-30)
    most_work = most_slowdown * backend.costs.work_of(recipe_8.plan)
    why = "int8 activations there cost the most quality"
    chosen: list[Step] = []
    for step in by_value(_with_time(backend, recipe_8, steps)):
        if first.expected_loss(noise) <= SAFETY * allowed_loss:
            break
        raised = taken(planner, recipe_8, [step], why)
        if backend.costs.work_of(raised.plan) <= most_work:
            recipe_8 = raised
            noise = max(noise - step.gain * per_gain, 0)
            chosen.append(step)
    return taken(planner, recipe, chosen, why)


def _steps_to_int8(
    planner: GraphPlanner, recipe: Recipe, reference: Reference | None, most_bytes: float = math.inf
) -> list[Step]:
    """The most noise removed for each byte first. With no reference, layers count as equally noisy."""
    backend = planner.backend
    four_bit = (name for name, layer in recipe.plan.items() if layer.weights == "int4")
    names = [name for name in four_bit if "weights" not in planner.rules_for(name)]
    names = [name for name in names if backend.layers[name].weights / 2 <= most_bytes]
    noises = {}
    if reference and names:
        noises = sensitivity.measure(backend, reference, recipe, names, activations=False)
    steps = []
    for name in names:
        gain = noises[name].weights if noises else 1.0
        steps.append(Step(name, "weights", "int8", gain, (backend.layers[name].weights + 1) // 2))
    return by_value(steps)


def _with_spare_bytes_spent(planner: GraphPlanner, recipe: Recipe) -> Recipe:
    backend = planner.backend
    halves = {name: info.weights / 2 for name, info in backend.layers.items() if info.channels}
    spare = min(
        backend.spare_bytes_per_channel * sum(info.channels for info in backend.layers.values()),
        SPARE_SHARE * sum(halves.values()),
    )
    spare -= sum(half for name, half in halves.items() if recipe.plan[name].weights != "int4")
    if backend.request.max_bytes is not None:
        spare = min(spare, _room(backend, recipe))
    if spare <= 0:
        return recipe
    is_measured = backend.has_samples and backend.effort.is_thorough
    reference = backend.search_reference(recipe) if is_measured else None
    steps = _steps_to_int8(planner, recipe, reference, spare)
    return taken(
        planner, recipe, within(steps, spare), "a small layer, on which 4 bits cost most and save least"
    )


def _room(backend: GraphBackend, recipe: Recipe) -> float:
    # Raising a layer can add an operator code or a conversion, so a little is held back.
    return (backend.request.max_bytes or math.inf) * 0.998 - 256 - backend.least_bytes(recipe)


def _up_to_size(planner: GraphPlanner, recipe: Recipe, steps: list[Step]) -> Recipe:
    best_first = sorted(steps, key=lambda step: -step.gain / step.cost_bytes)
    chosen = within(best_first, _room(planner.backend, recipe))
    return taken(planner, recipe, chosen, "raised as far as the size limit allows")


def _allowed_noise(backend: GraphBackend, recipe: Recipe) -> float:
    reference = backend.search_reference(recipe)
    allowed_loss = (1 - backend.request.target_quality) * SAFETY
    low, high = 1e-12, 100.0
    for _ in range(30):
        middle = math.sqrt(low * high)
        low, high = (middle, high) if reference.expected_loss(middle) <= allowed_loss else (low, middle)
    return low


def _trial(backend: GraphBackend, recipe: Recipe) -> float:
    calibration = backend.calibration(recipe)
    samples = calibration.samples
    unseen = max(min(int(len(samples) * TRIAL_SHARE), len(backend.search_reference(recipe).kept)), 1)
    plan = {
        name: replace(layer, method="gptq") if layer.is_compensated else layer
        for name, layer in recipe.plan.items()
    }
    seen = samples.after(unseen) if len(samples) > 1 else samples
    model = calibration.build(replace(recipe, plan=plan, io=None), seen)
    return backend.search_reference(recipe).noise_of(model, unseen)


def _towards_target(
    planner: GraphPlanner, recipe: Recipe, steps: list[Step], floor: float, trials: int
) -> Recipe:
    """`floor` is the noise with every step taken."""
    backend = planner.backend
    why = f"raised towards a quality of {backend.request.target_quality:g}"
    allowed = max(_allowed_noise(backend, recipe) - floor, NEGLIGIBLE * floor)
    gain = LEARNED_GAIN if any(layer.method == "learned" for layer in recipe.plan.values()) else 1
    chosen: list[Step] = []
    tried: list[list[Step]] = []
    while len(tried) < trials and chosen not in tried and len(chosen) < len(steps):
        tried.append(chosen)
        predicted = sum(step.gain for step in steps) - sum(step.gain for step in chosen)
        measured = gain * max(_trial(backend, taken(planner, recipe, chosen, why)) - floor, 1e-30)
        chosen = cheapest(steps, predicted * allowed / measured)
    return taken(planner, recipe, chosen, why)


def _draft_noise(backend: GraphBackend, recipe: Recipe) -> float:
    draft = backend.draft(replace(recipe, io=None))
    return backend.search_reference(recipe).noise_of(draft, sensitivity.MOST_PROBE_SAMPLES)


def _mix_4_and_8(planner: GraphPlanner, recipe: Recipe) -> Recipe:
    backend = planner.backend
    steps = _steps_to_int8(planner, recipe, backend.search_reference(recipe))
    if not steps:
        return recipe
    if backend.request.max_bytes is not None:
        return _up_to_size(planner, recipe, steps)
    floor = _draft_noise(backend, taken(planner, recipe, steps, ""))
    return _towards_target(planner, recipe, steps, floor, backend.effort.trials)


def _mix_8_and_16(planner: GraphPlanner, recipe: Recipe) -> Recipe:
    backend = planner.backend
    has_limit = backend.request.max_bytes is not None
    if all("activations" in planner.rules_for(name) for name in recipe.plan):
        return recipe
    if not has_limit and _draft_noise(backend, recipe) <= _allowed_noise(backend, recipe):
        return recipe
    wide = "int16" if backend.profile.is_faster(WIDE_INTEGERS) else "float"
    steps = all_steps(planner, recipe, wide, "float16")
    if has_limit:
        return _up_to_size(planner, recipe, steps)
    return _towards_target(planner, recipe, by_value(steps), 0.0, backend.effort.wide_trials)
