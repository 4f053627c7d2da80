"""On this machine's real profile."""

import json
import subprocess
import sys

import pytest

from edgeq.runtime.cpu_profile import CpuProfile
from tests.tiny_models import write_classifier, write_samples


@pytest.fixture
def edgeq(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("EDGEQ_STATE_DIR", str(tmp_path / "state"))
    write_classifier(tmp_path / "model.tflite")
    write_samples(tmp_path / "samples.npz")

    def run(line):
        command = [sys.executable, "-m", "edgeq", *line.split()]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout

    return run


def test_the_stored_profile_decides_the_file_until_doctor_retakes_it(edgeq, tmp_path):
    def built():
        edgeq("quantize model.tflite -o out.tflite -p int8 --data samples.npz --effort fast")
        return (tmp_path / "out.tflite").read_bytes()

    def shown(flags=""):
        return [
            each for each in json.loads(edgeq(f"doctor --json {flags}"))["findings"] if each["part"] == "cpu"
        ]

    first = built()
    (path,) = (tmp_path / "edgeq").glob("cpu-profile-*.json")
    measured = json.loads(path.read_text())
    assert built() == first and json.loads(path.read_text()) == measured

    (store_cache := tmp_path / "state/cache").mkdir(parents=True)
    (store_cache / path.name).write_text(path.read_text())
    opposite = {trait: 0.001 if ratio >= 0.8 else 999.0 for trait, ratio in measured["answers"].items()}
    path.write_text(json.dumps({"version": 1, "answers": opposite}))
    assert built() != first
    differing = [each for each in shown() if each["verdict"] == "limited"]
    assert len(differing) == len(opposite) and "--retake-profile" in differing[0]["fix"]

    retaken = shown("--retake-profile")
    assert all(each["verdict"] == "ok" for each in retaken) and not any(store_cache.iterdir())
    assert not {0.001, 999.0} & set(json.loads(path.read_text())["answers"].values())


@pytest.mark.parametrize(
    "damaged", [b"", b"[1]", b'{"version": 1, "answers": {"trait": "fast"}}', b"\xff\xfe"]
)
def test_a_damaged_profile_is_measured_again(tmp_path, damaged):
    assert CpuProfile(tmp_path, "runtime", {"trait": lambda: 0.9}).ratio("trait") == 0.9
    (path,) = tmp_path.iterdir()
    path.write_bytes(damaged)
    assert CpuProfile(tmp_path, "runtime", {"trait": lambda: 0.5}).is_faster("trait")


def test_two_jobs_that_measure_at_once_plan_alike(tmp_path):
    one, other = (CpuProfile(tmp_path, "runtime", {"trait": lambda n=n: n}) for n in (0.79, 0.81))
    assert one.is_faster("trait") and other.is_faster("trait")
    assert not CpuProfile(tmp_path, "a newer runtime", {"trait": lambda: 0.81}).is_faster("trait")
