"""ONNX Runtime's own quantizer: peer_onnxruntime.py int8 MODEL OUT SAMPLES.npz [per-channel]

The model is first pre-processed, as that quantizer asks. All else is at its defaults.
"""

import sys

import numpy as np
import onnx
from onnxruntime.quantization import CalibrationDataReader, quant_pre_process, quantize_static

_, model, output, samples, *options = sys.argv[1:]


class Samples(CalibrationDataReader):
    def __init__(self, name):
        self._inputs = ({name: x[None]} for x in np.load(samples)["x"])

    def get_next(self):
        return next(self._inputs, None)


quant_pre_process(model, output, skip_symbolic_shape=True)
prepared = onnx.load(output)
quantize_static(prepared, output, Samples(prepared.graph.input[0].name), per_channel="per-channel" in options)
