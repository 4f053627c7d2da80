"""How much noise each layer puts on the outputs, measured by quantizing it alone."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace

from edgeq.formats.tflite.graph import Model, Operator
from edgeq.quality.judge import WORST_DIVERGENCE
from edgeq.quantizer.layer import Layer
from edgeq.quantizer.recipe import Recipe
from edgeq.quantizer.tflite.builder import ModelBuilder
from edgeq.quantizer.tflite.graph.weights import has_weights
from edgeq.runtime.interpreter import ModelRefused

FEWEST_PROBE_SAMPLES, MOST_PROBE_SAMPLES = 3, 48
MOST_PROBES = 80  # each runs the whole model, so one for every layer would take time in the depth's square

Group = tuple[Operator, ...]


@dataclass(frozen=True)
class Noise:
    weights: float = 0.0
    activations: float = 0.0


def noise_of(bench: ModelBuilder, model: Model, samples: int) -> float:
    try:
        return bench.noise_measure.noise(bench.search_reference.outputs_of(model, count=samples))
    except ModelRefused:
        return WORST_DIVERGENCE


def _groups(operators: list[Operator], count: int) -> list[Group]:
    edges = [len(operators) * n // count for n in range(count + 1)]
    return [tuple(operators[start:end]) for start, end in itertools.pairwise(edges)]


def apportioned(operators: list[Operator], probe: Callable[[Group], Noise]) -> dict[str, Noise]:
    """A deep model is probed in runs of layers, and the noisiest runs are halved while probes are left."""
    count = len(operators) if len(operators) <= MOST_PROBES else MOST_PROBES // 2
    found = {group: probe(group) for group in (_groups(operators, count) if operators else ())}
    for _ in range((MOST_PROBES - count) // 2):
        divisible = (group for group in found if len(group) > 1)
        if worst := max(divisible, key=lambda g: found[g].weights + found[g].activations, default=None):
            del found[worst]
            found |= {half: probe(half) for half in _groups(list(worst), 2)}
    return {
        operator.name: Noise(noise.weights / len(group), noise.activations / len(group))
        for group, noise in found.items()
        for operator in group
    }


def measure(
    bench: ModelBuilder, recipe: Recipe, operators: list[Operator], activations: bool
) -> dict[str, Noise]:
    groups = min(len(operators), MOST_PROBES)
    probes = groups + activations * min(sum(map(has_weights, operators)), groups)
    samples = min(
        max(bench.effort.probe_inferences // max(probes, 1), FEWEST_PROBE_SAMPLES), MOST_PROBE_SAMPLES
    )

    def alone(plan: dict[str, Layer]) -> float:
        return noise_of(bench, bench.draft(replace(recipe, plan=plan, io=None)), samples)

    floor, done = alone({}), itertools.count()

    def probe(group: Group) -> Noise:
        bench.context.progress("measuring each layer", next(done), groups)
        layers = {operator: recipe.plan[operator.name] for operator in group}
        # The runtime expands per-channel weights only, so a grouped layer is tried as it is.
        weights_only = {
            operator.name: layer if layer.granularity == "group" else replace(layer, activations="float")
            for operator, layer in layers.items()
            if has_weights(operator) or layer.weights == "float16"
        }
        from_weights, from_all = alone(weights_only) if weights_only else floor, floor
        if activations and any(layer.activations != "float" for layer in layers.values()):
            from_all = alone({operator.name: layer for operator, layer in layers.items()})
        return Noise(max(from_weights - floor, 0), max(from_all - from_weights, 0))

    return apportioned(operators, probe)
