"""One float graph and one set of samples, observed once, from which any recipe can be built."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cache, partial

from edgeq.formats.port import Port
from edgeq.formats.samples import Samples
from edgeq.formats.samples.mirrored import with_mirror_images
from edgeq.kernels.layer_rounding import round_alone
from edgeq.kernels.scheme import Scheme
from edgeq.kernels.weights import Rounded
from edgeq.quantizer.float_graph import Calibrated, FloatGraph
from edgeq.quantizer.layer import FLOAT_LAYER, IN_A_CALL, Layer
from edgeq.quantizer.methods.equalise import equalise
from edgeq.quantizer.methods.observe import Context, observe_channels
from edgeq.quantizer.methods.ranges import Ranges
from edgeq.quantizer.methods.sequential import round_in_order
from edgeq.quantizer.model import RunnableModel
from edgeq.quantizer.network import Network, Node
from edgeq.quantizer.recipe import EQUALISED_ON_SAMPLES, Recipe

NO_SAMPLES = "there are no samples for its signature"


def unobserved_layers(network: Network, samples: Samples) -> dict[str, str]:
    """The layers whose activations no real sample shows, each with the reason."""
    found = {node.name: IN_A_CALL for node in network.called}
    made_up = {network.inputs[position] for position in samples.made_up_inputs}
    for node in network.nodes:
        if not made_up.isdisjoint(node.inputs):
            made_up.update(node.outputs)
            found[node.name] = NO_SAMPLES
    return found


def compensable_layers(network: Network, samples: Samples) -> set[str]:
    """Layers that share weights are left out: rounded differently, they would be in the file twice."""
    unobserved = unobserved_layers(network, samples)
    return {
        node.name
        for node, weights in network.weighted.items()
        if node.inputs and weights.window is not None and not weights.is_shared
        if not samples.made_up and node.name not in unobserved
    }


@dataclass(frozen=True, eq=False)
class Equalised:
    """The float graph after one kind of equalisation, and what has been worked out for it so far."""

    graph: FloatGraph
    ranges: Ranges
    rounded: dict[tuple[str, Scheme, bool], Rounded] = field(default_factory=dict)


class Calibration:
    def __init__(
        self,
        context: Context,
        graph: FloatGraph,
        samples: Samples,
        ports: tuple[Port, ...],
        trust: float,
        is_saturated: bool,
    ) -> None:
        """`trust` says, from 0 to 1, how far what the samples show holds for other inputs."""
        self.context, self.graph, self.samples, self.trust = context, graph, samples, trust
        self.is_saturated, self._ports = is_saturated, ports
        self.observed = cache(partial(observe_channels, context, graph, samples))
        self._unobserved = unobserved_layers(graph.network, samples)
        self._compensable = compensable_layers(graph.network, samples)
        self._equalised: dict[str, Equalised] = {}

    def equalised(self, recipe: Recipe) -> Equalised:
        if recipe.equalise not in self._equalised:
            self.free_weights()  # each holds a copy of them, so only one is kept
            self._equalised[recipe.equalise] = self._equalise(recipe.equalise)
        return self._equalised[recipe.equalise]

    def free_weights(self) -> None:
        self._equalised.clear()

    def _equalise(self, kind: str) -> Equalised:
        graph = self.graph
        factors = {}
        observed = self.observed() if kind in EQUALISED_ON_SAMPLES else None
        if kind != "none":
            with self.context.passes.trying("equalise"):
                found = equalise(graph.network, observed, 4 if kind == "int4" else 8, self.trust)
                graph = graph.with_weights(found.weights, found.scaled)
                factors = found.grown
        self.graph.release_memory()
        return Equalised(graph, Ranges(self.context, graph, self.samples, self.trust, self.observed, factors))

    def _round_alone(self, recipe: Recipe, node: Node, layer: Layer) -> Rounded:
        if layer.is_compensated and node.name in self._compensable:  # then this only stands in for a while
            layer = replace(layer, method="mse" if layer.weights == "int4" else "nearest")
        equalised = self.equalised(recipe)
        scheme = equalised.graph.scheme_for(recipe, node.name, layer)
        key = node.name, scheme, recipe.correct_bias
        if key not in equalised.rounded:
            weights = equalised.graph.weights_to_round(node)
            channels = None
            wants_inputs = recipe.correct_bias or (layer.method != "nearest" and not self.samples.made_up)
            if wants_inputs and node.inputs and node.name not in self._unobserved and not weights.is_shared:
                channels = equalised.ranges.channels(node.inputs[0])
            equalised.rounded[key] = round_alone(weights, scheme, channels, recipe.correct_bias)
        return equalised.rounded[key]

    def _plainly(self, recipe: Recipe, is_trial: bool) -> Calibrated:
        """With each layer's weights rounded on their own, which takes little time."""
        equalised = self.equalised(recipe)
        rounded = {}
        for name, node in equalised.graph.network.by_name.items():
            layer = recipe.plan.get(name, FLOAT_LAYER)
            if node.weights and layer.has_integer_weights:
                rounded[name] = self._round_alone(recipe, node, layer)
        range_of = partial(equalised.ranges.range_of, recipe)
        return Calibrated(recipe, range_of, rounded, self.is_saturated, is_trial)

    def draft(self, recipe: Recipe, is_trial: bool = False) -> RunnableModel:
        """As large and as fast as the real build, and less accurate."""
        return self.equalised(recipe).graph.written(self._plainly(recipe, is_trial))

    def build(self, recipe: Recipe, trial_samples: Samples | None = None) -> RunnableModel:
        """With `trial_samples`, only its outputs matter, and it learns from no other samples."""
        graph = self.equalised(recipe).graph
        calibrated = self._plainly(recipe, is_trial=trial_samples is not None)
        compensable = (node for node in graph.network.weighted if node.name in self._compensable)
        chosen = [node for node in compensable if recipe.plan.get(node.name, FLOAT_LAYER).is_compensated]
        samples = self.samples if trial_samples is None else trial_samples
        if any(recipe.plan[node.name].method == "learned" for node in chosen):
            samples = with_mirror_images(samples, self._ports)  # the last layers see few positions in each
        samples = samples.first(self.context.effort.rounding_samples)
        if chosen:
            with self.context.passes.trying("compensated rounding"):
                rounded = round_in_order(self.context, graph, calibrated, chosen, samples, self.trust)
                calibrated = replace(calibrated, rounded=rounded)
        return graph.written(calibrated)
