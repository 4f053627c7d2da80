"""Accuracy for each byte, judged by an outside referee.

The referee script lists the tasks, exports their calibration samples and scores on a split of its own.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from processes import cost_of

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("referee", type=Path, metavar="REFEREE.py")
parser.add_argument("runs", nargs="*", metavar="TASK:PRECISION:EFFORT")
parser.add_argument("--against", type=Path, metavar="CHECKOUT", help="another version of edgeq, run in turn")
arguments = parser.parse_args()


def ask(*words):
    command = [sys.executable, "-B", arguments.referee, *map(str, words)]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines()


sources = {task: Path(path).resolve() for task, path in (line.split(maxsplit=1) for line in ask("tasks"))}
usual_runs = [f"{task}:{how}" for how in ("int8:normal", "int4:best", "mixed4_8:best") for task in sources]
checkouts = {"this": Path(__file__).parents[1]} | ({"other": arguments.against} if arguments.against else {})
print("| version | task | precision | effort | bytes | kept | KL | reported interval | time | peak PSS |")
print("| --- " * 10 + "|")
with tempfile.TemporaryDirectory() as folder:
    samples, output = Path(folder, "samples.npz"), Path(folder, "out.tflite")
    for task, precision, effort in (run.split(":") for run in arguments.runs or usual_runs):
        ask("samples", task, samples)
        for version, checkout in checkouts.items():
            edgeq = ["env", "-C", checkout, sys.executable, "-m", "edgeq"]
            command = [*edgeq, "quantize", sources[task], "-o", output, "--data", samples]
            cost = cost_of([*command, "-p", precision, "--effort", effort, "--json"])
            card, score = json.loads(cost.output), json.loads(ask("score", task, output)[1])
            print(
                f"| {version} | {task} | {precision} | {effort} | {score['bytes']:,} | {score['kept']:.3f} "
                f"| {score['kl']:.4f} | {card['quality_low']:.3f}-{card['quality_high']:.3f} "
                f"| {cost.seconds:.0f} s | {cost.peak_bytes / 1e6:.0f} MB |",
                flush=True,
            )
