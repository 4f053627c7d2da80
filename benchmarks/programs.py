"""What `edgeq exec` saves in programs that know nothing of edgeq, by an outside judge.

Each program runs once under `exec`, then comes `edgeq build`, and then it runs on other inputs with and
without `exec`, in turns. PYTHON is that of the programs' own environment. Exits 1 if a score is missed.
"""

from __future__ import annotations

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from machine import describe_machine

# The program, the flags of `exec`, the most CPU time and the least score.
ROWS = (
    ("ocr", (), 0.8, 0.99),
    ("search", (), 0.5, 0.89),
    ("camera", (), 0.75, 0.97),
    ("camera", ("--reuse",), 0.45, 0.97),
)
# Runs the judge's program with its pictures at a quarter of their light, with a sensor's noise.
BY_NIGHT = """
import os, subprocess, sys
import numpy as np
sys.argv.pop(0)
sys.path.insert(0, os.path.dirname(sys.argv[0]))
def dimmed(pixels):
    noise = np.random.default_rng(0).normal(0, 2, 1_000_003).round().astype(np.int8)
    return ((pixels // 4 + 4).view(np.int8) + np.resize(noise, pixels.shape)).clip(0).view(np.uint8)
decode = subprocess.check_output
subprocess.check_output = lambda words: dimmed(np.frombuffer(decode(words), np.uint8)).tobytes()
definitions, _, main = open(sys.argv[0]).read().partition('if __name__ == "__main__":')
__file__ = sys.argv[0]
exec(definitions)
by_day = notice
notice = lambda seed: (dimmed(by_day(seed)[0]), by_day(seed)[1])
exec("if True:" + main)
"""


def run(*words: object) -> str:
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{words} failed:\n{done.stderr[-3000:]}")
    return done.stdout


class Bench:
    def __init__(self, arguments: argparse.Namespace, folder: Path) -> None:
        self._python, self._judge, self._runs = arguments.python, arguments.judge.resolve(), arguments.runs
        self._folder, self._profile = folder, ["--profile", arguments.profile] if arguments.profile else []

    def edgeq(self, command: str, name: str, *words: object) -> str:
        store = ["--state-dir", self._folder / name, *self._profile]
        return run(sys.executable, "-m", "edgeq", command, *store, *words)

    def build(self, name: str) -> str:
        self.edgeq(
            "exec", name, "--", self._python, self._judge, "run", name, "first", self._folder / "first"
        )
        started = time.monotonic()
        models = json.loads(self.edgeq("build", name, "--json"))["models"]
        rungs = ", ".join(f"{key}: {model['active']}" for key, model in models.items())
        return f"{name}, built in {time.monotonic() - started:.0f} s. {rungs}"

    def compare(self, name: str, flags: tuple[str, ...], by_night: bool) -> tuple[float, float]:
        """The median share of the CPU time, and the least share of the score."""
        program = [self._python, *(["-c", BY_NIGHT] if by_night else []), self._judge, "run", name, "later"]
        alone, under, found = self._folder / "alone", self._folder / "under", []
        for _ in range(self._runs):
            run(*program, alone)
            self.edgeq("exec", name, *flags, "--", *program, under)
            found.append(json.loads(run(self._python, self._judge, "compare", name, alone, under)))
        return statistics.median(each["cpu"] for each in found), min(each["kept"] for each in found)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("judge", type=Path, metavar="JUDGE.py")
    parser.add_argument("python", metavar="PYTHON")
    parser.add_argument("--only", nargs="+", metavar="NAME")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--night", action="store_true", help="also with the pictures dimmed")
    parser.add_argument("--profile", metavar="FILE")
    arguments = parser.parse_args()
    rows = [row for row in ROWS if row[0] in (arguments.only or row[:1])]
    print(describe_machine())
    passed = True
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(arguments, Path(folder))
        for name in dict.fromkeys(row[0] for row in rows):
            print(bench.build(name), flush=True)
        print("\n| program | light | CPU time | target | score kept | target |\n" + "| --- " * 6 + "|")
        for name, flags, most_cpu, least_score in rows:
            for by_night in (False, True) if arguments.night and name != "search" else (False,):
                cpu, kept = bench.compare(name, flags, by_night)
                label, light = " ".join((name, *flags)), "night" if by_night else "day"
                print(
                    f"| {label} | {light} | {cpu:.2f} | {most_cpu} | {kept:.3f} | {least_score} |", flush=True
                )
                passed &= kept >= least_score
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
