"""What a runnable format supplies to the methods: its layers, a way to run them, and a way to write them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from numpy.typing import NDArray

from edgeq.kernels.calibrators import Range
from edgeq.kernels.linear import Floats
from edgeq.kernels.scheme import Scheme
from edgeq.kernels.weights import Rounded, Weights
from edgeq.quantizer.layer import WEIGHT_BITS, Layer, LayerInfo
from edgeq.quantizer.model import RunnableModel
from edgeq.quantizer.network import Activation, Network, Node
from edgeq.quantizer.recipe import Recipe

Arrays = list[NDArray[Any]]  # one sample's


@dataclass(frozen=True)
class Part:
    """The nodes from `start` to before `end`, as a model of their own."""

    start: int
    end: int
    inputs: tuple[Activation, ...]
    outputs: tuple[Activation, ...]


class PartSession(Protocol):
    def run(self, inputs: Sequence[NDArray[Any]]) -> Arrays: ...

    def invoke(self, inputs: Sequence[NDArray[Any]]) -> None: ...

    def peek(self, position: int) -> NDArray[Any]:
        """An output of the last call, with no copy."""


OpenPart = Callable[[Part, Arrays, int], PartSession]  # for inputs like these, on so many threads


@dataclass(frozen=True)
class Calibrated:
    """A recipe with its numbers worked out, which is all that a format needs to write it."""

    recipe: Recipe
    range_of: Callable[[Activation, Layer], Range]
    rounded: Mapping[str, Rounded]  # by layer
    is_saturated: bool = False  # the samples never take the source's output off its flat end
    is_trial: bool = False  # only its outputs matter, so it may be written in whatever way runs fastest


def plain_scheme(layer: Layer) -> Scheme:
    method = {"nearest": "linear", "gptq": "mse"}.get(layer.method, layer.method)
    bits = WEIGHT_BITS[layer.weights]
    return Scheme(bits, granularity=layer.granularity, group_size=layer.group_size, method=method)


class FloatGraph(ABC):
    @property
    @abstractmethod
    def network(self) -> Network: ...

    @property
    @abstractmethod
    def layers(self) -> Mapping[str, LayerInfo]:
        """All that a recipe can name, in the order in which they run."""

    @abstractmethod
    def with_weights(self, changed: Mapping[str, Weights], scaled: Mapping[Activation, Floats]) -> FloatGraph:
        """`scaled` has factors for some of the network's `scalable` activations."""

    @abstractmethod
    def parts(self, calibrated: Calibrated | None = None) -> OpenPart:
        """In float, or with each layer as it is rounded at the time when its part is opened."""

    @abstractmethod
    def written(self, calibrated: Calibrated) -> RunnableModel: ...

    @abstractmethod
    def as_model(self) -> RunnableModel:
        """In float."""

    def scheme_for(self, recipe: Recipe, name: str, layer: Layer) -> Scheme:
        """The grid on which the format stores a layer's weights, and how it is fitted."""
        return plain_scheme(layer)

    def weights_to_round(self, node: Node) -> Weights:
        """Less any that the format keeps exact."""
        assert node.weights
        return node.weights

    def as_read(self, tensor: Activation, values: NDArray[Any]) -> NDArray[Any]:
        """An activation as its weighted readers see it, with the channels last."""
        return values

    def release_memory(self) -> None:  # noqa: B027 (a format need not hold any)
        """The source's own weights will not be read for a while."""
