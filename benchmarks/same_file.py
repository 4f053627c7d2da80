"""Run one `edgeq quantize` command several times, half of them with all cores busy, and count the files."""

import argparse
import hashlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--runs", type=int, default=8)
parser.add_argument("--fresh", action="store_true", help="measure the CPU's profile anew in every run")
parser.add_argument("words", nargs=argparse.REMAINDER, metavar="MODEL FLAG...", help="all but -o")
arguments = parser.parse_args()

files = set()
with tempfile.TemporaryDirectory() as folder:
    output = Path(folder, "out")
    for run in range(arguments.runs):
        cache = Path(folder, f"cache{run if arguments.fresh else ''}")
        spinning = [sys.executable, "-c", "while True: pass"]
        load = [subprocess.Popen(spinning) for _ in range(os.cpu_count() if run % 2 else 0)]
        try:
            command = [sys.executable, "-m", "edgeq", "quantize", *arguments.words, "-o", output]
            subprocess.run(
                command, env=os.environ | {"XDG_CACHE_HOME": str(cache)}, check=True, capture_output=True
            )
        finally:
            for process in load:
                process.kill()
                process.wait()
        files.add(hashlib.sha256(output.read_bytes()).hexdigest())
print(f"{Path(arguments.words[0]).name}: {len(files)} different file(s) in {arguments.runs} runs")
sys.exit(len(files) > 1)
