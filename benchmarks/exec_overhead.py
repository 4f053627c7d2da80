"""What `edgeq exec` adds to a program until a rung is in use: exec_overhead.py MODEL [MODEL...]

Runs with and without it take turns, each on an empty store, so the model is stored and inputs are kept.
"""

from __future__ import annotations

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time

from machine import describe_machine

RUNS = 7
PROGRAM = """
import json, resource, statistics, sys, time
import numpy as np
path, rng = sys.argv[1], np.random.default_rng(0)
if path.endswith(".onnx"):
    import onnxruntime
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    feed = {}
    for port in session.get_inputs():
        shape = [size if isinstance(size, int) else 32 if axis else 1 for axis, size in enumerate(port.shape)]
        feed[port.name] = rng.random(shape, "f") if "float" in port.type else np.ones(shape, np.int64)
    call = lambda: session.run(None, feed)
else:
    from ai_edge_litert.interpreter import Interpreter
    interpreter = Interpreter(path)
    interpreter.allocate_tensors()
    inlet, outlet = interpreter.get_input_details()[0], interpreter.get_output_details()[0]
    values = rng.random(inlet["shape"]).astype(inlet["dtype"])
    def call():
        interpreter.set_tensor(inlet["index"], values)
        interpreter.invoke()
        interpreter.get_tensor(outlet["index"])
call()
ready, times = time.monotonic(), []
while (start := time.monotonic()) < ready + 1.5:
    call()
    times.append(time.monotonic() - start)
peak = int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) * 1024
print(json.dumps([ready, peak, statistics.median(times)]))
"""


def measure(model: str, under_exec: bool) -> tuple[float, float, float]:
    """Seconds until the first answer, peak bytes, and the median call's seconds."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as store:
        prefix = [sys.executable, "-m", "edgeq", "exec", "--state-dir", store, "--"] if under_exec else []
        environment, started = os.environ | {"ORT_DISABLE_TELEMETRY": "1"}, time.monotonic()
        command = [*prefix, sys.executable, "-c", PROGRAM, model]
        ready, peak, call_s = json.loads(subprocess.run(command, capture_output=True, env=environment).stdout)
        time.sleep(0.5)  # for its daemon to end
    return ready - started, peak, call_s


def main() -> None:
    print(describe_machine())
    print("| model | a call alone | added to start-up | to peak memory | to a call |\n" + "| --- " * 5 + "|")
    for model in sys.argv[1:] or sys.exit(__doc__):
        pairs = [(measure(model, False), measure(model, True)) for _ in range(RUNS)]
        start_s, memory, call_s = (
            statistics.median(under[figure] - alone[figure] for alone, under in pairs) for figure in range(3)
        )
        alone_s = statistics.median(alone[2] for alone, _ in pairs)
        call = f"{call_s * 1e6:.0f} µs ({call_s / alone_s:.1%})"
        name = os.path.basename(model)
        print(
            f"| {name} | {alone_s * 1000:.3g} ms | {start_s:.3f} s | {memory / 1e6:.1f} MB | {call} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
