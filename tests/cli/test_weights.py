import json

import numpy as np
import pytest
from edgeq.quantize.checkpoint import recipe_plan
from safetensors.numpy import load_file, save_file

from edgeq.cli.main import main
from edgeq.kernels import dequantize, quantize_tensors
from tests.tiny_models import write_classifier

RNG = np.random.default_rng(0)
SHAPES = {"large": (1100, 1001), "conv": (20, 5, 3, 3), "odd\x1b[31m/..": (33, 17), "bias": (300,)}
TENSORS = {name: RNG.normal(size=shape).astype(np.float32) for name, shape in SHAPES.items()}
TENSORS |= {"mask": np.full((20, 20), -np.inf, np.float32), "steps": np.arange(4)}
RECIPE = """precision: int4
effort: fast
layers:
  - {name: large, weights: int3, granularity: block, group_size: 24}
  - {name: conv, weights: 5, method: kmeans}
"""


@pytest.fixture
def edgeq(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    save_file(TENSORS, "model")
    (tmp_path / "recipe.yaml").write_text(RECIPE)

    def run(line, code=0):
        returned, printed = main(line.split()), capsys.readouterr()
        assert returned == code, printed.err
        assert "\x1b" not in printed.out
        return printed.err if code else printed.out

    return run


def test_the_command_and_the_api_follow_one_recipe_to_the_same_values(edgeq, tmp_path):
    assert "No task quality" in edgeq("quantize model -o packed --recipe recipe.yaml --save-recipe saved")
    assert load_file("packed")["large:codes"].size == -(-1100 * 1001 * 3 // 8)
    edgeq("dequantize packed -o float")
    back = load_file("float")
    for name, result in quantize_tensors(TENSORS, recipe_plan("recipe.yaml")).items():
        assert np.array_equal(back[name], dequantize(result))
    assert all(np.array_equal(back[name], TENSORS[name]) for name in ("bias", "mask", "steps"))
    np.savez("model.npz", **TENSORS)
    edgeq("quantize model.npz -o again --recipe saved")
    assert (tmp_path / "again").read_bytes() == (tmp_path / "packed").read_bytes()
    assert "int3" in edgeq("inspect packed --layers") + edgeq("compare model packed")


def test_auto_fits_a_size_limit_and_claims_no_quality(edgeq):
    card = json.loads(edgeq("quantize model -o packed --max-size 700kB --effort fast --json"))
    assert (card["quality"], card["latency_ms"], card["source_latency_ms"]) == (None, None, None)
    assert card["precision"] == "mixed4_8" and card["bytes"] <= 700_000 < card["source_bytes"]
    assert {row["name"]: row["type"] for row in card["tensors"]}["conv"] == "int8"
    assert "max-size" in edgeq("quantize model -o packed --max-size 1kB", code=3)


def test_a_setting_that_no_runtime_has_is_refused_for_tflite(edgeq, tmp_path):
    write_classifier(tmp_path / "a.tflite")
    assert "line 4: weights: int3 is for weights" in edgeq("quantize a.tflite -o b --recipe recipe.yaml", 2)
    assert "not packed weights" in edgeq("dequantize model -o b", 2)
    assert {path.name for path in tmp_path.iterdir()} == {"a.tflite", "model", "recipe.yaml"}


def test_an_installed_reader_adds_a_format(edgeq, tmp_path, monkeypatch):
    (tmp_path / "mine-1.dist-info").mkdir()
    (tmp_path / "mine-1.dist-info/METADATA").write_text("Name: mine\nVersion: 1\n")
    (tmp_path / "mine-1.dist-info/entry_points.txt").write_text("[edgeq.readers]\nmine = mine:READER\n")
    (tmp_path / "mine.py").write_text(
        "import numpy\nfrom edgeq.formats.checkpoint import Reader\n"
        "READER = Reader(lambda head: head.startswith(b'# mine'), lambda path: {'w': numpy.loadtxt(path)})"
    )
    monkeypatch.syspath_prepend(tmp_path)
    np.savetxt("weights", np.eye(20), header="mine")
    assert json.loads(edgeq("quantize weights -o packed --json"))["weights"] == {"int8": 1}


@pytest.mark.parametrize(("extra", "head"), [("onnx", b"\x08\x07\x12\x01a"), ("tensorflow", b"\x89HDF\r\n")])
def test_a_missing_extra_names_its_install_command(edgeq, tmp_path, monkeypatch, extra, head):
    # The job runs in a child process, which must not find the package either.
    (tmp_path / "sitecustomize.py").write_text(f"import sys\nsys.modules[{extra!r}] = None\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    (tmp_path / "model").write_bytes(head)
    assert f"pip install 'edgeq[{extra}]'" in edgeq("inspect model", code=2)
