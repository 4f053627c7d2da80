"""How much noise each layer puts on the outputs, measured by quantizing it alone."""

from __future__ import annotations

from dataclasses import dataclass, replace

from edgeq.formats.tflite.graph import Model, Operator
from edgeq.quantize.graph.weights import has_weights
from edgeq.quantize.layer import Layer
from edgeq.quantize.recipe import Recipe
from edgeq.quantize.workbench import Workbench
from edgeq.runtime.interpreter import ModelRefused
from edgeq.runtime.quality import WORST_DIVERGENCE

FEWEST_PROBE_SAMPLES, MOST_PROBE_SAMPLES = 3, 48


@dataclass(frozen=True)
class Noise:
    weights: float = 0.0
    activations: float = 0.0


def noise_of(bench: Workbench, model: Model, samples: int) -> float:
    try:
        return bench.yardstick.noise(bench.search_reference.outputs_of(model, count=samples))
    except ModelRefused:
        return WORST_DIVERGENCE


def measure(
    bench: Workbench, recipe: Recipe, operators: list[Operator], activations: bool
) -> dict[str, Noise]:
    probes = len(operators) + activations * sum(map(has_weights, operators))
    samples = min(
        max(bench.effort.probe_inferences // max(probes, 1), FEWEST_PROBE_SAMPLES), MOST_PROBE_SAMPLES
    )

    def alone(plan: dict[str, Layer]) -> float:
        return noise_of(bench, bench.draft(replace(recipe, plan=plan, io=None)), samples)

    floor = alone({})
    noises = {}
    for done, operator in enumerate(operators):
        bench.context.progress("measuring each layer", done, len(operators))
        layer, from_weights, from_all = recipe.plan[operator.name], floor, floor
        if has_weights(operator) or layer.weights == "float16":
            # The runtime expands per-channel weights only, so a grouped layer is tried as it is.
            as_float = layer if layer.granularity == "group" else replace(layer, activations="float")
            from_weights = alone({operator.name: as_float})
        if activations and layer.activations != "float":
            from_all = alone({operator.name: layer})
        noises[operator.name] = Noise(max(from_weights - floor, 0), max(from_all - from_weights, 0))
    return noises
