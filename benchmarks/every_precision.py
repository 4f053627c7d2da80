"""Every .tflite under a folder at every precision: every_precision.py FOLDER [PRECISION...]

Each must give a verified file, or one line that says why there is none. The inputs are made up, so this
checks what edgeq does with a structure, and not the quality. Exits 1 on a traceback or an untrue summary.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from edgeq.card import PRECISIONS
from edgeq.formats.samples import made_up_samples
from edgeq.quantizer.backends import open_model

SAMPLES = 8


def outcome(source: Path, precision: str, samples: Path) -> tuple[str, bool]:
    output = samples.with_name("out.tflite")
    output.unlink(missing_ok=True)
    options = ["-p", precision, "--data", samples, "--effort", "fast", "--strict", "-o", output, "--json"]
    command = [sys.executable, "-m", "edgeq", "quantize", source, *options]
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if done.returncode:
        said = done.stderr.splitlines()[-1]
        return said[:110], said.startswith("edgeq: ") and "Unexpected" not in said and not output.exists()
    card = json.loads(done.stdout)
    share = output.stat().st_size / source.stat().st_size
    says_so = any("No bytes gained" in note for note in card["notes"])
    is_true = says_so == (share >= 1) and not any("was skipped" in note for note in card["notes"])
    return f"{share:.2f} of the bytes, quality {card['quality']:.3f}", is_true


folder, *precisions = sys.argv[1:]
all_true = True
with tempfile.TemporaryDirectory() as work:
    for source in sorted(Path(folder).rglob("*.tflite")):
        model, samples = open_model(source), Path(work, "samples.npz")
        columns = zip(*made_up_samples(model.inputs, SAMPLES, model.hints()), strict=True)
        np.savez(samples, *map(np.stack, columns))
        for precision in precisions or PRECISIONS:
            text, is_true = outcome(source, precision, samples)
            print("ok   " if is_true else "WRONG", source.stem, precision, text, flush=True)
            all_true &= is_true
sys.exit(not all_true)
