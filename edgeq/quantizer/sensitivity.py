"""How much noise each layer puts on the outputs, measured by quantizing it alone."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from edgeq.progress import Progress
from edgeq.quantizer.graph_backend import GraphBackend
from edgeq.quantizer.layer import Plan
from edgeq.quantizer.recipe import Recipe
from edgeq.quantizer.verify import Reference
from edgeq.runtime.isolate import isolated_each

FEWEST_PROBE_SAMPLES, MOST_PROBE_SAMPLES = 3, 48
PROBED_BYTES = 64_000_000  # of sources, at one time; each probe takes several times its source's size


Group = tuple[str, ...]


@dataclass(frozen=True)
class Noise:
    weights: float = 0.0
    activations: float = 0.0


def _groups(names: list[str], count: int) -> list[Group]:
    edges = [len(names) * n // count for n in range(count + 1)]
    return [tuple(names[start:end]) for start, end in itertools.pairwise(edges)]


def apportioned(
    names: list[str], probe: Callable[[list[Group]], list[Noise]], most_probes: int
) -> dict[str, Noise]:
    """A deep model is probed in runs of layers, and the noisiest runs are halved while probes are left."""
    count = len(names) if len(names) <= most_probes else most_probes // 2
    groups = _groups(names, count) if names else []
    found = dict(zip(groups, probe(groups), strict=True))
    for _ in range((most_probes - count) // 2):
        divisible = (group for group in found if len(group) > 1)
        if worst := max(divisible, key=lambda g: found[g].weights + found[g].activations, default=None):
            del found[worst]
            halves = _groups(list(worst), 2)
            found |= zip(halves, probe(halves), strict=True)
    return {
        name: Noise(noise.weights / len(group), noise.activations / len(group))
        for group, noise in found.items()
        for name in group
    }


def _side_by_side(
    backend: GraphBackend, reference: Reference, probe: Callable[[Reference, Group], Noise], total: int
) -> Callable[[list[Group]], list[Noise]]:
    """Most of a probe is writing and loading a model, which one core does. Each core gets its own probe."""
    at_once = 1 if backend.request.memory_bytes else backend.request.threads
    at_once = max(min(at_once, PROBED_BYTES // backend.source.size_bytes), 1)
    shared = replace(
        reference, request=replace(reference.request, threads=backend.request.threads // at_once)
    )
    done = itertools.count()

    def probe_all(groups: list[Group]) -> list[Noise]:
        noises = []
        for noise in isolated_each([partial(probe, shared, group) for group in groups], at_once):
            backend.progress(Progress("measuring each layer", next(done), total))
            noises.append(noise)
        return noises

    return probe_all


def _samples_each(backend: GraphBackend, probes: int) -> int:
    return min(
        max(backend.effort.probe_inferences // max(probes, 1), FEWEST_PROBE_SAMPLES), MOST_PROBE_SAMPLES
    )


def measure(
    backend: GraphBackend, reference: Reference, recipe: Recipe, names: list[str], activations: bool
) -> dict[str, Noise]:
    groups = min(len(names), backend.most_probes)
    weighted = {name for name in names if backend.layers[name].channels}
    probes = groups + min(len(weighted), groups) if activations else groups
    samples = _samples_each(backend, probes)

    def alone(reference: Reference, plan: Plan) -> float:
        return reference.noise_of(backend.draft(replace(recipe, plan=plan, io=None)), samples)

    floor = alone(reference, {})
    backend.draft(replace(recipe, io=None))  # fills the caches, which a fork cannot do for the next

    def probe(reference: Reference, group: Group) -> Noise:
        layers = {name: recipe.plan[name] for name in group}
        # The runtime expands per-channel weights only, so a grouped layer is tried as it is.
        weights_only = {
            name: layer if layer.granularity == "group" else replace(layer, activations="float")
            for name, layer in layers.items()
            if name in weighted or layer.weights == "float16"
        }
        from_weights = alone(reference, weights_only) if weights_only else floor
        from_all = floor
        if activations and any(layer.activations != "float" for layer in layers.values()):
            from_all = alone(reference, layers)
        return Noise(max(from_weights - floor, 0), max(from_all - from_weights, 0))

    return apportioned(names, _side_by_side(backend, reference, probe, groups), backend.most_probes)


def of_whole_layers(
    backend: GraphBackend, reference: Reference, recipe: Recipe, names: list[str]
) -> dict[str, float]:
    """With half as many probes, and no telling weights from activations."""
    probes = backend.most_probes // 2
    samples = _samples_each(backend, 2 * probes) + 1

    def probe(reference: Reference, group: Group) -> Noise:
        alone = replace(recipe, plan={name: recipe.plan[name] for name in group}, io=None)
        return Noise(activations=reference.noise_of(backend.draft(alone), samples))

    noises = apportioned(names, _side_by_side(backend, reference, probe, min(probes, len(names))), probes)
    return {name: noise.activations for name, noise in noises.items()}
