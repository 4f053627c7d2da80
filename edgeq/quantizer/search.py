"""Mixed precision: raise the layers whose noise costs most, until a quality or a size is reached.

Layers' noises add up, so one probe of each predicts any mix. A few real builds then correct the
prediction, each judged on samples that its rounding did not see.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from edgeq.quantizer import sensitivity
from edgeq.quantizer.backend import Planner
from edgeq.quantizer.graph_backend import GraphBackend
from edgeq.quantizer.layer import FLOAT_LAYER, WEIGHT_BITS, Layer, LayerInfo, Why
from edgeq.quantizer.recipe import Recipe
from edgeq.quantizer.steps import Step, by_value, cheapest, within
from edgeq.quantizer.verify import Reference
from edgeq.runtime.interpreter import ModelRefused

SPARE_SHARE = 0.15  # of the weights' bytes: the most that `int4` spends on keeping layers at 8 bits
SAFETY = 0.7  # of the allowed loss: the search measures on few samples
LEARNED_GAIN = 0.8  # trials round by GPTQ, and learned rounding leaves about this much of its noise
NEGLIGIBLE = 0.7  # of the noise that no step can remove
TRIAL_SHARE = 0.2
FURTHER_WIDE_TRIALS = 2  # a few fragile layers swamp the first, which then says little about the rest
NOISE_PER_4_BITS = 256
CONVERSIONS_BYTES = 600
LARGE_SOURCE_BYTES = 32_000_000
FIRST_LOOK_SAMPLES, FAR_MISS = 12, 3
# These place things in a picture, so no pooling averages the noise of their activations away.
FRAGILE_TASKS = ("boxes", "masks", "keypoints", "custom")
FRAGILE_AT_8_BITS, FRAGILE_AT_4_BITS = (
    (28, 1.12),
    (56, 1.4),
)  # the most layers to go float, and the most slowdown
UNTRUSTED_SLOWDOWN = 0.25  # more, for narrow samples: widened ranges make those layers coarser still
TRIED_SHARES = (0.2, 0.4, 0.7, 1)  # of those layers, each timed


def searched(planner: Planner, backend: GraphBackend, recipe: Recipe) -> Recipe:
    if planner.precision in ("int8", "int4", "mixed4_8") and not planner.spec.strict:
        recipe = _with_fragile_layers_float(planner, backend, recipe)
    if planner.precision == "mixed4_8":
        return _mix_4_and_8(planner, backend, recipe)
    if planner.precision == "mixed8_16" and not planner.spec.strict:
        return _mix_8_and_16(planner, backend, recipe)
    if planner.precision == "int4" and not planner.spec.strict:
        return _with_spare_bytes_spent(planner, backend, recipe)
    return recipe


def taken(planner: Planner, recipe: Recipe, steps: Sequence[Step], why: Why) -> Recipe:
    for step in steps:
        layer = recipe.plan[step.layer]
        if step.setting == "activations" or WEIGHT_BITS[step.value] > WEIGHT_BITS[layer.weights]:
            recipe = planner.changed(recipe, {step.layer: why}, **{step.setting: step.value})
    return planner.tidied(recipe)


def _added_bytes(step: Step, info: LayerInfo, layer: Layer) -> int:
    """At most: three conversions, and wider weights or a wider bias."""
    if not info.channels:
        return CONVERSIONS_BYTES + 3 * info.constants
    if step.setting == "activations":
        return CONVERSIONS_BYTES + 4 * info.channels
    bits = WEIGHT_BITS[step.value] - WEIGHT_BITS[layer.weights]
    return CONVERSIONS_BYTES + info.constants * max(bits, 0) // 8


def all_steps(
    planner: Planner, backend: GraphBackend, recipe: Recipe, wide: str = "float", top: str = "float32"
) -> list[Step]:
    """Every way to raise one layer, the most useful first."""
    names = [name for name in backend.layers if recipe.plan.get(name, FLOAT_LAYER) != FLOAT_LAYER]
    noises = sensitivity.measure(backend, backend.search_reference, recipe, names, activations=True)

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
    return sorted(_timed(backend, recipe, list(priced)), key=lambda step: -step.gain)


def _timed(backend: GraphBackend, recipe: Recipe, steps: list[Step]) -> list[Step]:
    """With their time. Wider weights cost some only where they end a layer's integer arithmetic."""
    to_float = [step for step in steps if step.value != "int8"]
    extra_ms = backend.extra_float_ms(recipe, {step.layer for step in to_float})
    try:
        bytes_per_ms = backend.least_bytes(recipe) / backend.latencies_ms([recipe])[0] if extra_ms else 0
    except ModelRefused:
        return steps
    return [
        replace(step, time_in_bytes=extra_ms.get(step.layer, 0) * bytes_per_ms) if step in to_float else step
        for step in steps
    ]


def _with_fragile_layers_float(planner: Planner, backend: GraphBackend, recipe: Recipe) -> Recipe:
    """Where int8 activations alone would miss the target by far, a little time buys much of it back."""
    free = [name for name, layer in recipe.plan.items() if layer.activations == "int8"]
    is_ruled = any("activations" in rule.settings for rule in planner.rules.rules)
    if (
        not free
        or is_ruled
        or backend.reference.judge.main.name not in FRAGILE_TASKS
        or recipe.effort == "fast"
    ):
        return recipe
    # Rounding will undo most of the weights' error, so they are left out of this.
    recipe_8 = planner.changed(
        recipe,
        {name: layer.why for name, layer in recipe.plan.items() if layer.weights == "int4"},
        weights="int8",
    )
    first = backend.calibration_reference(backend.float_model(), FIRST_LOOK_SAMPLES)
    allowed_loss = 1 - backend.request.target_quality

    noise = first.noise_of(backend.draft(replace(recipe_8, io=None)), FIRST_LOOK_SAMPLES)
    if first.expected_loss(noise) < FAR_MISS * allowed_loss:
        return recipe
    noises = sensitivity.of_whole_layers(backend, first, recipe_8, free)
    # An int8 model is for speed, and a 4-bit one for size.
    most_layers, most_slowdown = FRAGILE_AT_8_BITS if planner.precision == "int8" else FRAGILE_AT_4_BITS
    most_slowdown += UNTRUSTED_SLOWDOWN * (1 - backend.trust)
    steps = []
    for name in sorted(free, key=noises.__getitem__, reverse=True)[: min(most_layers, len(free) // 2)]:
        widened = backend.layers[name].weights // 2 if recipe.plan[name].weights == "int4" else 0
        steps.append(Step(name, "activations", "float", noises[name], CONVERSIONS_BYTES + widened))
    steps, per_gain = by_value(_timed(backend, recipe_8, steps)), noise / max(sum(noises.values()), 1e-30)
    for count, step in enumerate(steps):
        if first.expected_loss(noise) <= SAFETY * allowed_loss:
            steps = steps[:count]
            break
        noise = max(noise - step.gain * per_gain, 0)
    why = "int8 activations there cost the most quality"
    counts = sorted({math.ceil(len(steps) * share) for share in TRIED_SHARES})
    options = [taken(planner, recipe_8, steps[:count], why) for count in counts]
    base_ms, *latencies_ms = backend.latencies_ms([recipe_8, *options])
    affordable = (
        count for count, ms in zip(counts, latencies_ms, strict=True) if ms <= most_slowdown * base_ms
    )
    return taken(planner, recipe, steps[: max(affordable, default=0)], why)


def _steps_to_int8(
    planner: Planner,
    backend: GraphBackend,
    recipe: Recipe,
    reference: Reference | None,
    most_bytes: float = math.inf,
) -> list[Step]:
    """The most noise removed for each byte first. With no reference, layers count as equally noisy."""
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
    return sorted(steps, key=lambda step: -step.gain / step.cost_bytes)


def _reference_for_spare_bytes(backend: GraphBackend) -> Reference:
    """A large source is slow to run, and its spare bytes reach so few weights that a rough order will do."""
    if backend.request.shortcuts and backend.source.size_bytes > LARGE_SOURCE_BYTES:
        return backend.calibration_reference(backend.float_model(), FIRST_LOOK_SAMPLES)
    return backend.search_reference


def _with_spare_bytes_spent(planner: Planner, backend: GraphBackend, recipe: Recipe) -> Recipe:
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
    is_measured = backend.has_samples and recipe.effort == "best"
    reference = _reference_for_spare_bytes(backend) if is_measured else None
    steps = _steps_to_int8(planner, backend, recipe, reference, spare)
    return taken(
        planner, recipe, within(steps, spare), "a small layer, on which 4 bits cost most and save least"
    )


def _room(backend: GraphBackend, recipe: Recipe) -> float:
    # Raising a layer can add an operator code or a conversion, so a little is held back.
    return (backend.request.max_bytes or math.inf) * 0.998 - 256 - backend.least_bytes(recipe)


def _up_to_size(planner: Planner, backend: GraphBackend, recipe: Recipe, steps: list[Step]) -> Recipe:
    best_first = sorted(steps, key=lambda step: -step.gain / step.cost_bytes)
    chosen = within(best_first, _room(backend, recipe))
    return taken(planner, recipe, chosen, "raised as far as the size limit allows")


def _allowed_noise(backend: GraphBackend) -> float:
    reference, allowed_loss = backend.search_reference, (1 - backend.request.target_quality) * SAFETY
    low, high = 1e-12, 100.0
    for _ in range(30):
        middle = math.sqrt(low * high)
        low, high = (middle, high) if reference.expected_loss(middle) <= allowed_loss else (low, middle)
    return low


def _trial(backend: GraphBackend, recipe: Recipe) -> float:
    samples = backend.samples
    unseen = max(min(int(len(samples) * TRIAL_SHARE), len(backend.search_reference.kept)), 1)
    plan = {
        name: replace(layer, method="gptq") if layer.is_compensated else layer
        for name, layer in recipe.plan.items()
    }
    model = backend.build(replace(recipe, plan=plan, io=None), samples.after(unseen * (len(samples) > 1)))
    return backend.search_reference.noise_of(model, unseen)


def _towards_target(
    planner: Planner, backend: GraphBackend, recipe: Recipe, steps: list[Step], floor: float, trials: int
) -> Recipe:
    """`floor` is the noise with every step taken."""
    why = f"raised towards a quality of {backend.request.target_quality:g}"
    allowed = max(_allowed_noise(backend) - floor, NEGLIGIBLE * floor)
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
    return backend.search_reference.noise_of(draft, sensitivity.MOST_PROBE_SAMPLES)


def _mix_4_and_8(planner: Planner, backend: GraphBackend, recipe: Recipe) -> Recipe:
    steps = _steps_to_int8(planner, backend, recipe, backend.search_reference)
    if not steps:
        return recipe
    if backend.request.max_bytes is not None:
        return _up_to_size(planner, backend, recipe, steps)
    floor = _draft_noise(backend, taken(planner, recipe, steps, ""))
    return _towards_target(planner, backend, recipe, steps, floor, backend.effort.trials)


def _faster_wide_type(planner: Planner, backend: GraphBackend, recipe: Recipe) -> str:
    static = {name: "" for name, layer in recipe.plan.items() if layer.is_static}
    drafts = [backend.draft(planner.changed(recipe, static, activations=wide)) for wide in ("float", "int16")]
    try:
        as_float, as_int16 = backend.reference.time(drafts, backend.effort.timing_s)
    except ModelRefused:
        return "float"
    return "int16" if as_int16.latency_ms < as_float.latency_ms else "float"


def _mix_8_and_16(planner: Planner, backend: GraphBackend, recipe: Recipe) -> Recipe:
    has_limit = backend.request.max_bytes is not None
    if all("activations" in planner.rules_for(name) for name in recipe.plan):
        return recipe
    if not has_limit and _draft_noise(backend, recipe) <= _allowed_noise(backend):
        return recipe
    steps = all_steps(planner, backend, recipe, _faster_wide_type(planner, backend, recipe), "float16")
    if has_limit:
        return _up_to_size(planner, backend, recipe, steps)
    trials = backend.effort.trials + (0 if recipe.effort == "fast" else FURTHER_WIDE_TRIALS)
    return _towards_target(planner, backend, recipe, by_value(steps), 0.0, trials)
