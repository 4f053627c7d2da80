"""How much noise each layer puts on the outputs, measured by quantizing it alone."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace

from edgeq.progress import Progress
from edgeq.quantizer.graph_backend import GraphBackend
from edgeq.quantizer.layer import Plan
from edgeq.quantizer.recipe import Recipe

FEWEST_PROBE_SAMPLES, MOST_PROBE_SAMPLES = 3, 48


Group = tuple[str, ...]


@dataclass(frozen=True)
class Noise:
    weights: float = 0.0
    activations: float = 0.0


def _groups(names: list[str], count: int) -> list[Group]:
    edges = [len(names) * n // count for n in range(count + 1)]
    return [tuple(names[start:end]) for start, end in itertools.pairwise(edges)]


def apportioned(names: list[str], probe: Callable[[Group], Noise], most_probes: int) -> dict[str, Noise]:
    """A deep model is probed in runs of layers, and the noisiest runs are halved while probes are left."""
    count = len(names) if len(names) <= most_probes else most_probes // 2
    found = {group: probe(group) for group in (_groups(names, count) if names else ())}
    for _ in range((most_probes - count) // 2):
        divisible = (group for group in found if len(group) > 1)
        if worst := max(divisible, key=lambda g: found[g].weights + found[g].activations, default=None):
            del found[worst]
            found |= {half: probe(half) for half in _groups(list(worst), 2)}
    return {
        name: Noise(noise.weights / len(group), noise.activations / len(group))
        for group, noise in found.items()
        for name in group
    }


def _samples_each(backend: GraphBackend, probes: int) -> int:
    return min(
        max(backend.effort.probe_inferences // max(probes, 1), FEWEST_PROBE_SAMPLES), MOST_PROBE_SAMPLES
    )


def measure(backend: GraphBackend, recipe: Recipe, names: list[str], activations: bool) -> dict[str, Noise]:
    groups = min(len(names), backend.most_probes)
    weighted = {name for name in names if backend.layers[name].channels}
    probes = groups + activations * min(len(weighted), groups)
    samples = _samples_each(backend, probes)

    def alone(plan: Plan) -> float:
        return backend.search_reference.noise_of(backend.draft(replace(recipe, plan=plan, io=None)), samples)

    floor, done = alone({}), itertools.count()

    def probe(group: Group) -> Noise:
        backend.progress(Progress("measuring each layer", next(done), groups))
        layers = {name: recipe.plan[name] for name in group}
        # The runtime expands per-channel weights only, so a grouped layer is tried as it is.
        weights_only = {
            name: layer if layer.granularity == "group" else replace(layer, activations="float")
            for name, layer in layers.items()
            if name in weighted or layer.weights == "float16"
        }
        from_weights, from_all = alone(weights_only) if weights_only else floor, floor
        if activations and any(layer.activations != "float" for layer in layers.values()):
            from_all = alone(layers)
        return Noise(max(from_weights - floor, 0), max(from_all - from_weights, 0))

    return apportioned(names, probe, backend.most_probes)


def of_whole_layers(backend: GraphBackend, recipe: Recipe, names: list[str]) -> dict[str, float]:
    """With half as many probes, and no telling weights from activations."""
    probes, done = backend.most_probes // 2, itertools.count()
    samples = _samples_each(backend, probes)

    def probe(group: Group) -> Noise:
        backend.progress(Progress("measuring each layer", next(done), probes * 3 // 2))
        alone = replace(recipe, plan={name: recipe.plan[name] for name in group}, io=None)
        return Noise(activations=backend.search_reference.noise_of(backend.draft(alone), samples))

    return {name: noise.activations for name, noise in apportioned(names, probe, probes).items()}
