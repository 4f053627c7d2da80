"""Under `edgeq exec` a command runs as it would alone."""

import os
import signal
import subprocess

import pytest

from tests.client.programs import Host


@pytest.fixture
def host(python, tmp_path):
    return Host(tmp_path, python)


def test_arguments_streams_and_the_exit_code_are_the_commands(host):
    script = 'cat; printf "%s|" "$@"; echo own >&2; yes | head -0; exit 7'
    command = host.under_exec("sh", "-c", script, "sh", "--reuse", "--", "a b", "$(id)", "")
    with host.start(command, stdin=subprocess.PIPE) as process:
        output, errors = process.communicate("typed\n")
    assert (process.returncode, output) == (7, "typed\n--reuse|--|a b|$(id)||")
    own, added = errors.splitlines()  # `yes` would complain, were SIGPIPE still ignored
    assert own == "own" and "'sh' loaded no ONNX Runtime or TFLite model" in added
    assert not host.state.exists()


def test_the_process_and_its_signals_are_the_commands(host):
    code = """
import os, signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
try: os.wait()
except ChildProcessError: print(os.getpid(), flush=True)
print(signal.sigwait([signal.SIGINT]), flush=True)
signal.pause()"""
    with host.start(host.under_exec(str(host.python), "-c", code), start_new_session=True) as process:
        assert int(process.stdout.readline()) == process.pid
        os.killpg(process.pid, signal.SIGINT)
        assert int(process.stdout.readline()) == signal.SIGINT
        process.terminate()
        assert process.wait() == -signal.SIGTERM and "loaded no" in process.stderr.read()


def test_the_programs_own_sitecustomize_and_path_are_as_before(host):
    (host.folder / "own").mkdir()
    (host.folder / "own/sitecustomize.py").write_text("MARK = 'customized'")
    host.environment["PYTHONPATH"] = str(host.folder / "own")
    code = "import sys, sitecustomize; print(sitecustomize.MARK, sys.path, 'edgeq' in sys.modules)"
    command = [str(host.python), "-c", code]
    nested = host.under_exec(*host.under_exec(*command))
    alone, under, twice = (
        host.start(each).communicate()[0] for each in (command, host.under_exec(*command), nested)
    )
    assert alone == under == twice and alone.startswith("customized [")


@pytest.mark.parametrize(
    ("command", "code", "advice"),
    [((), 2, "Give the command"), (("no-such",), 127, "no such command"), (("p.py",), 126, "-- python p.py")],
)
def test_a_command_that_cannot_run_is_named(host, command, code, advice):
    (host.folder / "p.py").touch()
    with host.start(host.under_exec(*command)) as process:
        errors = process.communicate()[1]
    assert process.returncode == code and advice in errors and len(errors.splitlines()) == 1
