"""ONNX Runtime's own quantizer: peer_onnxruntime.py int8 MODEL OUT SAMPLES.npz [tuned]

The model is first pre-processed, as that quantizer asks. All else is at its defaults, unless tuned: that
gives each channel its own scale, and unsigned activations, which its x86 kernels are built for.
"""

import sys

import numpy as np
import onnx
from onnxruntime.quantization import CalibrationDataReader, QuantType, quant_pre_process, quantize_static

_, model, output, samples, *options = sys.argv[1:]


class Samples(CalibrationDataReader):
    def __init__(self, name):
        self._inputs = ({name: x[None]} for x in np.load(samples)["x"])

    def get_next(self):
        return next(self._inputs, None)


quant_pre_process(model, output, skip_symbolic_shape=True)
prepared = onnx.load(output)
settings = {"per_channel": True, "activation_type": QuantType.QUInt8} if "tuned" in options else {}
quantize_static(prepared, output, Samples(prepared.graph.input[0].name), **settings)
