"""Which forms of each weighted operator this runtime really computes.

Some combinations load, run and return garbage, so each is tried on a tiny model and compared with
the float result. Answers are kept for each runtime version and CPU.
"""

from __future__ import annotations

import hashlib
import json
import platform
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from edgeq import __version__
from edgeq.errors import EdgeqError
from edgeq.files import write_atomically
from edgeq.formats.tflite.builder import GraphBuilder
from edgeq.formats.tflite.graph import Model
from edgeq.formats.tflite.writer import serialise
from edgeq.quantizer.jobs import SelfTested, SelfTestJob
from edgeq.quantizer.layer import Layer
from edgeq.quantizer.tflite.graph.operators import ROWS
from edgeq.quantizer.tflite.graph.weights import with_constants
from edgeq.quantizer.tflite.lowering.grids import assign_grids
from edgeq.quantizer.tflite.lowering.lower import Lowering, lower
from edgeq.quantizer.tflite.lowering.rounding import round_alone
from edgeq.runtime.interpreter import ModelRefused, Session, runtime_version
from edgeq.runtime.isolate import isolated
from edgeq.runtime.job import Emit
from edgeq.runtime.outputs import agreement_db

CACHE_VERSION = 1
PASS_DB = 27.0
CHANNELS = 64
POINTWISE = "POINTWISE_AS_DENSE"


def _tiny_model(kind: str, rng: np.random.Generator) -> Model:
    def weights(*shape: int) -> np.typing.NDArray[np.float32]:
        # Channels of unlike size show a runtime that reads only the first scale.
        sizes = np.linspace(0.1, 1, CHANNELS).reshape([-1] + [1] * (len(shape) - 1) * (shape[0] > 1))
        return (rng.standard_normal(shape) * sizes).astype(np.float32)

    net, bias, image = GraphBuilder(), weights(CHANNELS), (1, 5, 5, CHANNELS)
    if kind == "EMBEDDING_LOOKUP":
        y = net.add(kind, [net.input("x", (32,), "int32"), weights(CHANNELS, CHANNELS)], (32, CHANNELS))
    elif kind == "FULLY_CONNECTED":
        y = net.dense(net.input("x", (3, CHANNELS)), weights(CHANNELS, CHANNELS), bias)
    elif kind == "TRANSPOSE_CONV":
        operands = [np.array(image, np.int32), weights(CHANNELS, 3, 3, CHANNELS), net.input("x", image), bias]
        y = net.add(kind, [*operands], image, "TransposeConvOptions", StrideW=1, StrideH=1)  # type: ignore[list-item]
    elif kind == "DEPTHWISE_CONV_2D":
        y = net.conv(net.input("x", image), weights(1, 3, 3, CHANNELS), bias, depthwise=True)
    else:
        side = 1 if kind == POINTWISE else 3
        y = net.conv(net.input("x", image), weights(CHANNELS, side, side, CHANNELS), bias)
    return net.model(y=y)


def _computes(kind: str, layer: Layer) -> bool:
    rng = np.random.default_rng(0)
    model = _tiny_model(kind, rng)
    (operator,), (inlet,) = model.main.operators, model.main.inputs
    rounded = round_alone(operator, layer, None, correct_bias=False)
    graph = model.main.with_operators([with_constants(operator, rounded.real(), None)])
    values = (
        rng.integers(CHANNELS, size=inlet.shape) if inlet.type == "int32" else rng.uniform(-1, 2, inlet.shape)
    )
    inputs = [values.astype(inlet.type)]
    wanted = Session(serialise(model.with_main(graph))).run(inputs)
    ranges = {inlet: (-1.0, 2.0), graph.outputs[0]: (float(wanted[0].min()), float(wanted[0].max()))}
    plan = {operator.name: layer}
    wirings = assign_grids(graph, plan, lambda tensor, _: ranges[tensor])
    lowered = lower(graph, Lowering(plan, wirings, {operator.name: rounded}, kind == POINTWISE))
    return agreement_db(wanted, Session(serialise(model.with_main(lowered))).run(inputs)) >= PASS_DB


def _machine() -> str:
    features = ""
    with suppress(OSError), open("/proc/cpuinfo") as file:
        features = next((line for line in file if line.lower().startswith(("flags", "features"))), "")
    described = f"{__version__} {runtime_version()} {platform.machine()} {features}"
    return hashlib.sha256(described.encode()).hexdigest()[:16]


class SelfTest:
    def __init__(self, cache_dir: str | Path | None) -> None:
        self._path = Path(cache_dir, f"selftest-{_machine()}.json") if cache_dir else None
        self.results: dict[str, bool] = {}
        with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
            stored = json.loads(self._path.read_bytes()) if self._path else {}
            if stored["version"] == CACHE_VERSION:
                self.results = {form: works is True for form, works in stored["forms"].items()}

    def runs(self, kind: str, layer: Layer) -> bool:
        key = f"{kind} {layer.form}"
        if key not in self.results:
            try:
                self.results[key] = isolated(
                    lambda: _computes(kind, replace(layer, method="nearest", group_size=32))
                )
            except ModelRefused:
                self.results[key] = False
            self._save()
        return self.results[key]

    def _save(self) -> None:
        if self._path:
            with suppress(OSError, EdgeqError):  # it is only a cache
                self._path.parent.mkdir(parents=True, exist_ok=True)
                write_atomically(
                    self._path, json.dumps({"version": CACHE_VERSION, "forms": self.results}).encode()
                )


def try_every_form(job: SelfTestJob, emit: Emit) -> SelfTested:
    test = SelfTest(job.cache_dir)
    for kind, row in ROWS.items():
        for form in (*row.versions, "int8/float") if row.weights is not None else ():
            test.runs(kind, Layer(*form.split("/")))  # type: ignore[arg-type]
    return SelfTested(runtime_version(), test.results)
