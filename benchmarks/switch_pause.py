"""How long Python's other threads stand still while a model is loaded and first run, as in a switch.

python benchmarks/switch_pause.py MODEL.tflite [MODEL.tflite ...]
"""

import statistics
import sys
import threading
import time
from functools import partial
from pathlib import Path

import numpy as np

from edgeq.runtime.backends import XNNPACK
from edgeq.runtime.runner import open_runner
from edgeq.runtime.timing import time_calls

ROUNDS = 9
TICK_S = 0.0005


def zeros(runner):
    return [np.zeros(port.shape, port.dtype) for port in runner.inputs]


def load_run_and_drop(model, background):
    runner = open_runner(model, XNNPACK, background=background)
    runner.run(zeros(runner))


def longest_pause_ms(work):
    thread, longest, last = threading.Thread(target=work), 0.0, time.perf_counter()
    thread.start()
    while True:
        time.sleep(TICK_S)
        now = time.perf_counter()
        longest, last = max(longest, now - last), now
        if not thread.is_alive():
            return longest * 1000


def main(paths):
    print("model | loaded by | median pause ms | worst pause ms | inference ms")
    for path in map(Path, paths):
        model = path.read_bytes()
        runners = [open_runner(model, XNNPACK, background=background) for background in (False, True)]
        timings = time_calls([partial(runner.run, zeros(runner)) for runner in runners], 1.0)
        rounds = [
            [longest_pause_ms(partial(load_run_and_drop, model, background)) for background in (False, True)]
            for _ in range(ROUNDS)
        ]
        for runner, pauses, timing in zip(runners, zip(*rounds, strict=True), timings, strict=True):
            figures = f"{statistics.median(pauses):.1f} | {max(pauses):.1f} | {timing.latency_ms:.2f}"
            print(f"{path.stem} | {type(runner).__name__} | {figures}")


if __name__ == "__main__":
    main(sys.argv[1:] or sys.exit(__doc__))
