"""Reads a meter's eight digits from each frame of a recording. It knows nothing of edgeq."""

import json
import sys
import time
from pathlib import Path

import numpy as np

try:
    from ai_edge_litert.interpreter import Interpreter
except ImportError:
    from tflite_runtime.interpreter import Interpreter

frames = np.load(sys.argv[1])
interpreter = Interpreter(model_path=str(Path(__file__).with_name("meter.tflite")))
digits, scores = interpreter.get_input_details()[0]["index"], interpreter.get_output_details()[0]["index"]
interpreter.resize_tensor_input(digits, frames.shape[1:])
interpreter.allocate_tensors()

readings, started_s = [], time.process_time()
for frame in frames:
    interpreter.set_tensor(digits, frame)
    interpreter.invoke()
    readings.append(interpreter.get_tensor(scores).argmax(1).tolist())
print(json.dumps({"cpu_s": time.process_time() - started_s, "readings": readings}))
