"""What it costs in time to take layers out of integer arithmetic, from their sizes and the CPU's profile.

This only ranks and limits a search's steps. The time on a card is always measured.
"""

from __future__ import annotations

from dataclasses import dataclass

from edgeq.quantizer.layer import FLOAT_LAYER, Plan
from edgeq.quantizer.network import Kind, Network, Node

# Traits of the CPU's profile that every format may measure.
INTEGERS = "int8 convolutions, against float"
WIDE_INTEGERS = "int16 activations, against float"

# Work is counted in int8 products. Where integers are faster, it is by dot-product instructions, which do
# four products for one of float. Loading and storing take some of that back.
FLOAT_PRODUCT = 3.0
OUTPUT_VALUE = 64  # rescaling and storing one, or all the taps of a depthwise one
FLOAT_OUTPUT_VALUE = 80  # it takes four times the memory, but no rescaling
CONVERTED_VALUE = 32


@dataclass(frozen=True)
class Costs:
    network: Network
    integers_are_faster: bool

    def _work(self, node: Node, in_float: bool) -> float:
        outputs = 0 if node.kind is Kind.RESHAPE else sum(map(self.network.size_of, node.outputs))
        is_product = node.kind not in (Kind.DEPTHWISE, Kind.LOOKUP)
        products = outputs * node.weights.inputs if node.weights and is_product else 0
        if in_float and self.integers_are_faster:
            return products * FLOAT_PRODUCT + outputs * FLOAT_OUTPUT_VALUE
        return products + outputs * OUTPUT_VALUE

    def work_of(self, plan: Plan) -> float:
        network = self.network
        forms = {node: plan.get(node.name, FLOAT_LAYER).activations for node in network.nodes}
        work = sum(self._work(node, form in ("float", "int16")) for node, form in forms.items())
        for tensor, writer in network.producers.items():
            if any(
                (forms[reader] == "int8") != (forms[writer] == "int8") for reader in network.consumers[tensor]
            ):
                work += network.size_of(tensor) * CONVERTED_VALUE
        return max(work, 1)

    def added_in_float(self, name: str) -> float:
        """With one conversion and not two, as raised layers often lie side by side."""
        if (node := self.network.by_name.get(name)) is None:
            return 0
        converting = sum(map(self.network.size_of, node.outputs)) * CONVERTED_VALUE
        return self._work(node, in_float=True) - self._work(node, in_float=False) + converting
