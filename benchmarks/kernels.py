"""Time int8 quantizing of 100 M weights against a plain copy of them, in turns. The target is 4 times."""

from __future__ import annotations

import statistics
import sys
import time

import numpy as np

from edgeq.kernels import Scheme, quantize

SHAPE, TURNS, TARGET = (25_000, 4_000), 5, 4.0


def main() -> int:
    weights = np.random.default_rng(0).standard_normal(SHAPE, np.float32)
    contenders = {
        "ndarray.copy": weights.copy,
        "int8 per channel": lambda: quantize(weights, Scheme(granularity="channel")),
        "int8 per tensor": lambda: quantize(weights, Scheme()),
        "int8 per tensor, asymmetric": lambda: quantize(weights, Scheme(symmetric=False)),
    }
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(TURNS):
        for name, work in contenders.items():
            start = time.process_time()
            work()
            seconds[name].append(time.process_time() - start)
    medians = {name: statistics.median(taken) for name, taken in seconds.items()}
    for name, median in medians.items():
        print(f"{name:<30}{median * 1000:6.0f} ms of CPU {median / medians['ndarray.copy']:5.2f} × copy")
    return int(max(medians.values()) > TARGET * medians["ndarray.copy"])


if __name__ == "__main__":
    sys.exit(main())
