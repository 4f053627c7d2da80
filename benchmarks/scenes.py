"""What int8 keeps in other light and on other pictures, when it is built from narrow samples.

The outside script writes the samples, and scores each file on pictures of its own in four lights.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from processes import cost_of

TASKS = ("mobilenet-v1", "efficientnet-lite0", "resnet18", "detector")
KINDS = ("varied", "few-photos", "one-camera", "night")

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("judge", type=Path, metavar="SCENES.py")
parser.add_argument("models", type=Path, metavar="FOLDER", help="with TASK.tflite for each task")
parser.add_argument("--tasks", nargs="+", default=TASKS)
parser.add_argument("--kinds", nargs="+", default=KINDS)
parser.add_argument("--against", type=Path, metavar="CHECKOUT", help="another version, run on varied samples")
parser.add_argument("--runs", type=int, default=3, help="of each version on varied samples, for the time")
arguments = parser.parse_args()


def ask(*words):
    command = [sys.executable, "-B", arguments.judge, *map(str, words)]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines()


def build(checkout, task, samples, output):
    source = (arguments.models / f"{task}.tflite").resolve()
    edgeq = ["env", "-C", checkout, sys.executable, "-m", "edgeq"]
    return cost_of([*edgeq, "quantize", source, "-o", output, "--data", samples, "-p", "int8", "--json"])


def builds(task, kind, folder):
    """For each version: its file, its card and its median time. The versions take turns."""
    checkouts = {"this": Path(__file__).parents[1]}
    if kind == "varied" and arguments.against:
        checkouts["other"] = arguments.against
    ask("samples", task, kind, samples := folder / "samples.npz")
    outputs = {version: folder / f"{kind}-{version}.tflite" for version in checkouts}
    costs = {version: [] for version in checkouts}
    for _ in range(arguments.runs if len(checkouts) > 1 else 1):
        for version, checkout in checkouts.items():
            costs[version].append(build(checkout, task, samples, outputs[version]))
    for version, runs in costs.items():
        seconds = statistics.median(cost.seconds for cost in runs)
        yield f"{task} | {kind} | {version}", outputs[version], json.loads(runs[-1].output), seconds


print("| task | samples | version | scenes | quality | shifted | time | day | night | infrared | glare |")
print("| --- " * 11 + "|")
for task in arguments.tasks:
    with tempfile.TemporaryDirectory() as folder:
        rows = [row for kind in arguments.kinds for row in builds(task, kind, Path(folder))]
        scores = map(json.loads, ask("score", task, *(output for _, output, _, _ in rows)))
        for (name, _, card, seconds), score in zip(rows, scores, strict=True):
            reported = [card.get(key) for key in ("scenes", "quality", "shifted_quality")]
            lights = [score[light] for light in ("day", "night", "infrared", "glare")]
            cells = [name, *reported, f"{seconds:.2f} s", *lights]
            print("| " + " | ".join(map(str, cells)) + " |", flush=True)
