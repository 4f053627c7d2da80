"""Choose the range that each activation of one float graph is quantized over."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from edgeq.formats.samples import Samples
from edgeq.kernels import calibrators
from edgeq.kernels.calibrators import Range, Target
from edgeq.kernels.channels import Channels
from edgeq.kernels.linear import Floats
from edgeq.kernels.statistics import Statistics
from edgeq.quantizer.float_graph import FloatGraph
from edgeq.quantizer.layer import ACTIVATION_BITS, Layer
from edgeq.quantizer.methods.observe import Context, Observed, observe_histograms
from edgeq.quantizer.network import UNBOUNDED, Activation, Kind
from edgeq.quantizer.recipe import Recipe

FEW_VALUES, FEW_VALUES_ROOM = 20_000, 5.0
INT16_HEADROOM = 2.0  # one of sixteen bits buys room for inputs larger than any sample


@dataclass(eq=False)
class Ranges:
    context: Context
    graph: FloatGraph
    samples: Samples
    trust: float
    observed: Callable[[], Observed]  # before equalisation; it runs the samples when first called
    factors: Mapping[Activation, Floats]  # by which equalisation has since scaled each channel
    _clips: dict[tuple[Activation, str, Target], tuple[str, Range]] = field(default_factory=dict)

    def channels(self, tensor: Activation) -> Channels | None:
        found = self.observed().get(tensor)
        return found.times(self.factors[tensor]) if found and tensor in self.factors else found

    def extremes(self, tensor: Activation) -> Range:
        channels = self.channels(tensor)
        assert channels is not None
        low, high = np.nan_to_num(np.array(channels.range, np.float32)).tolist()
        return low, high

    @cached_property
    def histograms(self) -> dict[Activation, Statistics]:
        samples = self.samples.first(self.context.effort.histogram_samples)
        histograms = observe_histograms(self.context, self.graph, samples)
        for tensor, statistics in histograms.items():
            # The extremes come from all of the samples, the histogram from fewer.
            statistics.update(np.array(self.extremes(tensor)), weight=1e-6)
        return histograms

    def range_of(self, recipe: Recipe, tensor: Activation, layer: Layer) -> Range:
        return self.clip(recipe, tensor, layer)[1]

    def clip(self, recipe: Recipe, tensor: Activation, layer: Layer) -> tuple[str, Range]:
        """What chose a tensor's range, and that range."""
        network = self.graph.network
        keeps_own = recipe.ranges == "source" and tensor not in self.factors
        if tensor in network.source_ranges and (keeps_own or tensor in network.fixed_ranges):
            return "source", network.source_ranges[tensor]
        target = Target(ACTIVATION_BITS[layer.activations], layer.is_symmetric, recipe.percentile)
        key = tensor, layer.calibrator, target
        if key not in self._clips:
            self._clips[key] = self._calibrated(*key)
        return self._clips[key]

    def _calibrated(self, tensor: Activation, calibrator: str, target: Target) -> tuple[str, Range]:
        if calibrator in ("minmax", "auto", "peaks") and target.bits == 16:
            return "minmax", self._widened(tensor, self.extremes(tensor), INT16_HEADROOM)
        if calibrator == "minmax":
            span = self.extremes(tensor)
        elif calibrator == "downstream":
            span = self._useful_range(tensor)
        elif calibrator == "peaks":
            span = self._by_peaks(tensor, target)
        elif calibrator == "auto":
            calibrator, span = calibrators.choose(self.histograms[tensor], target)
        else:
            return calibrator, calibrators.CALIBRATORS[calibrator](self.histograms[tensor], target)
        return calibrator, self._widened(tensor, span)

    def _by_peaks(self, tensor: Activation, target: Target) -> Range:
        channels = self.observed()[tensor]
        if not channels.peaks:
            return self.extremes(tensor)
        peaks = np.nan_to_num(np.array(channels.peaks) * self.factors.get(tensor, 1))
        return calibrators.by_peaks(peaks, channels.count, target)

    def _widened(self, tensor: Activation, span: Range, room: float = 1.0) -> Range:
        """The fewer values a range was taken from, the sooner a new input leaves it."""
        network = self.graph.network
        seen = max(self.observed()[tensor].count, 1)
        for_few = 1 + min(FEW_VALUES_ROOM / seen**0.5, 1) if seen < FEW_VALUES else 1
        room *= max(for_few, calibrators.headroom(network.shapes[tensor], self.trust))
        # Codes beyond a clip are never used, and ONNX Runtime would no longer fuse the clip.
        low, high = network.producers[tensor].bounds if tensor in network.producers else UNBOUNDED
        return max(span[0] * room, low), min(span[1] * room, high)

    def is_partly_used(self, tensor: Activation) -> bool:
        return self._useful_range(tensor) != self.extremes(tensor)

    def _useful_range(self, tensor: Activation) -> Range:
        """Its range, less the parts that only ever reach the flat ends of a sigmoid or tanh.

        A detector's last layer gives scores down to -100 beside box offsets within ±5.
        """
        network = self.graph.network
        known: dict[Activation, Range] = {}

        def needed(tensor: Activation) -> Range:
            if tensor not in known:
                low, high = self.extremes(tensor)
                wanted = [(low, high)] if tensor in network.outputs or not network.consumers[tensor] else []
                for reader in network.consumers[tensor]:
                    if reader.kind in (Kind.RESHAPE, Kind.MOVE, Kind.JOIN) and reader.is_observed:
                        wanted += map(needed, reader.outputs)
                    elif reader.saturates_at:
                        wanted.append((-reader.saturates_at, reader.saturates_at))
                    else:
                        wanted.append((low, high))
                lows, highs = zip(*wanted, strict=True)
                known[tensor] = max(low, min(lows)), min(high, max(highs))
            return known[tensor]

        return needed(tensor)
