"""Accuracy for each byte, judged by an outside referee: accuracy.py REFEREE.py [TASK:PRECISION:EFFORT...]

The referee script lists the tasks, exports their calibration samples and scores on a split of its own.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from processes import cost_of

referee, *runs = sys.argv[1:]


def ask(*words):
    command = [sys.executable, "-B", referee, *map(str, words)]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines()


sources = dict(line.split(maxsplit=1) for line in ask("tasks"))
runs = runs or [f"{task}:{how}" for how in ("int8:normal", "int4:best", "mixed4_8:best") for task in sources]
print("| task | precision | effort | bytes | kept | KL | reported interval | time | peak PSS |")
print("| --- " * 9 + "|")
with tempfile.TemporaryDirectory() as folder:
    samples, output = Path(folder, "samples.npz"), Path(folder, "out.tflite")
    for task, precision, effort in (run.split(":") for run in runs):
        ask("samples", task, samples)
        command = [sys.executable, "-m", "edgeq", "quantize", sources[task], "-o", output, "--data", samples]
        cost = cost_of([*command, "-p", precision, "--effort", effort, "--json"])
        card, score = json.loads(cost.output), json.loads(ask("score", task, output)[1])
        print(
            f"| {task} | {precision} | {effort} | {score['bytes']:,} | {score['kept']:.3f} "
            f"| {score['kl']:.4f} | {card['quality_low']:.3f}-{card['quality_high']:.3f} "
            f"| {cost.seconds:.0f} s | {cost.peak_bytes / 1e6:.0f} MB |",
            flush=True,
        )
