"""A real `edgeq serve` on loopback, and a client that speaks as Frigate does."""

import json
import re
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil
import zmq

from tests.devices import PATIENCE_S, eventually


class Server:
    def __init__(self, process, log, endpoint):
        self.process, self.log, self.endpoint = process, log, endpoint
        listening = re.search(r"http://(\S+)/v2", log.read_text())
        self.address = listening and listening[1]

    def workers(self):
        children = psutil.Process(self.process.pid).children()
        return [each for each in children if "edgeq.serve.worker" in " ".join(each.cmdline())]


@contextmanager
def serving(device, *flags, frigate=False, endpoint=None):
    log = device.folder / "serve.log"
    with tempfile.TemporaryDirectory() as short, log.open("w") as errors:  # a socket's path is limited
        endpoint = endpoint or f"ipc://{short}/detector"
        flags = (*flags, "--frigate", endpoint) if frigate else ("--listen", "127.0.0.1:0", *flags)
        process = subprocess.Popen(device.words("serve", *flags), stderr=errors)
        try:
            eventually(
                lambda: process.poll() is not None or ("Frigate's" if frigate else "/v2") in log.read_text()
            )
            assert process.poll() is None, log.read_text()
            yield Server(process, log, endpoint)
        finally:
            process.terminate()
            assert process.wait(PATIENCE_S) == 0
    assert "Traceback" not in log.read_text(), log.read_text()


class Detector:
    def __init__(self, endpoint, timeout_s=PATIENCE_S):
        self.socket = zmq.Context.instance().socket(zmq.REQ)
        self.socket.rcvtimeo, self.socket.linger = int(timeout_s * 1000), 0
        self.socket.connect(endpoint)

    def send(self, header, *body):
        self.socket.send_multipart(
            [header if isinstance(header, bytes) else json.dumps(header).encode(), *body]
        )
        (reply,) = self.socket.recv_multipart()
        return reply

    def ask(self, name):
        return json.loads(self.send({"model_request": True, "model_name": name}))

    def upload(self, name, content):
        content = content.read_bytes() if isinstance(content, Path) else content
        return json.loads(self.send({"model_data": True, "model_name": name}, content))

    def detect(self, picture):
        header = {"shape": picture.shape, "dtype": picture.dtype.name, "model_type": "ssd"}
        return np.frombuffer(self.send(header, picture.tobytes()), np.float32).reshape(20, 6)
