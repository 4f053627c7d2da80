"""What `edgeq serve` adds to a call, and how it holds up. All of it is on loopback.

DETECTOR is a float ONNX detector that takes pixel / 255 at 320×320, and VIDEO is from a fixed camera.
  overhead  the CPU time of the server and its workers for a call, less that of the model run here, in turns
  frigate   from an empty store: the boxes against the source's, before and after the move to a rung
  soak      eight clients, through switches and a daemon's restart
"""

from __future__ import annotations

import argparse
import itertools
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil
import tritonclient.http as triton
import zmq
from machine import describe_machine

from edgeq.client.loaded import LoadedModel
from edgeq.quality.average_precision import overlaps
from edgeq.serve.detections import Detector

SIDE, TIMEOUT_MS, CALLS_A_TURN, TURNS = 320, 200, 40, 15
FRAMES_A_SECOND = 5  # for each client, as Frigate's usual `detect.fps`


class Bench:
    def __init__(self, model: Path, videos: list[Path], folder: Path) -> None:
        self.model, self.folder, self.name = model, folder, model.stem
        self.source = LoadedModel(model.read_bytes())
        self.port = self.source.structure.main.inputs[0]
        decode = ["-r", "4", "-s", f"{SIDE}x{SIDE}", "-f", "rawvideo", "-pix_fmt", "rgb24", "-"]
        raw = b"".join(
            subprocess.check_output(["ffmpeg", "-v", "error", "-i", path, *decode]) for path in videos
        )
        frames = np.frombuffer(raw, np.uint8).reshape(-1, 1, SIDE, SIDE, 3)
        self.frames = frames.transpose(0, 1, 4, 2, 3) if self.port.shape[1] == 3 else frames

    def picture(self, number: int) -> np.ndarray:
        return np.ascontiguousarray(self.frames[number % len(self.frames)] / np.float32(255))

    def words(self, *words: str) -> list[str]:
        return [sys.executable, "-m", "edgeq", *words, "--state-dir", str(self.folder / "state")]

    def status(self) -> dict:
        return json.loads(subprocess.check_output(self.words("status", "--json")))

    def pin(self, rung: str) -> None:
        subprocess.run(self.words("pin", self.name, rung), check=True, capture_output=True)

    @contextmanager
    def serving(self) -> Iterator[psutil.Process]:
        self.endpoint = f"ipc://{self.folder}/detector"
        words = self.words("serve", "--listen", "127.0.0.1:0", "--frigate", self.endpoint)
        with psutil.Popen(words, stderr=subprocess.PIPE, text=True) as server:
            self.address = re.search(r"http://(\S+)/v2", server.stderr.readline())[1]
            server.stderr.readline()
            try:
                yield server
            finally:
                server.terminate()

    def frigate_client(self) -> Callable[[np.ndarray], np.ndarray]:
        """It raises where Frigate would time out."""
        line, name = zmq.Context.instance().socket(zmq.REQ), {"model_name": self.model.name}
        line.linger, line.rcvtimeo = 0, 30_000
        line.connect(self.endpoint)
        line.send_json({"model_request": True, **name})
        if not line.recv_json()["model_available"]:
            line.send_multipart([json.dumps({"model_data": True, **name}).encode(), self.model.read_bytes()])
            assert line.recv_json()["model_loaded"]
        line.rcvtimeo = TIMEOUT_MS

        def detect(picture: np.ndarray) -> np.ndarray:
            header = {"shape": picture.shape, "dtype": "float32", "model_type": "yologeneric"}
            line.send_multipart([json.dumps(header).encode(), picture])
            return np.frombuffer(line.recv(), np.float32).reshape(20, 6)

        return detect

    def http_client(self) -> Callable[[np.ndarray], object]:
        client = triton.InferenceServerClient(self.address)

        def infer(picture: np.ndarray) -> object:
            tensor = triton.InferInput(self.port.name, picture.shape, "FP32").set_data_from_numpy(picture)
            return client.infer(self.name, [tensor])

        return infer


def family(server: psutil.Process) -> list[psutil.Process]:
    return [server, *server.children()]


def cpu_s(server: psutil.Process) -> float:
    """Of all their threads, in the scheduler's nanoseconds."""
    files = (file for each in family(server) for file in Path(f"/proc/{each.pid}/task").glob("*/schedstat"))
    return sum(int(file.read_text().split()[0]) for file in files) / 1e9


def overhead(bench: Bench, server: psutil.Process) -> None:
    clients = {"ZeroMQ": bench.frigate_client(), "HTTP": bench.http_client()}
    bench.pin("source")
    time.sleep(1)
    added: dict[str, list[float]] = {name: [] for name in clients}
    for turn, (name, call) in itertools.product(range(TURNS), clients.items()):
        before_s, alone_s = cpu_s(server), 0.0
        for number in range(turn * CALLS_A_TURN, (turn + 1) * CALLS_A_TURN):
            call(picture := bench.picture(number))
            started_s = time.thread_time()
            bench.source.run(None, [picture])
            alone_s += time.thread_time() - started_s
        added[name].append((cpu_s(server) - before_s - alone_s) / CALLS_A_TURN)
    for name, figures in added.items():
        print(
            f"Over {name}, the server adds {statistics.median(figures) * 1000:.2f} ms of CPU time to a call."
        )


def share_found(pairs: list[tuple[np.ndarray, np.ndarray]]) -> float:
    """Of the first side's confident boxes."""
    hits = [
        ((overlaps(box[None, 2:], theirs[:, 2:])[0] > 0.5) & (theirs[:, 0] == box[0])).any()
        for ours, theirs in pairs
        for box in ours[ours[:, 1] > 0.5]
    ]
    return float(np.mean(hits))


def f1_of(bench: Bench, detect: Callable[[np.ndarray], np.ndarray], wanted: list[np.ndarray]) -> float:
    pairs = [(rows, detect(bench.picture(number))) for number, rows in enumerate(wanted)]
    recall, precision = share_found(pairs), share_found([pair[::-1] for pair in pairs])
    return 2 * recall * precision / (recall + precision)


def frigate(bench: Bench, server: psutil.Process) -> None:
    decoder = Detector(bench.source.structure.main, {})
    pictures = map(bench.picture, range(len(bench.frames)))
    wanted = [decoder.rows(bench.source.run(None, decoder.inputs_for(each))) for each in pictures]
    started_s, detect = time.monotonic(), bench.frigate_client()
    print(f"The handshake took {time.monotonic() - started_s:.1f} s.")
    print(f"On the source, F1 is {f1_of(bench, detect, wanted):.3f}.", flush=True)
    for number in itertools.count():
        detect(bench.picture(number))
        time.sleep(1 / FRAMES_A_SECOND)
        if number % 25 == 0 and (status := bench.status())["job"] is None:
            model = status["models"][bench.name]
            if len(model["variants"]) > 1:
                break
    print(f"After {time.monotonic() - started_s:.0f} s: {model['reason']}")
    print(f"On {model['active']}, F1 is {f1_of(bench, detect, wanted):.3f}.")
    if model["active"] != "int8":
        bench.pin("int8")
        time.sleep(1)
        print(f"Pinned to int8, F1 is {f1_of(bench, detect, wanted):.3f}.")
    print("No reply was missed.", flush=True)


def soak(bench: Bench, server: psutil.Process, minutes: float) -> None:
    calls, failures, ended = [], [], threading.Event()

    def keep_calling(make_client: Callable[[], Callable[[np.ndarray], object]], first: int) -> None:
        call = make_client()
        for number in itertools.count(first):
            try:
                calls.append(call(bench.picture(number)) is not None)
            except Exception as error:
                failures.append(repr(error))
                call = make_client()
            if ended.wait(1 / FRAMES_A_SECOND):
                return

    makers = 4 * [bench.frigate_client, bench.http_client]
    threads = [threading.Thread(target=keep_calling, args=(make, 40 * n)) for n, make in enumerate(makers)]
    for thread in threads:
        thread.start()
    memory, steps = [], 20
    daemon = subprocess.Popen(bench.words("run"), stderr=subprocess.DEVNULL)
    for step in range(steps):
        bench.pin("int8" if step % 2 else "source")
        if step % 7 == 3:
            daemon.terminate()
            daemon.wait()
            daemon = subprocess.Popen(bench.words("run"), stderr=subprocess.DEVNULL)
        time.sleep(minutes * 60 / steps)
        memory.append(sum(each.memory_info().rss for each in family(server)) / 1e6)
    ended.set()
    for thread in threads:
        thread.join()
    daemon.terminate()
    print(f"{len(calls):,} calls through {steps} switches and 3 restarts, and {len(failures)} failed.")
    print(*set(failures), sep="\n")
    print(
        "Resident MB of the server and its workers, after each switch:", *(f"{each:.0f}" for each in memory)
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("detector", type=Path, metavar="DETECTOR")
    parser.add_argument("videos", type=Path, nargs="+", metavar="VIDEO")
    parser.add_argument("--minutes", type=float, default=10, help="of the soak")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="for the store; a second run skips frigate")
    arguments = parser.parse_args()
    print(describe_machine())
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        folder = arguments.keep or Path(scratch)
        is_new = not (folder / "state").exists()
        os.makedirs(folder, exist_ok=True)
        bench = Bench(arguments.detector, arguments.videos, folder)
        with bench.serving() as server:
            if is_new:
                frigate(bench, server)
            overhead(bench, server)
            if arguments.minutes:
                soak(bench, server, arguments.minutes)


if __name__ == "__main__":
    main()
