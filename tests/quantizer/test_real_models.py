"""The real models and failing cases in ../shared, judged by their own tools."""

import json
import subprocess
import sys

import numpy as np
import pytest

from edgeq.formats.samples import made_up_samples
from edgeq.formats.tflite.reader import read_model
from tests import quantizing

pytestmark = pytest.mark.slow


def python(*arguments):
    command = [sys.executable, "-B", *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def quantize(source, output, *options):
    return json.loads(
        python("-m", "edgeq", "quantize", source, "-o", output, "--threads", 1, "--json", *options)
    )


# Bytes and divergences are the peers' own, on the same task.
@pytest.mark.parametrize(
    ("task", "precision", "effort", "kept", "most_bytes", "most_kl"),
    [
        ("resnet8", "int8", "normal", 0.995, 95_712, 0.0143 / 2),
        ("dscnn", "int8", "normal", 0.99, 48_624, 0.0076 / 2),
        ("mobilenet-v1", "int8", "normal", 0.98, 584_656, 0.467 / 2),
        ("resnet8", "int4", "best", 0.985, 56_656, 0.0143),
        ("mobilenet-v1", "int4", "best", 0.92, 357_944, 0.467),
    ],
)
def test_accuracy_per_byte(shared, tmp_path, task, precision, effort, kept, most_bytes, most_kl):
    referee, samples = shared / "tools/referee.py", tmp_path / "samples.npz"
    python(referee, "samples", task, samples)
    source = shared / f"zoo/models/{task}.tflite"
    output = quantizing.quantize(tmp_path, source, precision, dict(np.load(samples)), effort=effort).path
    score = json.loads(python(referee, "score", task, output).splitlines()[1])
    assert score["kept"] >= kept
    assert score["bytes"] <= most_bytes
    assert score["kl"] <= most_kl


def test_every_failing_case_passes_with_its_weights_quantized(shared, tmp_path):
    cases = sorted(path.parent for path in shared.glob("cases/*/model.tflite"))
    assert cases
    for case in cases:
        output = tmp_path / f"{case.name}.tflite"
        card = quantize(case / "model.tflite", output, "-p", "int8", "--data", case / "samples.npz")
        python(shared / "tools/cases.py", case, output)
        assert card["weights"] == {"int8": 1.0}
        before, after = (
            [content for _, content in read_model(path).packed_files]
            for path in (case / "model.tflite", output)
        )
        assert before == after


@pytest.mark.parametrize(
    "name",
    [
        "autoencoder",
        "denoiser-lstm",
        "dscnn-hybrid",
        "face-detector-fp16",
        "ssd-uint8",
        "text-embedding",
        "yamnet",
    ],
)
def test_other_structures_give_verified_models(shared, tmp_path, name):
    source = shared / f"zoo/shapes/{name}.tflite"
    assert quantize(source, tmp_path / "dynamic.tflite", "-p", "dynamic")["quality"] >= 0.9
    ports = read_model(source).input_ports()
    np.savez(
        tmp_path / "x.npz",
        **dict(
            zip(
                (p.name for p in ports),
                map(np.stack, zip(*made_up_samples(ports, 24), strict=True)),
                strict=True,
            )
        ),
    )
    assert (
        quantize(source, tmp_path / "int8.tflite", "-p", "int8", "--data", tmp_path / "x.npz")["quality"]
        >= 0.9
    )
