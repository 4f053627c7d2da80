"""What a command prints while it works, and when it fails."""

import os
import subprocess
import sys
import time

import pytest

from edgeq.cli import output
from edgeq.cli.main import main
from edgeq.progress import Progress
from edgeq.runtime.debugging import debug_traceback
from edgeq.runtime.isolate import isolated


def test_only_long_work_prints_its_stage_to_a_pipe(capsys, monkeypatch):
    def work(seconds, progress):
        progress(Progress("calibrating", 3, 8))
        time.sleep(seconds)

    output.with_progress(work, 0.01)
    assert capsys.readouterr().err == ""
    monkeypatch.setattr(output, "FIRST_LINE_S", 0.05)
    output.with_progress(work, 0.3)
    assert capsys.readouterr().err.splitlines()[-1].endswith(" s] calibrating, 3 of 8")


@pytest.mark.parametrize("debug", ["", "1"])
def test_a_traceback_is_printed_only_on_request(capsys, monkeypatch, debug):
    monkeypatch.setenv("EDGEQ_DEBUG", debug)
    monkeypatch.setattr("edgeq.cli.doctor.run", lambda _: 1 // 0)
    assert main(["doctor"]) == 1
    *above, last = capsys.readouterr().err.splitlines()
    assert last.startswith("edgeq: Unexpected failure: ZeroDivisionError")
    assert above[:1] == (["Traceback (most recent call last):"] if debug else [])


def test_a_jobs_traceback_keeps_its_lines(capsys, monkeypatch, tmp_path):
    monkeypatch.setenv("EDGEQ_DEBUG", "1")
    (tmp_path / "cut.tflite").write_bytes(b"\xff\xff\0\0TFL3")
    assert main(["inspect", str(tmp_path / "cut.tflite")]) == 2
    lines = capsys.readouterr().err.splitlines()
    assert any(line.startswith("  File ") and line.endswith("in serve") for line in lines)


def test_a_forks_traceback_reaches_its_job(monkeypatch):
    def deep_in_the_fork():
        return 1 // 0

    monkeypatch.setenv("EDGEQ_DEBUG", "1")
    try:
        isolated(deep_in_the_fork)
    except ZeroDivisionError:
        shown = debug_traceback()
    assert ", in deep_in_the_fork\n" in shown


@pytest.mark.parametrize(("given", "wanted"), [({}, "1"), ({"ORT_DISABLE_TELEMETRY": "0"}, "0")])
def test_telemetry_is_off_before_onnx_runtime_is_imported_unless_the_user_chose(given, wanted):
    pytest.importorskip("onnxruntime")
    script = (
        "import os, sys\n"
        "def stop(event, arguments):\n"
        "    if event == 'import' and arguments[0] == 'onnxruntime':\n"
        "        print(os.environ.get('ORT_DISABLE_TELEMETRY'), flush=True)\n"
        "        os._exit(0)\n"
        "sys.addaudithook(stop)\n"
        "from edgeq.runtime.onnx import OnnxSession\n"
        "OnnxSession(b'')"
    )
    others = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    done = subprocess.run([sys.executable, "-c", script], env=others | given, capture_output=True, text=True)
    assert done.stdout.strip() == wanted
