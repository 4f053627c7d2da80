"""The Python calls, used as an ML engineer would."""

import itertools
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import edgeq
from edgeq.errors import InputError, TargetError
from edgeq.runtime.interpreter import Session
from tests.tiny_models import images, write_classifier

X = images(40)
FAST = {"precision": "int8", "effort": "fast"}


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path.parent))
    return write_classifier(tmp_path / "model.tflite")


def representative_dataset():
    for image in X:
        yield [image[None]]


def test_every_form_of_the_same_samples_gives_the_same_model(model, capfd):
    forms = [
        X,
        {"image": X},
        list(X),
        representative_dataset,
        (("serving_default", {"image": image}) for image in X),
        [X[:30], X[30:]],
    ]
    forms[-1] = iter(forms[-1])  # batches
    with ThreadPoolExecutor(2) as threads:
        results = list(threads.map(lambda data: edgeq.quantize(model, data=data, strict=True, **FAST), forms))
    assert len({result.content for result in results}) == 1
    assert Session(results[0].content).inputs[0].name == "image"
    assert capfd.readouterr() == ("", "")


def test_a_result_is_named_as_its_json_and_shows_as_a_table(model, tmp_path):
    stages = []
    result = edgeq.quantize(model.read_bytes(), tmp_path / "out", data=X, progress=stages.append, **FAST)
    plain = {key: value for key, value in result.to_json().items() if key not in ("path", "notes")}
    assert plain == {key: getattr(result, key) for key in plain}
    assert result.bytes == (tmp_path / "out").stat().st_size < result.source_bytes
    assert "<td>int8</td>" in result._repr_html_()
    assert any(step.total == 30 for step in stages)
    compared = edgeq.compare(model, tmp_path / "out", data=X)
    assert [card.precision for card in compared.cards] == ["float", "int8"]
    assert edgeq.inspect(model).inputs[0].shape == (1, 12, 12, 3)


def test_an_endless_generator_is_read_only_as_far_as_needed(model):
    counter = itertools.count()
    labelled = ((images(1, seed), 0) for seed in counter)
    assert edgeq.quantize(model, data=labelled, **FAST).samples == 12
    assert next(counter) == 48


def test_a_pair_is_the_samples_and_their_labels(model):
    loaded = edgeq.Model(model)
    labels = np.array([loaded(image).argmax() for image in X])
    compared = edgeq.compare(model, data=(X, labels))
    assert (compared.cards[0].samples, compared.cards[0].quality_basis) == (40, "labels")
    assert [note.fields["source_score"] for note in compared.notes if note.kind == "task"] == [1]


def test_a_model_to_run_must_be_a_file(model):
    with pytest.raises(InputError, match="not bytes"):
        edgeq.Model(model.read_bytes())


def test_a_file_that_cannot_be_run_is_named_with_the_cause(model):
    whole = model.read_bytes()
    for content, cause in (
        (b"", "is not a TFLite or ONNX model"),
        (b"<html>Not found</html>", "is not a TFLite or ONNX model"),
        (whole[:20], "is damaged.*Copy or export it again"),
        (whole[:2000], "is damaged.*Copy or export it again"),
    ):
        model.write_bytes(content)
        with pytest.raises(InputError, match=f"model.tflite: {cause}"):
            edgeq.Model(model)


def test_a_source_that_is_already_quantized_gets_a_report(model, tmp_path):
    source = edgeq.quantize(model, data=X, **FAST).content
    edgeq.quantize(source, data=X, report=tmp_path / "report.html", min_quality=0, **FAST)
    assert "<td>int8-source</td>" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        ({"precision": "int9"}, InputError, "precision: 'int9' is not known"),
        ({"min_quality": 90}, InputError, "min_quality: '90' is not between 0 and 1"),
        ({"data": X[:, :4]}, InputError, "^data: each sample is 4×12×3"),
        ({"data": iter([])}, InputError, "gave no samples"),
        ({"data": ["a.jpg"]}, InputError, "no numbers"),
        ({"precision": "fp16", "max_size": "1kB"}, TargetError, "max-size"),
    ],
)
def test_bad_arguments_raise_the_documented_errors(model, keywords, error, message):
    with pytest.raises(error, match=message):
        edgeq.quantize(model, **keywords)


def test_a_model_added_from_memory_can_be_loaded(model, tmp_path):
    state = {"state_dir": tmp_path / "state", "sysroot": tmp_path}
    added = edgeq.add("m", model.read_bytes(), data=X, now=True, **FAST, **state)
    assert {card.variant for card in added.models["m"].variants} == {"float", "int8"}
    assert edgeq.status(**state).models["m"].active == added.models["m"].active
    assert edgeq.Model("m", state["state_dir"])(X[0]).sum() == pytest.approx(1, abs=0.02)
    assert edgeq.probe(sysroot=tmp_path).thermal.celsius is None


def test_a_script_with_no_guard_leaves_nothing_behind_after_ctrl_c(model, tmp_path):
    (tmp_path / "tmp").mkdir()
    (tmp_path / "script.py").write_text(
        "import os, sys, edgeq\n"
        "assert 'numpy' not in sys.modules\n"
        "import numpy\n"
        "def interrupt(step):\n"
        "    print(open(f'/proc/self/task/{os.getpid()}/children').read(), flush=True)\n"
        "    os.kill(os.getpid(), 2)\n"
        "data = numpy.random.rand(40, 12, 12, 3)\n"
        "edgeq.quantize('model.tflite', 'out.tflite', data=data, progress=interrupt)\n"
    )
    environment = os.environ | {"TMPDIR": str(tmp_path / "tmp")}
    done = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, env=environment, capture_output=True)
    assert done.returncode == -signal.SIGINT
    assert not os.path.exists(f"/proc/{int(done.stdout)}")
    assert {path.name for path in tmp_path.rglob("*")} == {"tmp", "script.py", "model.tflite"}


def test_the_released_module_path_and_the_function_share_their_name(model):
    from edgeq.quantize.checkpoint import recipe_plan

    assert edgeq.quantize.checkpoint.recipe_plan is recipe_plan
    assert edgeq.quantize(model, precision="fp16", effort="fast").weights == {"float16": 1}


def test_progress_may_be_true_and_nothing_else_but_a_function(model, tmp_path, capsys):
    options = {"precision": "fp16", "effort": "fast", "now": True, "state_dir": tmp_path / "state"}
    with pytest.raises(InputError, match="progress: is str"):
        edgeq.add("m", model, progress="yes", **options)
    edgeq.add("m", model, progress=True, **options)
    printed = capsys.readouterr()
    assert "edgeq: fp16: verifying\n" in printed.err and not printed.out
    edgeq.quantize(model, precision="fp16", effort="fast", progress=True)
    assert "edgeq: running the source\n" in capsys.readouterr().err
