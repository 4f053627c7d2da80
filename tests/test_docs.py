"""The manual's commands run as written, and its links lead somewhere."""

import os
import re
import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

from tests.broker import find_program, free_port, wait_for
from tests.client.programs import PRELUDE, TFLITE
from tests.tiny_models import SHAPE, images, write_classifier, write_samples

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
GUIDES = sorted((ROOT / "docs/guides").glob("*.md"))  # test_guides.py runs their commands
FLEET_PAGES = ("fleet", "brokers", "security")
# Installers change the machine, and the scripts and benchmarks are what runs or follows this test.
NOT_RUN = re.compile(r"sudo |pkg |pip |SODIUM_INSTALL|edgeq service|scripts/|python benchmarks/|git ")
RUNS_UNTIL_STOPPED = re.compile(r"&$|^edgeq (run$|serve |fleet (watch|prometheus))|^mosquitto_sub(?!.* -C )")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def commands(page):
    lines = (line for block in blocks(page, "sh") for line in block.replace("\\\n", " ").splitlines())
    return [
        command
        for line in lines
        if (command := re.sub(r"(^| +)#.*", "", line)) and not NOT_RUN.match(command)
    ]


class Shell:
    def __init__(self, folder, stack):
        self.folder, self._stack, self.running = folder, stack, []
        self._ports = {port: str(free_port()) for port in ("8883", "9477", "8000")}
        self._environment = os.environ | {
            "HOME": str(folder),
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}:/usr/sbin",
            "EDGEQ_STATE_DIR": str(folder / "state"),
            **{f"XDG_{kind}_HOME": "" for kind in ("CONFIG", "STATE", "CACHE")},
        }
        write_samples(folder / "samples.npz")
        save_file({"weight": images().reshape(64, -1)}, folder / "model.safetensors")
        np.save(folder / "frames.npy", images()[:, None])
        (folder / "program.py").write_text(
            f"{PRELUDE}{TFLITE}one = load()\nfor each in frames: call(one, each)"
        )
        for name in ("model", "meter"):
            write_classifier(folder / f"{name}.tflite")

    def start(self, command):
        command = re.sub("|".join(self._ports), lambda port: self._ports[port[0]], command.removesuffix("&"))
        process = subprocess.Popen(
            ["bash", "-o", "pipefail", "-c", command],
            cwd=self.folder,
            env=self._environment,
            start_new_session=True,
        )
        self._stack.callback(self._stop, process)
        return process

    def run(self, command):
        if RUNS_UNTIL_STOPPED.search(command):
            self.running.append((command, self.start(command)))
        else:
            assert self.start(command).wait(300) == 0, command

    def stop_background(self):
        """Returns the commands that had already failed."""
        failed = [command for command, process in self.running if process.poll()]
        while self.running:
            self._stop(self.running.pop()[1])
        return failed

    @staticmethod
    def _stop(process):
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@pytest.fixture
def shell(tmp_path):
    with ExitStack() as stack:
        yield Shell(tmp_path, stack)


@pytest.mark.parametrize("page", PAGES + GUIDES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_to_files_and_headings(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
            ]


@pytest.mark.slow
def test_the_commands_on_one_device_run(shell):
    for page in PAGES:
        for command in commands(page) if page.stem not in FLEET_PAGES else ():
            if " meter" in command and not (shell.folder / "state/models/meter").exists():
                shell.run("edgeq add meter meter.tflite --data samples.npz --now")
            shell.run(command)
        assert not shell.stop_background()


@pytest.mark.slow
def test_the_fleet_commands_run(shell):
    for program in ("mosquitto", "mosquitto_sub", "jq"):
        find_program(program)
    home = shell.folder / ".config/edgeq/fleet"
    for command in (each for page in FLEET_PAGES for each in commands(ROOT / f"docs/{page}.md")):
        if command.startswith("edgeq run"):
            shell.run(
                f"edgeq add meter meter.tflite --data samples.npz --now {command[9:].removesuffix('&')}"
            )
        elif command == "edgeq fleet list":
            wait_for(lambda: shell.start("edgeq fleet list --json | grep -q '\"online\": true'").wait() == 0)
        elif command.startswith("mosquitto_sub"):
            login = f"--cafile {home}/ca.crt -u _operator -P $(cat {home}/password)"
            command = command.replace("mosquitto_sub", f"mosquitto_sub -p 8883 {login}")
        shell.run(command)
    assert not shell.stop_background()


@pytest.mark.slow
def test_the_readme_s_python_runs(shell):
    script = "\n".join(blocks(ROOT / "README.md", "python"))
    (shell.folder / "readme.py").write_text(f"import numpy\nframe = numpy.zeros({SHAPE})\n{script}")
    shell.run("edgeq add door model.tflite --data samples.npz -p dynamic --now && python readme.py")
    assert (shell.folder / "small.tflite").stat().st_size < (shell.folder / "model.tflite").stat().st_size


def test_the_toolbox_snippets_run():
    namespace = {}
    exec("\n".join(blocks(ROOT / "docs/toolbox.md", "python")), namespace)
    assert namespace["quantizer"].savings.saved_bytes > 0
