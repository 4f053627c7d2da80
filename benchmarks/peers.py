"""edgeq beside litert-quantizer and TensorFlow, on the same models and samples, taking turns.

FOLDER holds NAME.tflite (a float classifier), NAME.calibration.npz and NAME.evaluation.npz (x and y).
Each peer is installed into its own environment under benchmarks/.work on the first run.
"""

from __future__ import annotations

import argparse
import compileall
import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from peers_summary import plot, print_tables
from processes import cost_of, seconds_of

from edgeq.formats.samples import open_samples
from edgeq.formats.tflite.graph import Signature
from edgeq.formats.tflite.reader import read_model
from edgeq.formats.tflite.writer import serialise
from edgeq.quantizer.backends import open_model
from edgeq.quantizer.request import Request
from edgeq.quantizer.verify import Reference

HERE = Path(__file__).parent
WORK = HERE / ".work"
PACKAGES = {"litert": "litert-quantizer", "tensorflow": "tensorflow-cpu"}
EDGEQ = [sys.executable, "-m", "edgeq"]
SAMPLES = 100
RUNS = (
    "edgeq int8 fast",
    "litert int8",
    "tensorflow int8",
    "edgeq int8",
    "edgeq dynamic",
    "litert dynamic",
    "edgeq int4",
    "litert int4",
)
WATCHED = RUNS[:3]  # run a second time for their memory, since watching slows a process


def peer_python(peer: str) -> Path:
    environment = WORK / peer
    if not (environment / "installed").exists():
        subprocess.run([sys.executable, "-m", "venv", environment], check=True)
        subprocess.run([environment / "bin/pip", "install", "-q", PACKAGES[peer]], check=True)
        (environment / "installed").touch()
    return environment / "bin/python"


def with_signature(source: Path) -> Path:
    """litert-quantizer needs one. It is added before the clock starts."""
    model, path = read_model(source), WORK / "signed.tflite"
    if model.signatures:
        return source
    signature = Signature("main", 0, (("x", 0),), (("y", 0),))
    path.write_bytes(serialise(replace(model, signatures=(signature,), packed_files=()), keep_names=True))
    return path


def command_for(run: str, source: Path, samples: Path, output: Path) -> list[object]:
    tool, precision, *effort = run.split()
    if tool == "edgeq":
        options = ["-p", precision, "--effort", *(effort or ["normal"]), "--min-quality", 0]
        return [*EDGEQ, "quantize", source, "-o", output, "--data", samples, *options]
    model = with_signature(source) if tool == "litert" else source
    return [peer_python(tool), HERE / f"peer_{tool}.py", precision, model, output, samples]


def measure(source: Path, evaluated: int) -> dict[str, dict[str, float]]:
    samples, state = WORK / "samples.npz", WORK / "state"
    with np.load(source.with_suffix(".calibration.npz")) as calibration:
        np.savez(samples, x=calibration["x"][:SAMPLES], y=calibration["y"][:SAMPLES])
    paths = {"source": source} | {run: WORK / f"{source.stem} {run}.tflite" for run in RUNS}
    rows: dict[str, dict[str, float]] = {run: {} for run in (*paths, "edgeq add")}
    for run in RUNS:
        print(source.stem, run, file=sys.stderr)
        command = command_for(run, source, samples, paths[run])
        if run in WATCHED:
            rows[run]["peak_bytes"] = cost_of(command).peak_bytes
        rows[run]["seconds"] = seconds_of(command)
    shutil.rmtree(state, ignore_errors=True)
    add = [*EDGEQ, "add", "model", source, "--data", samples, "--state-dir", state, "--now"]
    rows["edgeq add"]["seconds"] = seconds_of(add)

    models = [open_model(path) for path in paths.values()]
    evaluation = open_samples(source.with_suffix(".evaluation.npz"), models[0].inputs).first(evaluated)
    reference = Reference(open_model(source), evaluation, Request(str(source), threads=2))
    for (run, path), model, timing in zip(paths.items(), models, reference.time(models, 1.0), strict=True):
        accuracy = np.mean([row.parts[0].after == row.parts[0].label for row in reference.rows_of(model)])
        rows[run] |= {
            "bytes": path.stat().st_size,
            "latency_ms": timing.latency_ms,
            "accuracy": float(accuracy),
        }
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", metavar="NAME")
    parser.add_argument("--evaluate", type=int, default=4000, metavar="N", help="at most this many samples")
    parser.add_argument("--plot", type=Path, default=WORK / "peers.svg")
    arguments = parser.parse_args()
    sources = [
        path
        for path in sorted(arguments.folder.glob("*.tflite"))
        if path.stem in (arguments.only or [path.stem])
    ]
    if not sources:
        parser.error(f"{arguments.folder} holds no such .tflite file")
    WORK.mkdir(exist_ok=True)
    compileall.compile_dir(HERE.parent / "edgeq", quiet=1)  # as pip has done for the peers
    results = {source.stem: measure(source, arguments.evaluate) for source in sources}
    (WORK / "peers.json").write_text(json.dumps(results, indent=2))
    print_tables(results)
    arguments.plot.write_text(plot(results))


if __name__ == "__main__":
    main()
