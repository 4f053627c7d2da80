"""Put activations on grids, in the pairs of nodes from which ONNX Runtime makes its integer kernels."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from edgeq.kernels.linear import Grid, grid_for_range
from edgeq.quantizer.float_graph import Calibrated
from edgeq.quantizer.layer import ACTIVATION_BITS, FLOAT_LAYER, Layer
from edgeq.quantizer.onnx.sites import SAME_GRID, Site
from edgeq.quantizer.onnx.writer import MICROSOFT, GraphWriter

FIRST_OPSET = {"int8": 13, "int16": 21}  # whose own operators take such codes, by channel
INTEGER_CLIP_OPSET = 12


@dataclass(frozen=True)
class IntegerResult:
    """An output that is quantized at once, so that the runtime computes it in integers."""

    ranged_as: str  # the tensor whose range it takes
    layer: Layer


def _integer_results(calibrated: Calibrated, sites: Mapping[str, Site]) -> dict[str, IntegerResult]:
    results: dict[str, IntegerResult] = {}
    for name, site in sites.items():
        layer = calibrated.recipe.plan.get(name, FLOAT_LAYER)
        given = [results.get(operand) for operand in site.operands]
        has_integer_inputs = all(each and each.layer.activations == "int8" for each in given)
        if layer.is_static and (site.kind == "Conv" or has_integer_inputs):
            shared = given[0] if site.kind in SAME_GRID else None
            results |= {output: shared or IntegerResult(output, layer) for output in site.outputs}
    return results


class Grids:
    """Tensors are named as in the source."""

    def __init__(self, writer: GraphWriter, calibrated: Calibrated, sites: Mapping[str, Site]) -> None:
        self._writer, self._calibrated = writer, calibrated
        self._results = _integer_results(calibrated, sites)
        self._codes: dict[str, str] = {}  # of the results written so far

    def type_of(self, tensor: str) -> str:
        return self._results[tensor].layer.activations if tensor in self._results else "float"

    def domain(self, layer: Layer) -> str | None:
        return MICROSOFT if self._writer.opset < FIRST_OPSET[layer.activations] else None

    def _grid(self, tensor: str, layer: Layer) -> Grid:
        """Symmetric codes are signed, with a zero point of 0, as TensorRT needs them."""
        span, bits = self._calibrated.range_of(tensor, layer), ACTIVATION_BITS[layer.activations]
        return grid_for_range(*span, bits, layer.is_symmetric, signed=layer.is_symmetric)

    def constants(self, tensor: str, layer: Layer) -> tuple[str, str]:
        """The scale and the zero point."""
        grid = self._grid(tensor, layer)
        return self._writer.constant(grid.scale), self._writer.constant(grid.zero_point.astype(grid.dtype))

    def snapped(self, values: str, ranged_as: str, layer: Layer) -> str:
        grid, domain = self.constants(ranged_as, layer), self.domain(layer)
        codes = self._writer.add("QuantizeLinear", values, *grid, domain=domain)
        return self._writer.add("DequantizeLinear", codes, *grid, domain=domain)

    def _snap(self, tensor: str, values: str) -> str:
        snapped = self.snapped(values, self._results[tensor].ranged_as, self._results[tensor].layer)
        self._codes[tensor] = self._writer.nodes[-1].input[0]
        return snapped

    def snap_inputs(self, inputs: Collection[str]) -> dict[str, str]:
        """What is to be read in place of those that are integer results."""
        return {name: self._snap(name, name) for name in inputs if name in self._results}

    def snap_outputs(self, node: Any) -> None:
        """Of the node that was just written. They keep their names."""
        for position, name in enumerate(node.output):
            if name in self._results:
                node.output[position] = self._writer.name()
                self._snap(name, node.output[position])
                self._writer.nodes[-1].output[0] = name

    def is_leaky_sum(self, site: Site) -> bool:
        if site.kind != "LeakyRelu" or site.followers or site.outputs[0] not in self._results:
            return False
        is_possible = 0 < site.attribute("alpha", 0.01) < 1 and self._writer.opset >= INTEGER_CLIP_OPSET
        is_symmetric = self._results[site.node.input[0]].layer.is_symmetric
        return self._calibrated.recipe.leaky_as_sum and is_possible and not is_symmetric

    def write_leaky_sum(self, site: Site) -> None:
        """A share of x and a share of ReLU(x). The runtime adds many values at once, but looks up one."""
        writer, alpha, x = self._writer, site.attribute("alpha", 0.01), site.node.input[0]
        result, codes = self._results[x], self._codes[x]
        grid = self._grid(result.ranged_as, result.layer)
        zero = writer.constant(grid.zero_point.astype(grid.dtype))

        def share_of(codes: str, share: float) -> str:
            scale = writer.constant(np.asarray(grid.scale * share, np.float32))
            return writer.add("DequantizeLinear", codes, scale, zero, domain=self.domain(result.layer))

        rectified = writer.add("Clip", codes, zero)
        writer.finish_as(site.outputs[0], "Add", share_of(codes, alpha), share_of(rectified, 1 - alpha))
