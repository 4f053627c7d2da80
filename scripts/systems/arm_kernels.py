"""Which of XNNPACK's kernels each form of a model reaches on 64-bit Arm, and whether its numbers are right.

The runtime's profiler names each kernel's types. QP8, activations packed as they are scaled, is KleidiAI's.
"""

import ctypes
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from edgeq.formats.tflite.builder import GraphBuilder
from edgeq.formats.tflite.writer import serialise
from edgeq.runtime.c_api import CApiSession, _call, _get
from edgeq.runtime.half_precision import allowing_half_precision
from edgeq.runtime.interpreter import Session
from edgeq.runtime.outputs import agreement_db

SHAPE = (1, 6, 6, 64)
PROFILING = ctypes.create_string_buffer(b"enable_profiling = true\n")
KEEP_PAYLOAD = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda payload: None)
# Each form: the layers, whether 1×1 convolutions become dense, their rule, and if KleidiAI takes it.
FORMS = (
    ("dense", False, "activations: dynamic, granularity: channel", True),
    ("dense", False, "activations: dynamic, granularity: group", False),
    ("dense", False, "activations: int8, granularity: channel", False),
    ("1×1 convolution", True, "activations: dynamic, granularity: channel", True),
    ("1×1 convolution", False, "activations: dynamic, granularity: channel", False),
)


class Profiled(CApiSession):
    def _options(self, threads):
        options = super()._options(threads)
        extra = _get("CreateOpaqueOptions", b"runtime_options_string", PROFILING, KEEP_PAYLOAD)
        _call("AddOpaqueOptions", options, extra)
        return options

    def kernels(self, inputs):
        profiler = _get("CompiledModelGetProfiler", self._compiled)
        _call("StartProfiler", profiler)
        self.run(inputs)
        summary = ctypes.string_at(_get("GetProfileSummary", profiler, self._compiled)).decode()
        return ", ".join(sorted(set(re.findall(r"(?:Fully Connected|Convolution) \([^)]*\)", summary))))


def float_model(layers):
    rng, net = np.random.default_rng(0), GraphBuilder()
    x, bias = net.input("image", SHAPE), np.zeros(64, np.float32)
    for _ in range(3):
        weights = (rng.standard_normal((64, 64)) / 8).astype(np.float32)
        x = net.dense(x, weights, bias) if layers == "dense" else net.conv(x, weights[:, None, None], bias)
    return serialise(net.model(features=x), keep_names=True)


def quantized(folder, source, dense, rule):
    (folder / "in.tflite").write_bytes(source)
    recipe = f"precision: int4\npointwise_as_dense: {dense}\nlayers: [{{name: '*', weights: int4, {rule}}}]"
    (folder / "recipe.yaml").write_text(recipe)
    words = "quantize in.tflite --data x.npy --recipe recipe.yaml --effort fast --min-quality 0 -o out.tflite"
    subprocess.run([sys.executable, "-m", "edgeq", *words.split()], cwd=folder, check=True, stdout=sys.stderr)
    return (folder / "out.tflite").read_bytes()


def main(folder):
    rng = np.random.default_rng(0)
    inputs = [rng.standard_normal(SHAPE).astype(np.float32)]
    np.save(folder / "x.npy", rng.standard_normal((32, *SHAPE[1:])).astype(np.float32))

    def examine(form, model, least_db):
        kernels, outputs = Profiled(model).kernels(inputs), Session(model).run(inputs)
        decibels = agreement_db(Session(model, xnnpack=False).run(inputs), outputs)
        print(
            f"ok: {form}: {kernels or 'not XNNPACK'}; {decibels:.0f} dB from the built-in kernels", flush=True
        )
        assert decibels >= least_db
        assert agreement_db(outputs, CApiSession(model).run(inputs)) == 200
        return kernels

    assert "F16" in examine("half precision", allowing_half_precision(float_model("dense")), 40)
    for layers, dense, rule, kleidi in FORMS:
        form = f"int4 {layers}{' as dense' if dense else ''}, {rule}"
        model = quantized(folder, float_model(layers), dense, rule)
        assert ("QP8" in examine(form, model, 25)) == kleidi, form


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
