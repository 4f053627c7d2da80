"""An ONNX model with its samples: run it, observe it, and judge variants against it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray

from edgeq.errors import InputError
from edgeq.formats.onnx import port_of, read_onnx
from edgeq.formats.samples import Hints, Samples, made_up_samples, open_samples
from edgeq.kernels.calibrators import Range, calibrate
from edgeq.kernels.statistics import Statistics
from edgeq.quality.judge import Quality
from edgeq.quantizer.efforts import EFFORT
from edgeq.quantizer.inputs import MADE_UP_SAMPLES, screened, split_samples
from edgeq.quantizer.layer import ACTIVATION_BITS, Layer, Plan
from edgeq.quantizer.onnx.lower import lowered, sites_of
from edgeq.quantizer.request import Request
from edgeq.quantizer.verify import FEWEST_KEPT_SAMPLES, MAX_KEPT_VALUES, judge_on
from edgeq.runtime.timing import Timing, time_calls

HISTOGRAM_VALUES = 20_000  # of each tensor, for each sample


class Bench:
    def __init__(self, request: Request, percentile: float = 99.99) -> None:
        self.request, self.path, self._percentile = request, Path(request.model), percentile
        self.model, self.effort = read_onnx(self.path), EFFORT[request.effort]
        self.ports = [port_of(value, self.path) for value in self.model.graph.input]
        self.outputs = [port_of(value, self.path).name for value in self.model.graph.output]
        if not self.ports or not self.outputs:
            raise InputError(
                f"{self.path}: has no inputs or outputs, so it cannot be verified. Export it again."
            )
        self.sites, self.content = sites_of(self.model.graph), self.model.SerializeToString()

    def samples(self, path: str | None) -> Samples:
        """Made up when there is no path."""
        rows = {s.node.input[1]: len(s.weights[0]) for s in self.sites.values() if s.node.op_type == "Gather"}
        limits = {n: rows[port.name] for n, port in enumerate(self.ports) if port.name in rows}
        mean, deviation = self.request.image_mean, self.request.image_std
        given = (mean or [0.0], deviation or [1.0]) if mean or deviation else None
        hints = Hints(given, "--image-mean and --image-std", index_limits=limits)
        if path is None:
            return made_up_samples(self.ports, 2 * MADE_UP_SAMPLES, hints)
        return screened(
            open_samples(path, self.ports, hints), path, replace(hints, index_limits={})
        ).shuffled()

    @cached_property
    def split(self) -> tuple[Samples, Samples]:
        return split_samples(self.request, self.samples(None), self.samples)

    def built(self, plan: Plan) -> bytes:
        return lowered(self.model, self.sites, plan, self._clip)

    def rows(self, content: bytes, samples: Samples, names: list[str]) -> Iterator[list[NDArray[Any]]]:
        with self._running():
            session = _session(content, self.request.threads)
            for inputs in samples:
                yield session.run(names, self._feed(inputs))

    def time(self, contents: Sequence[bytes], samples: Samples) -> list[Timing]:
        feed = self._feed(samples.inputs(0))
        return time_calls(
            [partial(_session(each, 1).run, None, feed) for each in contents], self.effort.timing_s
        )

    def _feed(self, inputs: Sequence[NDArray[Any]]) -> dict[str, NDArray[Any]]:
        return {port.name: values for port, values in zip(self.ports, inputs, strict=True)}

    @contextmanager
    def _running(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if "onnxruntime" not in type(error).__module__:  # its errors have no common base
                raise
            cause = " ".join(str(error).split())[-240:]
            raise InputError(
                f"{self.path}: ONNX Runtime cannot run it or a variant ({cause}). Check it and the samples."
            ) from None

    @cached_property
    def _statistics(self) -> dict[str, Statistics]:
        sites = [site for site in self.sites.values() if site.node.op_type != "Gather"]
        results = (site.result for site in sites if site.node.op_type == "Conv")
        statistics = {name: Statistics() for name in (*(site.node.input[0] for site in sites), *results)}
        exposed = onnx.load_from_string(self.content)
        exposed.graph.output.extend(onnx.ValueInfoProto(name=n) for n in statistics if n not in self.outputs)
        samples = self.split[0].first(self.effort.calibration_samples)
        rows = self.rows(exposed.SerializeToString(), samples, list(statistics))
        for row, weight in zip(rows, samples.weights, strict=True):
            for each, values in zip(statistics.values(), row, strict=True):
                each.update(values, weight, HISTOGRAM_VALUES)
        return statistics

    def _clip(self, tensor: str, layer: Layer) -> Range:
        if not self.request.data:
            raise InputError(
                "Integer activations need samples to calibrate on. Pass --data, or use -p dynamic."
            )
        bits, symmetric = ACTIVATION_BITS[layer.activations], layer.scheme == "symmetric"
        return calibrate(self._statistics[tensor], layer.calibrator, bits, symmetric, self._percentile)


def _session(content: bytes, threads: int) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    return onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])


class Reference:
    """The source's outputs on a set of samples, and other models' outputs beside them."""

    def __init__(self, bench: Bench, samples: Samples) -> None:
        self._bench, self.samples = bench, samples.first(1)
        values = sum(output.size for output in self._outputs(bench.content))
        self.samples = samples.first(max(MAX_KEPT_VALUES // max(values, 1), FEWEST_KEPT_SAMPLES))
        self._wanted = self._outputs(bench.content)
        if not all(np.isfinite(output).all() for output in self._wanted):
            raise InputError(f"{bench.path}: gives NaN or infinity on these inputs. Pass real samples.")

    def quality_of(self, content: bytes) -> Quality:
        got = self._wanted if content is self._bench.content else self._outputs(content)
        return judge_on(self.samples, self._wanted, got)

    def _outputs(self, content: bytes) -> list[NDArray[Any]]:
        stacks = []
        for arrays in zip(*self._bench.rows(content, self.samples, self._bench.outputs), strict=True):
            if len({array.shape for array in arrays}) > 1:  # its size follows the input's
                longest = max(array.size for array in arrays)
                arrays = tuple(np.pad(array.ravel(), (0, longest - array.size)) for array in arrays)
            stacks.append(np.stack(arrays))
        return stacks
