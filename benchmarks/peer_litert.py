"""Run in litert-quantizer's own environment: peer_litert.py int8|dynamic|int4 MODEL OUT SAMPLES.npz"""

import sys
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from litert_quantizer import qtyping, quantizer

precision, model, output, samples = sys.argv[1:]
operators = qtyping.TFLOperationName
tool = quantizer.Quantizer(model)
ranges = None
if precision == "dynamic":
    tool.add_dynamic_config(".*", operators.ALL_SUPPORTED, 8)
else:
    tool.add_static_config(".*", operators.ALL_SUPPORTED, 8, 8)
    if precision == "int4":
        for operator in (operators.CONV_2D, operators.FULLY_CONNECTED, operators.DEPTHWISE_CONV_2D):
            try:
                tool.add_static_config(".*", operator, 8, 4)
            except ValueError as refusal:
                print(refusal, file=sys.stderr)
    ((key, signature),) = Interpreter(model_path=model).get_signature_list().items()
    inputs = [{signature["inputs"][0]: x[None]} for x in np.load(samples)["x"]]
    ranges = tool.calibrate({key: inputs}, num_threads=2)
Path(output).write_bytes(tool.quantize(ranges).quantized_model)
