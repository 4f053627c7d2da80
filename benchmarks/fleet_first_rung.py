"""How soon `edgeq add` has a verified int8 live, against `edgeq quantize -p int8 --effort fast`.

    python benchmarks/fleet_first_rung.py MODEL SAMPLES [--runs 3] [-- flags for both commands]

Each `add` starts on an empty store and is stopped once the model is live with an int8 on its ladder. That
rung is in use at once if it holds the target quality, or under pressure; the last line says which is. The
runtime's self-test, which runs once on a device, is done beforehand for both. Exits 1 over 1.5 times.
"""

from __future__ import annotations

import argparse
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from edgeq.errors import EdgeqError
from edgeq.store.store import Store

EDGEQ = [sys.executable, "-m", "edgeq"]


def time_quantize(folder: Path, model: str, flags: list[str]) -> float:
    output, started = folder / f"small{Path(model).suffix}", time.monotonic()
    command = [*EDGEQ, "quantize", model, "-o", str(output), "-p", "int8", "--effort", "fast", *flags]
    if (done := subprocess.run(command, capture_output=True, text=True, check=False)).returncode:
        raise SystemExit(done.stderr)
    return time.monotonic() - started


def time_add(state: Path, model: str, flags: list[str]) -> tuple[float, str]:
    """Until the live ladder has an int8, and what is known of it then."""
    shutil.rmtree(state / "models", ignore_errors=True)
    started, command = time.monotonic(), [*EDGEQ, "add", "m", model, "--state-dir", str(state), *flags]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as adding:
        while True:
            has_ended = adding.poll() is not None
            with suppress(EdgeqError):
                entry, release = Store(state).live("m")
                if entry.active and (card := release.card("int8")):
                    taken_s = time.monotonic() - started
                    adding.send_signal(signal.SIGINT)
                    return taken_s, f"Its quality is {card.quality:.3f}, and {entry.active.rung} is in use."
            if has_ended:
                raise SystemExit("'add' ended with no int8. Run it by hand for the reason.")
            time.sleep(0.02)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model")
    parser.add_argument("samples")
    parser.add_argument("flags", nargs="*", default=[])
    parser.add_argument("--runs", type=int, default=3)
    asked = parser.parse_intermixed_args()
    flags, pairs = ["--data", asked.samples, *asked.flags], []
    with tempfile.TemporaryDirectory() as name:
        for _ in range(asked.runs + 1):
            quantize_s = time_quantize(Path(name), asked.model, flags)
            add_s, verdict = time_add(Path(name, "state"), asked.model, flags)
            pairs.append((quantize_s, add_s))
    quantize_s, add_s = (statistics.median(times) for times in zip(*pairs[1:], strict=True))
    print(
        f"quantize: {quantize_s:.1f} s. add: int8 live in {add_s:.1f} s, {add_s / quantize_s:.2f} times that."
    )
    print(verdict)
    return int(add_s > 1.5 * quantize_s)


if __name__ == "__main__":
    raise SystemExit(main())
