"""The walk-throughs run as written, in one shell each, and end where they promise."""

import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from tests.broker import find_program, free_port
from tests.tiny_models import save, write_classifier, write_samples
from tests.vision_models import detector, write_photos

GUIDES = Path(__file__).parents[1] / "docs/guides"
DEVICES = int(os.environ.get("GUIDE_DEVICES", 2))  # each of the page's ten would build two ladders
PHOTOS = 16

pytestmark = pytest.mark.slow


def follow(page, folder):
    """Returns what the page's commands printed. Those under sudo change the machine, and are left out."""
    blocks = re.findall(r"^```sh\n(.*?)^```", (GUIDES / page).read_text(), re.MULTILINE | re.DOTALL)
    script = re.sub(r"^sudo .*", "", "".join(blocks), flags=re.MULTILINE)
    script = script.replace("8883", str(free_port())).replace("{1..10}", f"{{1..{DEVICES}}}")
    environment = os.environ | {
        "HOME": str(folder),
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "EDGEQ_STATE_DIR": str(folder / "state"),
        "XDG_CONFIG_HOME": "",
        "XDG_CACHE_HOME": str(folder.parent / "guides-cache"),
        "COLUMNS": "200",
    }
    with open(log := folder / "printed.txt", "w") as output:
        command = ["bash", "-euxo", "pipefail", "-c", script]
        shell = subprocess.Popen(
            command, cwd=folder, env=environment, stdout=output, stderr=output, start_new_session=True
        )
        try:
            code = shell.wait(300 * DEVICES)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
    assert code == 0, log.read_text()
    return log.read_text()


@pytest.fixture
def with_detector(tmp_path):
    save(detector(), tmp_path / "detector.tflite")
    for seed, split in enumerate(("train", "val")):
        written = write_photos(tmp_path / split, PHOTOS, seed)
        for kind in ("images", "labels"):
            shutil.copytree(written / kind, tmp_path / "photos" / kind / split)
    return tmp_path


def test_a_detector_is_shrunk_and_judged_by_map(with_detector):
    printed = follow("detector.md", with_detector)
    compared = printed.split("+ edgeq compare")[1].split("+ edgeq")[0]
    assert "Task: boxes" in printed
    assert len(re.findall(r"^\w+\.tflite .* \d\.\d{3} \(\d", compared, re.MULTILINE)) == 3
    assert f"Metric: map. Judged on: {PHOTOS} labels" in compared
    assert "<html" in (with_detector / "report.html").read_text()


def test_a_camera_reports_to_a_daemon_with_goals(with_detector):
    printed = follow("camera.md", with_detector)
    assert len(re.findall(r"^(ran \S+|reused)$", printed, re.MULTILINE)) == PHOTOS
    assert re.search(rf"^door .* {PHOTOS} ", printed.split("+ edgeq savings")[1], re.MULTILINE)
    assert "The daemon runs with the profile 'night'" in printed


def test_a_model_reaches_one_device_then_all_and_is_taken_back(tmp_path):
    find_program("mosquitto")
    for seed, name in enumerate(("old", "new")):
        write_classifier(tmp_path / f"{name}.tflite", seed)
    write_samples(tmp_path / "samples.npz")
    lists = [part.split("\n+ ")[0] for part in follow("fleet.md", tmp_path).split("+ edgeq fleet list")[1:]]
    on_old_and_new = [(listed.count("v1"), listed.count("v2")) for listed in lists]
    assert on_old_and_new == [(0, 0), (DEVICES - 1, 1), (0, DEVICES), (DEVICES, 0)]
