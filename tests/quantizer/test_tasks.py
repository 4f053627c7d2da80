"""Real models and files, from the samples to the card."""

import json

import numpy as np
import pytest

import edgeq
from edgeq.cli.main import main
from edgeq.formats.tflite.builder import GraphBuilder
from edgeq.quantizer import verify
from edgeq.quantizer.backends import open_model
from edgeq.quantizer.inputs import checked_samples
from edgeq.quantizer.request import Request
from tests.quantizing import quantize
from tests.tiny_models import save, weights
from tests.vision_models import BY_255, detector, write_photos


def test_a_detector_is_judged_by_its_map_on_every_photo_of_eval(tmp_path, capsys):
    data, evaluation = write_photos(tmp_path / "data", 16), write_photos(tmp_path / "eval", 60, seed=1)
    words = ["quantize", save(detector(), tmp_path / "m.tflite"), "-o", tmp_path / "q.tflite", "-p", "int8"]
    words += ["--data", data, "--eval", evaluation, "--image-mean", 0, "--image-std", 255, "--effort", "fast"]
    assert main([*map(str, words), "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["metric"], result["quality_basis"], result["samples"]) == ("map", "labels", 60)
    assert result["quality"] > 0.99


def test_samples_beyond_those_kept_in_memory_count_the_same(tmp_path, monkeypatch):
    source, blind_to_green = (
        open_model(save(detector(gains), tmp_path / f"{gains[1]}.tflite")) for gains in ((25, 25), (25, 0))
    )
    request = Request("", **BY_255)
    samples = checked_samples(str(write_photos(tmp_path / "photos", 30)), source, request)
    whole = verify.Reference.of(source, samples, request).quality_of(blind_to_green)
    monkeypatch.setattr(verify, "KEPT_BYTES", 1)
    monkeypatch.setattr(verify, "EVIDENCE_VALUES", 1)
    streamed = verify.Reference.of(source, samples, request)
    assert len(streamed.kept) < 10 and streamed.quality_of(blind_to_green) == whole
    assert (whole.value, whole.samples) == (0.5, 30)


@pytest.mark.parametrize("preparation", [{}, BY_255])
def test_labels_show_a_wrong_mean_and_scale_and_the_flags_are_named(tmp_path, preparation):
    model, photos = save(detector(), tmp_path / "m.tflite"), write_photos(tmp_path / "photos", 16)
    notes = " ".join(map(str, edgeq.compare(model, model, data=photos, **preparation).notes))
    assert ("with --image-mean 0 --image-std 255, and 0.00" in notes) == (not preparation)


def test_a_callable_serves_as_the_metric(tmp_path):
    source, other = (save(detector((25, gain)), tmp_path / f"{gain}.tflite") for gain in (25, 0))

    def objects_found(source, variant):
        return (variant[1] > 0.5).sum()

    photos = write_photos(tmp_path / "photos", 8)
    card = edgeq.compare(source, other, data=photos, metric=objects_found, **BY_255).cards[1]
    assert (card.metric, card.quality) == ("objects_found", round(8 / 12, 4))


def test_a_wake_word_that_never_fires_is_judged_by_what_enters_its_sigmoid(tmp_path):
    rng, net = np.random.default_rng(0), GraphBuilder()
    x = net.dense(net.input("x", (1, 64)), weights(rng, 64, 64), None, activation="relu")
    x = net.dense(x, weights(rng, 64, 64)[:1] * 3, np.float32([-30]))
    result = quantize(tmp_path, net.model(heard=net.add("LOGISTIC", [x], x.shape)), "int4", min_quality=0)
    card = result.outcome.card
    assert 0.95 < card.quality < 0.9995 and card.divergence > 0 and card.quality_low == 0
