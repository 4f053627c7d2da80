"""A rollout to one real daemon through a throttling proxy, with a command sent every few seconds meanwhile.

    python -m benchmarks.fleet_link [--kbits 64 256] [--delay-ms 300] [--megabytes 0.5]

Run it from the repository's root. Needs Mosquitto; all on loopback. The bytes are MQTT's, both ways, without
TCP and IP headers, and include the commands. Exits 1 over 1.5 times the release, or 30 s for an answer.
"""

from __future__ import annotations

import argparse
import subprocess
import tempfile
import time
from pathlib import Path

from edgeq.units import format_bytes
from tests.broker import wait_for
from tests.fleet.site import Site, finish
from tests.fleet.slow_link import SlowLink
from tests.tiny_models import images, write_classifier, write_samples

BETWEEN_COMMANDS_S = 10


def measure(folder: Path, kbits: int, delay_s: float, size_bytes: float) -> bool:
    model = write_classifier(folder / "model.tflite")
    samples = write_samples(
        folder / "samples.npz", round((size_bytes - model.stat().st_size) / images(1).nbytes)
    )
    with Site(folder) as site:
        site.callback((link := SlowLink(site.broker.port, kbits * 1000, delay_s)).close)
        config, state = site.enrol("pi-1"), folder / "state"
        config.write_text(config.read_text() + "jobs: {low_priority: off}\n")
        options = ("--config", config, "--state-dir", state, "--broker", link.url)
        site.process("edgeq", "run", *options, stderr=subprocess.DEVNULL)
        site.wait_online("pi-1")
        before, started, answers_s = sum(link.carried_bytes), time.monotonic(), []
        operator = site.operator_process(
            "deploy", "m", model, "--data", samples, "--min-quality", "0.5", "--json"
        )
        wait_for((state / "fleet/transfers").exists)
        while operator.poll() is None:
            asked = time.monotonic()
            answered = site.fleet("send", "probe", "--all").code == 0
            answers_s.append(time.monotonic() - asked if answered else float("inf"))
            time.sleep(BETWEEN_COMMANDS_S)
        change = finish(operator)[1]
        ratio = (sum(link.carried_bytes) - before) / change["bytes"]
    print(
        f"| {kbits} kbit/s | {format_bytes(change['bytes'])} | {ratio:.2f}× | {max(answers_s):.1f} s of "
        f"{len(answers_s)} | {change['status']} within {time.monotonic() - started:.0f} s |"
    )
    return change["status"] == "done" and ratio <= 1.5 and max(answers_s) <= 30


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--kbits", type=int, nargs="+", default=[64, 256])
    parser.add_argument("--delay-ms", type=float, default=300, help="each way")
    parser.add_argument("--megabytes", type=float, default=0.5)
    asked, results = parser.parse_args(), []
    print("| link | release | on the wire | slowest answer | rollout |\n| --- | --- | --- | --- | --- |")
    for kbits in asked.kbits:
        with tempfile.TemporaryDirectory() as folder:
            results.append(measure(Path(folder), kbits, asked.delay_ms / 1000, asked.megabytes * 1e6))
    return int(not all(results))


if __name__ == "__main__":
    raise SystemExit(main())
