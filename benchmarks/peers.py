"""edgeq beside other quantizers, on the same models and samples, taking turns.

FOLDER holds float classifiers as NAME.tflite or NAME.onnx, each beside NAME.calibration.npz and
NAME.evaluation.npz (x, and y if there are labels). litert-quantizer and TensorFlow are installed into
environments of their own under benchmarks/.work on the first run.
"""

from __future__ import annotations

import argparse
import compileall
import json
import os
import platform
import shutil
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import median

import numpy as np
from machine import describe_machine
from peers_summary import LEGEND, Figures, plot, print_tables
from processes import CommandFailed, cost_of, seconds_of

from edgeq.formats.samples import Samples, open_samples
from edgeq.formats.tflite.graph import Signature
from edgeq.formats.tflite.reader import read_model
from edgeq.formats.tflite.writer import serialise
from edgeq.quantizer.backends import open_model
from edgeq.quantizer.request import Request
from edgeq.quantizer.verify import Reference

HERE = Path(__file__).parent
WORK = HERE / ".work"
TENSORFLOW = "tensorflow-cpu" if platform.machine() == "x86_64" else "tensorflow"
PACKAGES = {"litert": "litert-quantizer", "tensorflow": TENSORFLOW}
EDGEQ = [sys.executable, "-m", "edgeq"]
SAMPLES = 100
TIMING_S = 2.0  # for each model
PARTS = ("calibration", "evaluation")
RUNS = {
    ".tflite": (
        "edgeq int8 fast",
        "litert int8",
        "tensorflow int8",
        "edgeq int8",
        "edgeq dynamic",
        "litert dynamic",
        "edgeq int4",
        "litert int4",
    ),
    ".onnx": ("edgeq int8 fast", "onnxruntime int8", "onnxruntime int8 tuned", "edgeq int8"),
}
BEST_RUNS = ("edgeq int4 best", "edgeq mixed4_8 best")
# These run a second time for their memory, since watching slows a process.
WATCHED = ("edgeq int8 fast", "litert int8", "tensorflow int8", "onnxruntime int8 tuned")
# These are close, and one run's time moves by a fifth. So they take turns, and the median counts.
CLOSE, ROUNDS = ("litert int8", "edgeq int8"), 3


def peer_python(peer: str) -> Path:
    environment = WORK / peer
    if not (environment / "installed").exists():
        print(f"Installing {PACKAGES[peer]} into {environment}.", file=sys.stderr)
        seconds_of([sys.executable, "-m", "venv", environment])
        seconds_of([environment / "bin/pip", "install", "-q", PACKAGES[peer]])
        (environment / "installed").touch()
    return environment / "bin/python"


def fit_for_litert(source: Path) -> Path:
    """It needs a signature, and a name on every tensor. They are added before the clock starts."""
    model, path = read_model(source), WORK / "signed.tflite"
    named = {t: replace(t, name=f"tensor_{n}") for n, t in enumerate(model.main.tensors) if not t.name}
    if model.signatures and not named:
        return source
    signatures = model.signatures or (Signature("main", 0, (("x", 0),), (("y", 0),)),)
    graphs = (model.main.substituted(named), *model.graphs[1:])
    model = replace(model, graphs=graphs, signatures=signatures, packed_files=())
    path.write_bytes(serialise(model, keep_names=True))
    return path


def command_for(run: str, source: Path, samples: Path, output: Path) -> list[object]:
    tool, precision, *rest = run.split()
    if tool == "edgeq":
        options = ["-p", precision, "--effort", *(rest or ["normal"]), "--min-quality", 0]
        return [*EDGEQ, "quantize", source, "-o", output, "--data", samples, *options]
    model = fit_for_litert(source) if tool == "litert" else source
    python = peer_python(tool) if tool in PACKAGES else sys.executable
    return [python, HERE / f"peer_{tool}.py", precision, model, output, samples, *rest]


def write_samples(samples: Samples, path: Path) -> Path:
    """In the model's own layout, which the peers need."""
    arrays = {"x": np.concatenate([inputs[0] for inputs in samples])}
    if samples.labels is not None:
        arrays["y"] = samples.labels
    np.savez(path, **arrays)
    return path


def costs_of(run: str, source: Path, samples: Path, output: Path) -> Figures:
    """Empty for a peer that cannot be installed here, or that refuses the model."""
    print(source.name, run, file=sys.stderr)
    try:
        command = command_for(run, source, samples, output)
        memory = {"peak_bytes": cost_of(command).peak_bytes} if run in WATCHED else {}
        return memory | {"seconds": seconds_of(command)}
    except CommandFailed as failure:
        if run.startswith("edgeq"):
            raise
        print(f"'{run}' is left out. {failure}", file=sys.stderr)
        return {}


def judge(source: Path, paths: dict[str, Path], evaluated: int) -> dict[str, Figures]:
    """With no labels, the source's own answers stand in for them."""
    models = {run: open_model(path) for run, path in paths.items()}
    evaluation = open_samples(source.with_suffix(".evaluation.npz"), models["source"].inputs).first(evaluated)
    # At the default effort, timing would stop after a few calls that happen to agree.
    request = Request(str(source), threads=2, task="classes", effort="best")
    reference = Reference.of(open_model(source), evaluation, request)
    rows = {run: reference.rows_of(model) for run, model in models.items()}
    answers = {run: np.array([row.parts[0].after for row in rows[run]]) for run in rows}
    key = "agreement" if evaluation.labels is None else "accuracy"
    truth = answers["source"] if evaluation.labels is None else evaluation.labels
    return {
        run: {
            "bytes": paths[run].stat().st_size,
            "latency_ms": timing.latency_ms,
            "divergence": reference.judge.quality(rows[run], evaluation.weights).divergence,
            key: float(np.mean(answers[run] == truth)),
        }
        for run, timing in zip(models, reference.time(list(models.values()), TIMING_S), strict=True)
    }


def measure(source: Path, runs: Sequence[str], evaluated: int) -> dict[str, Figures]:
    calibration = open_samples(source.with_suffix(".calibration.npz"), open_model(source).inputs).first(
        SAMPLES
    )
    samples, state = write_samples(calibration, WORK / "samples.npz"), WORK / "state"
    paths = {run: WORK / f"{source.stem} {run}{source.suffix}" for run in runs}
    rows = {"source": {}} | {run: costs_of(run, source, samples, paths[run]) for run in runs}
    commands = {run: command_for(run, source, samples, paths[run]) for run in CLOSE if rows.get(run)}
    rounds = [{run: seconds_of(command) for run, command in commands.items()} for _ in range(ROUNDS - 1)]
    for run in commands:
        rows[run]["seconds"] = median([rows[run]["seconds"], *(taken[run] for taken in rounds)])
    if source.suffix == ".tflite":
        shutil.rmtree(state, ignore_errors=True)
        add = [*EDGEQ, "add", "model", source, "--data", samples, "--state-dir", state, "--now"]
        rows["edgeq add"] = {"seconds": seconds_of(add)}

    written = {"source": source} | {run: path for run, path in paths.items() if rows[run]}
    for run, figures in judge(source, written, evaluated).items():
        rows[run] |= figures
    float_pass_s = len(calibration) * rows["source"]["latency_ms"] / 1000
    for figures in rows.values():
        if "seconds" in figures:
            figures["float_passes"] = figures["seconds"] / float_pass_s
    return rows


def sources_in(folder: Path, only: Sequence[str]) -> list[Path]:
    models = [path for suffix in RUNS for path in sorted(folder.glob(f"*{suffix}"))]
    sources = [path for path in models if path.stem in (only or [path.stem])]
    if unknown := set(only) - {path.stem for path in models}:
        sys.exit(f"{folder} holds no model named {', '.join(sorted(unknown))}.")
    if not sources:
        sys.exit(f"{folder} holds no .tflite or .onnx file.")
    for path in (source.with_suffix(f".{part}.npz") for source in sources for part in PARTS):
        if not path.exists():
            sys.exit(f"{path} is missing. Save the inputs there as x, and any labels as y.")
    return sources


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", default=[], metavar="NAME")
    parser.add_argument("--best", action="store_true", help="also int4 and mixed4_8 at --effort best")
    parser.add_argument("--evaluate", type=int, default=4000, metavar="N", help="at most this many samples")
    parser.add_argument("--plot", type=Path, default=WORK / "peers.svg")
    arguments = parser.parse_args()
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # for the peer
    sources = sources_in(arguments.folder, arguments.only)
    WORK.mkdir(exist_ok=True)
    compileall.compile_dir(HERE.parent / "edgeq", quiet=1)  # as pip has done for the peers
    print(describe_machine(), LEGEND, sep="\n\n", flush=True)
    everything = {}
    for suffix, runs in RUNS.items():
        runs += BEST_RUNS if arguments.best and suffix == ".tflite" else ()
        results = {
            source.stem if suffix == ".tflite" else source.name: measure(source, runs, arguments.evaluate)
            for source in sources
            if source.suffix == suffix
        }
        if results:
            path = arguments.plot if suffix == ".tflite" else arguments.plot.with_suffix(".onnx.svg")
            print_tables(results)
            path.write_text(plot(results))
            print(f"The plot is {path}.\n", flush=True)
        everything |= results
        (WORK / "peers.json").write_text(json.dumps(everything, indent=2))


if __name__ == "__main__":
    main()
