"""Programs that know nothing of edgeq, in an environment that has only NumPy and the runtimes."""

import json
import os
import subprocess
import sys
import sysconfig
import venv
from importlib.util import find_spec
from pathlib import Path

from tests.devices import Device, eventually

PACKAGES = ("numpy", "numpy.libs", "ai_edge_litert", "tflite_runtime", "onnxruntime", "backports")
RUNTIME = "ai_edge_litert" if find_spec("ai_edge_litert") else "tflite_runtime"
PRELUDE = """
import json, os, sys, time
import numpy as np
frames = np.load("frames.npy")
def say(*values):
    print(json.dumps([np.asarray(value).tolist() for value in values]), flush=True)
"""
TFLITE = f"""
from {RUNTIME}.interpreter import Interpreter
def load(**options):
    interpreter = Interpreter(**{{"model_path": "model.tflite"}} | options)
    interpreter.allocate_tensors()
    return interpreter
def call(interpreter, frame):
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], frame)
    interpreter.invoke()
    return interpreter.get_tensor(interpreter.get_output_details()[0]["index"])
"""


def make_environment(folder):
    """Returns its Python."""
    venv.create(folder, symlinks=True)
    ours = Path(sysconfig.get_path("purelib"))
    for name in PACKAGES:
        if (ours / name).exists():
            (next(Path(folder).glob("lib/*/site-packages")) / name).symlink_to(ours / name)
    return Path(folder, "bin/python")


class Host(Device):
    """A device on which programs run."""

    def __init__(self, folder, python, copy_of=None, prelude=TFLITE):
        super().__init__(folder, copy_of)
        self.python, self.prelude = python, PRELUDE + prelude
        self.environment = os.environ | {"XDG_CACHE_HOME": str(self.folder / "cache")}
        self.environment.pop("PYTHONPATH", None)
        for path in copy_of.folder.glob("*.*") if copy_of else ():
            if path.suffix in (".tflite", ".onnx", ".npy"):
                (self.folder / path.name).write_bytes(path.read_bytes())

    def under_exec(self, *command, flags=()):
        return [sys.executable, "-m", "edgeq", "exec", "--config", str(self.config), *flags, "--", *command]

    def start(self, command, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
        return subprocess.Popen(command, cwd=self.folder, **{"env": self.environment} | options)

    def start_program(self, code, alone=False, flags=(), **options):
        command = [str(self.python), "-c", self.prelude + code]
        return self.start(command if alone else self.under_exec(*command, flags=flags), **options)

    def program(self, code, alone=False, flags=()):
        """What it said, line by line. Its stderr is left in `errors`."""
        with self.start_program(code, alone, flags) as process:
            output, self.errors = process.communicate(timeout=120)
        assert process.returncode == 0, self.errors
        return [json.loads(line) for line in output.splitlines()]

    def await_no_daemon(self):
        eventually(lambda: not (self.state / "control.sock").exists())

    def kept(self, name="model"):
        return sorted((self.state / "models" / name / "captured").glob("input-*"))
