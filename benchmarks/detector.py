"""A detector from edgeq beside a plain int8 file from TensorFlow's quantizer.

DATASET holds labelled photos with a train and a val split, and the model takes pixel / 255.
"""

from __future__ import annotations

import argparse
import subprocess
from pathlib import Path

from machine import describe_machine
from peers import EDGEQ, WORK, command_for, write_samples
from processes import seconds_of

from edgeq.formats.datasets import splits
from edgeq.formats.samples import Hints, open_samples
from edgeq.quantizer.backends import open_model

PHOTOS = "--data photos --image-mean 0 --image-std 255"
COMMANDS = (
    f"quantize detector.tflite -o int8.tflite -p int8 {PHOTOS}",
    f"compare detector.tflite plain-int8.tflite int8.tflite {PHOTOS}",
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("dataset", type=Path)
    arguments = parser.parse_args()
    folder = WORK / "detector"
    folder.mkdir(parents=True, exist_ok=True)
    for name, target in (("detector.tflite", arguments.model), ("photos", arguments.dataset)):
        (folder / name).unlink(missing_ok=True)
        (folder / name).symlink_to(target.resolve())

    hints = Hints(normalisation=([0.0], [255.0]))
    training = open_samples(splits(arguments.dataset)[0], open_model(arguments.model).inputs, hints)
    samples = write_samples(training, folder / "samples.npz")
    seconds_of(command_for("tensorflow int8", arguments.model, samples, folder / "plain-int8.tflite"))
    print(describe_machine())
    for command in COMMANDS:
        print(f"\n$ edgeq {command}", flush=True)
        subprocess.run([*EDGEQ, *command.split()], cwd=folder, check=True)


if __name__ == "__main__":
    main()
