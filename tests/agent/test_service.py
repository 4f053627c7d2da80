import os
import shutil
import subprocess
import sys

import pytest

from edgeq.bundled import bundled_folder
from edgeq.cli.main import main


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd-analyze")
def test_the_unit_verifies_and_its_exposure_is_at_most_2_5(tmp_path):
    assert main(["service", "install", "--init", "systemd", "--root", str(tmp_path)]) == 0
    for unit in (bundled_folder("systemd") / "edgeq.service", tmp_path / "etc/systemd/system/edgeq.service"):
        verdict = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
        assert (verdict.returncode, verdict.stdout, verdict.stderr) == (0, "", "")
        subprocess.run(["systemd-analyze", "security", "--offline=true", "--threshold=25", unit], check=True)


def test_installing_again_keeps_the_owners_configuration(tmp_path):
    words, config = (
        ["service", "install", "--init", "systemd", "--root", str(tmp_path)],
        tmp_path / "etc/edgeq/config.yaml",
    )
    assert main(words) == main(["status", "--config", str(config), "--state-dir", str(tmp_path)]) == 0
    config.write_text("profile: solar")
    assert main(words) == 0 and config.read_text() == "profile: solar"


def test_termux_gets_a_runit_service_and_a_boot_script(tmp_path, monkeypatch):
    monkeypatch.setenv("PREFIX", "/usr")
    monkeypatch.setenv("HOME", "/home")
    assert main(["service", "install", "--init", "termux", "--root", str(tmp_path)]) == 0
    run, boot = tmp_path / "usr/var/service/edgeq/run", tmp_path / "home/.termux/boot/edgeq"
    assert f"{sys.executable} -m edgeq run" in run.read_text() and "termux-wake-lock" in boot.read_text()
    assert os.access(run, os.X_OK) and os.access(boot, os.X_OK)


def test_serve_gets_a_unit_of_its_own_with_the_same_sandbox(tmp_path, capsys):
    pytest.importorskip("zmq")
    words = ["service", "install", "--init", "systemd", "--root", str(tmp_path), "--serve"]
    assert main([*words, "--frigate", "ipc:///tmp/cache/zmq_detector"]) == 2
    assert "ipc:///run/edgeq/frigate" in capsys.readouterr().err and not any(tmp_path.iterdir())
    assert main([*words, "--frigate", "ipc:///run/edgeq/100%", "--listen", "8001"]) == 0
    unit = tmp_path / "etc/systemd/system/edgeq-serve.service"
    assert 'serve "--listen=8001" "--frigate=ipc:///run/edgeq/100%%" --state-dir' in unit.read_text()
    if shutil.which("systemd-analyze"):
        verdict = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
        assert (verdict.returncode, verdict.stdout, verdict.stderr) == (0, "", "")
        subprocess.run(["systemd-analyze", "security", "--offline=true", "--threshold=25", unit], check=True)
