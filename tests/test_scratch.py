"""A process that is told to end leaves nothing behind, and ends as it would have."""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from edgeq.scratch import scratch_folder
from tests.tiny_models import write_classifier, write_samples

QUANTIZE = """
import os, edgeq, numpy
def end(step):
    print(open(f'/proc/self/task/{os.getpid()}/children').read(), flush=True)
    os.kill(os.getpid(), 15)
edgeq.quantize('model.tflite', 'out.tflite', data=numpy.random.rand(40, 12, 12, 3), progress=end)
"""
PREAMBLE = "import os, signal, sys, time\nfrom edgeq.scratch import scratch_folder\n"


@pytest.fixture
def start(tmp_path):
    (tmp_path / "tmp").mkdir()
    write_classifier(tmp_path / "model.tflite")
    write_samples(tmp_path / "samples.npz")

    def usual_signals():  # the tests may run under nohup
        signal.signal(signal.SIGHUP, signal.SIG_DFL)

    def start(*words):
        return subprocess.Popen(
            [sys.executable, *words],
            cwd=tmp_path,
            env=os.environ | {"TMPDIR": str(tmp_path / "tmp")},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            preexec_fn=usual_signals,
        )

    yield start
    assert {path.name for path in tmp_path.rglob("*")} == {"tmp", "model.tflite", "samples.npz"}


def test_sigterm_during_a_call_ends_its_job_and_removes_its_files(start):
    process = start("-c", QUANTIZE)
    child, complaints = process.communicate()
    assert (process.returncode, complaints) == (-signal.SIGTERM, "")
    assert not os.path.exists(f"/proc/{int(child)}")


def test_sighup_during_a_command_does_the_same(start, tmp_path):
    process = start("-m", "edgeq", "quantize", "model.tflite", "-o", "out", "--data", "samples.npz")
    while process.poll() is None and not list(tmp_path.glob(".tmp-*")):
        time.sleep(0.005)
    process.send_signal(signal.SIGHUP)
    assert (process.communicate(), process.returncode) == (("", ""), -signal.SIGHUP)


@pytest.mark.parametrize(
    ("script", "code", "printed"),
    [
        (  # the program's own handler, and a signal that it ignores
            "signal.signal(15, lambda *_: print('mine')); signal.signal(1, signal.SIG_IGN)\n"
            "with scratch_folder() as folder: os.kill(os.getpid(), 15); os.kill(os.getpid(), 1)",
            0,
            "mine\n",
        ),
        (  # one that it sets meanwhile
            "with scratch_folder(): signal.signal(15, lambda *_: print('mine'))\n"
            "os.kill(os.getpid(), 15); print(signal.getsignal(1) == signal.SIG_DFL)",
            0,
            "mine\nTrue\n",
        ),
        (  # a fork that is ended leaves its parent's folder
            "with scratch_folder() as folder:\n"
            "    if not os.fork(): os.kill(os.getpid(), 15)\n"
            "    print(os.wait()[1], folder.exists())",
            0,
            "15 True\n",
        ),
        (  # a second signal, while the first is being swallowed
            "with scratch_folder():\n"
            "    try: os.kill(os.getpid(), 15)\n"
            "    except BaseException: os.kill(os.getpid(), 1); print('on', flush=True)",
            -signal.SIGHUP,
            "",
        ),
    ],
)
def test_a_program_keeps_its_own_ways_with_signals(start, script, code, printed):
    process = start("-c", PREAMBLE + script)
    assert (process.communicate(), process.returncode) == ((printed, ""), code)


def test_any_thread_may_have_a_scratch_folder(tmp_path):
    def use():
        with scratch_folder(inside=tmp_path) as folder:
            return folder.is_dir()

    with ThreadPoolExecutor(1) as threads:
        assert threads.submit(use).result() and not list(tmp_path.iterdir())
