"""What the daemon, the commands and edgeq.Model cost. Run it on a quiet machine.

    python benchmarks/daemon.py MODEL.tflite SAMPLES.npz [--only idle switch start client build]

A model that takes about 1 ms suits the overhead figure. The sensors are a made-up tree; all else is real.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

sys.path.insert(0, str(Path(__file__).parents[1]))

import edgeq
from edgeq.runtime.interpreter import Session
from tests.broker import Broker
from tests.devices import Device, eventually


def report(what, figure, target):
    print(f"{what:<58}{figure:<26}target: {target}", flush=True)


def timed(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def idle(device, arguments):
    words = ("--profile", "adaptive", "--sysroot", "/")
    device.json("add", "m", arguments.model, "--data", arguments.samples, "--now", *words)
    with Broker(device.folder) as broker, device.daemon("--broker", broker.url, *words) as child:
        broker.subscribe().wait("state")
        eventually(device.idle)
        time.sleep(2)
        process, files = psutil.Process(child.pid), device.files()

        def used():
            tasks = Path(f"/proc/{child.pid}/task").glob("*/schedstat")
            live_s = sum(int(task.read_text().split()[0]) for task in tasks) / 1e9
            return sum(process.cpu_times()[:4]), live_s, process.io_counters().write_bytes

        before = used()
        time.sleep(arguments.seconds)
        all_s, live_s, written = (now - then for now, then in zip(used(), before, strict=True))
        report("idle daemon, connected: resident", f"{process.memory_info().rss / 1e6:.1f} MB", "30 MB")
        report("  of a core", f"{max(all_s, live_s) / arguments.seconds:.3%}", "under 0.2%")
        report("  written", f"{written} B, {len(device.files().items() ^ files.items())} files", "none")


def switch(device, _):
    poll_s, delays = 0.2, []
    profile = device.folder / "quick.yaml"
    profile.write_text(profile.read_text().replace("50ms", f"{poll_s}s"))
    device.sense(available_kb=40_000)
    with device.daemon():
        for turn in range(30):
            time.sleep(poll_s * (turn % 10) / 100)  # just after a poll, which is the worst moment
            before, start = device.current().readlink(), time.perf_counter()
            device.sense(available_kb=40_000 if turn % 2 else 3_000_000)
            while device.current().readlink() == before and time.perf_counter() - start < 10:
                time.sleep(0.001)
            delays.append(time.perf_counter() - start)
    device.sense(available_kb=3_000_000)
    report(
        "sensor to switch, worst of 30",
        f"one poll {(max(delays) - poll_s) * 1000:+.0f} ms",
        "one poll +50 ms",
    )


def start(device, _):
    command = [str(Path(sys.executable).with_name("edgeq"))]
    status = [*command, "status", "--state-dir", device.state]
    contenders = {
        "numpy": [sys.executable, "-c", "import numpy"],
        "probe": [*command, "probe"],
        "status": status,
        "status --json": [*status, "--json"],
        "--help": [*command, "--help"],
    }
    times = {name: [] for name in contenders}
    for _turn in range(15):
        for name, words in contenders.items():
            times[name].append(timed(lambda words=words: subprocess.check_output(words)))
    numpy_s = statistics.median(times.pop("numpy"))
    for name, taken in times.items():
        report(f"edgeq {name}, against importing NumPy", f"{statistics.median(taken) / numpy_s:.2f}×", "1.5×")


def client(device, _):
    device.json("pin", "m", "float")
    bare = Session(device.current().read_bytes())
    inputs = [np.zeros(port.shape, port.dtype) for port in bare.inputs]
    with device.daemon(), edgeq.Model("m", device.state) as model:
        calls, totals = (lambda: bare.run(inputs), lambda: model(*inputs)), [[], []]
        for _turn in range(100):
            for call, taken in zip(calls, totals, strict=True):
                taken.append(timed(lambda call=call: [call() for _ in range(20)]) / 20)
        plain_s, extra_s = statistics.median(totals[0]), statistics.median(np.subtract(totals[1], totals[0]))
        report(f"Model's overhead on {plain_s * 1000:.2f} ms", f"{extra_s * 1e6:.1f} µs", "under 30 µs")
        slowest = []
        for rung in ("int8", "float") * 3:
            with subprocess.Popen(device.words("pin", "m", rung), stdout=subprocess.DEVNULL):
                slowest.append(0)
                while model.variant != rung:
                    slowest[-1] = max(slowest[-1], timed(lambda: model(*inputs)))
        report(
            "slowest call during a switch, median of 6",
            f"{statistics.median(slowest) * 1000:.1f} ms",
            "no stall",
        )
    device.json("unpin", "m")


def build(device, arguments):
    device.config.write_text(device.config.read_text().replace("low_priority: off", "low_priority: on"))
    with edgeq.Model("m", device.state) as model:
        inputs = [np.zeros(port.shape, port.dtype) for port in model.inputs]

        def p95_while(going):
            latencies = []
            while going():
                latencies.append(timed(lambda: model(*inputs)))
                time.sleep(0.005)
            return np.percentile(latencies, 95)

        until = time.monotonic() + 10
        quiet = p95_while(lambda: time.monotonic() < until)
        words = device.words(
            "add",
            "other",
            arguments.model,
            "--data",
            arguments.samples,
            "--effort",
            "normal",
            "--min-quality",
            "0.8",
        )
        with subprocess.Popen(words, stdout=subprocess.DEVNULL) as adding:
            busy = p95_while(lambda: adding.poll() is None)
    report("the application's p95 during a build", f"{busy / quiet:.2f}×", "1.3×")


def main():
    parts = {part.__name__: part for part in (idle, switch, start, client, build)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", type=Path)
    parser.add_argument("samples", type=Path)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--seconds", type=float, default=60, help="of idling")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        stocked = Device(Path(folder, "stocked"))
        stocked.json("add", "m", arguments.model, "--data", arguments.samples)
        for name in arguments.only:
            parts[name](Device(Path(folder, name), copy_of=stocked), arguments)


if __name__ == "__main__":
    main()
