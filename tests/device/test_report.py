"""`doctor --report`, and the reports that it wrote. Put a user's in reports/, and it is that board's test."""

import getpass
import json
import os
import socket
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from edgeq.cli.main import main
from edgeq.device.probe import Probe
from tests.devices import COOL_BOARD, lay_out

REPORTS = sorted(Path(__file__).with_name("reports").iterdir())


def unpack(report, folder):
    """The report's document, with its capture laid out in `folder`."""
    if report.suffix == ".json":
        document = json.loads(report.read_text())
        capture = document["capture"]
    else:
        with tarfile.open(report) as tar:
            capture = {e.name: tar.extractfile(e).read().decode() if e.isfile() else None for e in tar}
        document = json.loads(capture["report.json"])
    for name, content in sorted(capture.items()):
        path = (folder / name).resolve()
        assert path.is_relative_to(folder.resolve())
        (path if content is None else path.parent).mkdir(parents=True, exist_ok=True)
        if content is not None:
            path.write_text(content)
    return document


def assert_replays(document, folder):
    replayed = json.loads(json.dumps(Probe(folder).read().to_json()))
    for snapshot in (replayed, document["snapshot"]):
        del snapshot["cpu"]["fast_cores"]  # the process's affinity bounds it, and that is in no file
    assert replayed == document["snapshot"]


@pytest.mark.parametrize("report", REPORTS, ids=lambda path: path.name)
def test_a_stored_report_gives_the_readings_that_it_recorded(report, tmp_path):
    assert_replays(unpack(report, tmp_path), tmp_path)


@pytest.mark.slow
def test_a_report_holds_the_capture_the_versions_and_the_cards(tmp_path):
    board, report = lay_out(tmp_path / "board", COOL_BOARD), tmp_path / "report.tar.gz"
    assert (
        main(["doctor", "--sysroot", str(board), "--state-dir", str(tmp_path), "--report", str(report)]) == 0
    )
    document = unpack(report, tmp_path / "replay")
    assert_replays(document, tmp_path / "replay")
    assert {"float", "int8"} <= {card["name"] for card in document["cards"] if card["latency_ms"]}
    assert document["versions"]["runtime"] and any(document["self_test"].values()) and not document["errors"]
    assert str(tmp_path) not in json.dumps(document)


def test_a_runtime_that_does_not_load_shows_its_own_error_and_the_report_names_nobody(tmp_path):
    site = tmp_path / "alice smith/site"
    error = f"{site}/libLiteRt.so: version GLIBC_2.34 not found"
    lay_out(site, {"ai_edge_litert/__init__.py": f"raise ImportError({error!r})"})
    lay_out(site, {"tflite_runtime/__init__.py": "raise ImportError('the second choice')"})
    words = ["doctor", "--state-dir", tmp_path, "--report", tmp_path / "report.json"]
    done = subprocess.run(
        [sys.executable, "-m", "edgeq", *words],
        env=os.environ | {"PYTHONPATH": str(site)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1 and error in done.stdout
    document = unpack(tmp_path / "report.json", tmp_path / "replay")
    assert set(document["errors"]) == {"runtime", "demo"}
    assert "libLiteRt.so: version GLIBC_2.34" in document["errors"]["runtime"]
    text = (tmp_path / "report.json").read_text()
    personal = ("alice", "smith", f"/{getpass.getuser()}/", f'"{socket.gethostname()}"', sys.prefix)
    assert not [word for word in personal if word in text]


def test_a_report_that_cannot_be_written_is_refused_before_the_work(tmp_path, capsys):
    assert main(["doctor", "--report", str(tmp_path / "absent/report.json")]) == 2
    printed = capsys.readouterr()
    assert "no such folder" in printed.err and not printed.out
