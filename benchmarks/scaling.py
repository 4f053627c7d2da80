"""How a build's time and memory grow with ten times the samples, the weights or the layers."""

from __future__ import annotations

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
from processes import cost_of

from edgeq.formats.tflite.builder import GraphBuilder
from edgeq.formats.tflite.writer import serialise
from edgeq.options.groups import EFFORTS

SIDE = 16
BASE = {"samples": 100, "channels": 32, "layers": 4}
GROWN = {"samples": {"samples": 1000}, "weights": {"channels": 102}, "layers": {"layers": 40}}


def write_task(folder: Path, samples: int, channels: int, layers: int) -> None:
    rng, net = np.random.default_rng(0), GraphBuilder()
    x = net.input("x", (1, SIDE, SIDE, channels))
    for _ in range(layers):
        weights = rng.normal(0, (2 / (9 * channels)) ** 0.5, (channels, 3, 3, channels)).astype(np.float32)
        x = net.conv(x, weights, np.zeros(channels, np.float32), activation="relu")
    (folder / "model.tflite").write_bytes(serialise(net.model(y=net.global_mean(x))))
    np.save(folder / "samples.npy", rng.standard_normal((samples, SIDE, SIDE, channels), np.float32))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-p", "--precision", default="int4")
    precision = parser.parse_args().precision
    print("| effort | base |", " | ".join(f"10 × {name}" for name in GROWN), "|\n" + "| --- " * 5 + "|")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        command = [sys.executable, "-m", "edgeq", "quantize", folder / "model.tflite", "-o", folder / "out"]
        command += ["-p", precision, "--data", folder / "samples.npy", "--min-quality", 0]
        for effort in EFFORTS:
            costs = []
            for change in ({}, *GROWN.values()):
                write_task(folder, **BASE | change)
                costs.append(cost_of([*command, "--effort", effort]))
            base, *grown = costs
            cells = [
                f"{c.seconds / base.seconds:.1f} × time, {c.peak_bytes / base.peak_bytes:.1f} × memory"
                for c in grown
            ]
            print(
                f"| {effort} | {base.seconds:.1f} s, {base.peak_bytes / 1e6:.0f} MB |", " | ".join(cells), "|"
            )


if __name__ == "__main__":
    main()
