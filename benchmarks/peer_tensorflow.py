"""Run in TensorFlow's own environment: peer_tensorflow.py int8 MODEL OUT SAMPLES.npz

TFLiteConverter takes no .tflite file, so its two quantization passes are called directly.
"""

import sys
from pathlib import Path

import numpy as np
from tensorflow.lite.python.convert import mlir_quantize
from tensorflow.lite.python.optimize.calibrator import Calibrator, add_intermediate_tensors

_, model, output, samples = sys.argv[1:]
inputs = np.load(samples)["x"]
with_ranges = Calibrator(add_intermediate_tensors(Path(model).read_bytes())).calibrate(
    lambda: ([x[None]] for x in inputs)
)
Path(output).write_bytes(mlir_quantize(with_ranges))
