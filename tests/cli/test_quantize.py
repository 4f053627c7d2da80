import json
import subprocess
import sys

import numpy as np
import pytest

from edgeq.cli.main import COMMANDS
from tests.tiny_models import images, write_classifier, write_fragile_classifier, write_samples


@pytest.fixture
def edgeq(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path.parent))
    write_classifier(tmp_path / "model.tflite")
    write_samples(tmp_path / "samples.npz")

    def run(line):
        command = [sys.executable, "-m", "edgeq", *line.split()]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    return run


def test_quantize_compare_and_inspect_agree(edgeq, tmp_path):
    done = edgeq(
        "quantize model.tflite -o out.tflite -p INT8 --data samples.npz --effort fast "
        "--save-recipe r.yaml --json"
    )
    card = json.loads(done.stdout)
    assert (card["precision"], card["bytes"]) == ("int8", (tmp_path / "out.tflite").stat().st_size)
    assert card["source_bytes"] == (tmp_path / "model.tflite").stat().st_size
    assert min(card["latency_ms"], card["source_latency_ms"], card["quality"] - 0.95) > 0
    compared = json.loads(edgeq("compare model.tflite out.tflite --data samples.npz --json").stdout)["cards"]
    assert [(c["precision"], c["samples"]) for c in compared] == [("float", 64), ("int8", 64)]
    assert "image: 1×12×12×3 float32" in edgeq("inspect out.tflite --layers").stdout
    assert edgeq("quantize model.tflite -o again.tflite --recipe r.yaml --data samples.npz").returncode == 0
    assert (tmp_path / "again.tflite").read_bytes() == (tmp_path / "out.tflite").read_bytes()


def test_auto_gives_a_reason_and_leaves_only_its_output(edgeq, tmp_path):
    (tmp_path / "board").mkdir()
    card = json.loads(edgeq("quantize model.tflite -o out.tflite --sysroot board --json").stdout)
    assert card["precision"] in card["reason"]
    assert card["quality_basis"] == "made-up inputs"
    assert {path.name for path in tmp_path.iterdir()} == {
        "board",
        "model.tflite",
        "samples.npz",
        "out.tflite",
    }


@pytest.mark.parametrize(
    ("options", "code", "cause"),
    [
        ("cut.tflite -p fp16", 2, "cut short"),
        ("notes.txt -p fp16", 2, "notes.txt: is not a"),
        ("absent.tflite", 2, "no such file"),
        ("model.tflite -p int8", 2, "needs samples"),
        ("model.tflite -p int8 --data small.npy", 2, "each sample is 4×12×3"),
        ("model.tflite -p int8 --data nan.npy", 2, "sample 5: holds NaN"),
        ("model.tflite -p int8 --data empty", 2, "holds no samples"),
        ("model.tflite -p int8 --data samples.npz --eval samples.npz", 2, "cannot verify"),
        ("samples.npz --data model.tflite", 2, "Name the model first"),
        ("model.tflite -p int9", 2, "Did you mean"),
        ("model.tflite --min-quality 90", 2, "between 0 and 1"),
        ("model.tflite --profile profile.yaml", 2, "line 1: unknown key 'stratgy'. Did you mean 'strategy'?"),
        ("model.tflite -p dynamic --max-size 1kB", 3, "max-size"),
        ("fragile.tflite -p int8 --data samples.npz --strict", 3, "under the floor"),
    ],
)
def test_a_refusal_is_one_line_and_leaves_the_output_as_it_was(edgeq, tmp_path, options, code, cause):
    x = images()
    np.save(tmp_path / "small.npy", x[:, :4])
    x[5, 0, 0, 0] = np.nan
    np.save(tmp_path / "nan.npy", x)
    (tmp_path / "empty").mkdir()
    (tmp_path / "cut.tflite").write_bytes((tmp_path / "model.tflite").read_bytes()[:30_000])
    (tmp_path / "notes.txt").write_text("no model here")
    (tmp_path / "profile.yaml").write_text("stratgy: thermal\n")
    (tmp_path / "out.tflite").write_text("precious")
    write_fragile_classifier(tmp_path / "fragile.tflite")
    done = edgeq(f"quantize {options} -o out.tflite")
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (code, "", 1)
    assert cause in done.stderr
    assert (tmp_path / "out.tflite").read_text() == "precious"


def test_the_source_is_never_overwritten(edgeq):
    assert "already uses that file" in edgeq("quantize model.tflite -o ./model.tflite -p fp16").stderr


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_an_example(edgeq, command):
    assert f"edgeq {command}" in edgeq(f"{command} --help").stdout.partition("example:")[2]
