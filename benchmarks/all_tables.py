"""Print the tables of docs/benchmarks.md, for public models or for your own.

FOLDER holds float classifiers as NAME.tflite or NAME.onnx, each beside NAME.calibration.npz and
NAME.evaluation.npz. Those hold the prepared inputs as x and, if you have them, the classes as y.
"""

from __future__ import annotations

import argparse
import shutil
import subprocess
import sys
from pathlib import Path

from peers import HERE, WORK, sources_in
from public_models import NOTICE, prepare

PARTS = ("peers", "best", "growth", "daemon", "fleet")
PROGRAMS = {"daemon": ("mosquitto",), "fleet": ("mosquitto", "nats-server", "openssl")}


def run(title: str, script: str, *arguments: object) -> bool:
    print(f"## {title}\n", flush=True)
    return subprocess.run([sys.executable, HERE / script, *map(str, arguments)]).returncode == 0


def has_programs(part: str) -> bool:
    if missing := [program for program in PROGRAMS.get(part, ()) if not shutil.which(program)]:
        print(f"The part '{part}' is left out. Install {' and '.join(missing)} for it.\n", flush=True)
    return not missing


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "scripts/benchmark", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path, nargs="?", metavar="FOLDER", help="by default, public models")
    parser.add_argument("--only", nargs="+", default=[], metavar="NAME", help="of the folder's models")
    parser.add_argument(
        "--parts", nargs="+", choices=PARTS, default=PARTS, help="all by default; best takes longest"
    )
    parser.add_argument("--evaluate", type=int, default=4000, metavar="N", help="at most this many samples")
    parser.add_argument("--plot", type=Path, default=WORK / "peers.svg", metavar="FILE.svg")
    return parser.parse_args()


def main() -> None:
    arguments = parse()
    folder, parts, passed = arguments.folder, list(filter(has_programs, arguments.parts)), []
    if folder is None:
        folder = prepare(WORK / "public", arguments.only)
        print(NOTICE, flush=True)
    sources = sources_in(folder, arguments.only)
    if "peers" in parts or "best" in parts:
        options = ["--evaluate", arguments.evaluate, "--plot", arguments.plot]
        options += ["--best"] if "best" in parts else []
        options += ["--only", *arguments.only] if arguments.only else []
        passed.append(run("Beside the peers", "peers.py", folder, *options))
    if "growth" in parts:
        passed.append(run("Growth", "scaling.py"))
    if "daemon" in parts:
        smallest = min(sources, key=lambda path: (path.suffix != ".tflite", path.stat().st_size))
        samples = smallest.with_suffix(".calibration.npz")
        passed.append(run(f"The daemon, with {smallest.name}", "daemon.py", smallest, samples))
    if "fleet" in parts:
        passed.append(run("A fleet", "fleet_scale.py"))
    sys.exit(0 if all(passed) else 1)


if __name__ == "__main__":
    main()
