"""Default effort stops once more samples would change little, and older recipes still use them all."""

from dataclasses import replace

import numpy as np
import pytest
import yaml
from edgeq.quantizer.tflite.graph.observe import Context

from edgeq.formats.samples import open_samples
from edgeq.formats.tflite.builder import GraphBuilder
from edgeq.kernels import calibrators
from edgeq.progress import Progress, StageClock
from edgeq.quantizer import handlers
from edgeq.quantizer.backends import open_model
from edgeq.quantizer.efforts import EFFORT
from edgeq.quantizer.jobs import BuildJob
from edgeq.quantizer.request import Request
from edgeq.quantizer.tflite.lowering import sequential
from edgeq.spec import Spec
from tests.quantizing import quantize, random_samples
from tests.tiny_models import bias, save, weights

RNG = np.random.default_rng(0)
STEADY = RNG.uniform(-1, 1, (1200, 4, 4, 8)).astype(np.float32)


def small_model():
    net, rng = GraphBuilder(), np.random.default_rng(0)
    x = net.conv(net.input("x", (1, 4, 4, 8)), weights(rng, 16, 3, 3, 8), bias(rng, 16), activation="relu")
    return net.model(y=net.conv(x, weights(rng, 8, 1, 1, 16), bias(rng, 8)))


def samples_used(folder, **options):
    """For calibrating, and for verifying."""
    np.save(folder / "data.npy", STEADY)
    source, events = save(small_model(), folder / "source.tflite"), []
    request = Request(str(source), str(folder / "data.npy"), **{"target_quality": 0.95} | options)
    (outcome,) = handlers.build(BuildJob(request, (Spec("int8"),), folder), events.append).outcomes
    stages = [event.stage for event in events if isinstance(event, Progress)]
    return stages.count("int8: calibrating"), outcome.card.samples, outcome


def test_calibrating_and_verifying_stop_once_they_are_decided(tmp_path):
    calibrated, verified, _ = samples_used(tmp_path)
    assert calibrated < 512 and verified == 64


def test_verifying_goes_on_while_the_interval_holds_the_target(tmp_path):
    quality = samples_used(tmp_path)[2].card.quality
    assert samples_used(tmp_path, target_quality=quality)[1] > 64


def test_every_sample_given_for_verifying_counts(tmp_path):
    np.save(tmp_path / "eval.npy", -STEADY[:200])
    assert samples_used(tmp_path, eval=str(tmp_path / "eval.npy"))[1] == 200


def test_a_saved_recipe_that_is_silent_on_shortcuts_takes_none(tmp_path):
    recipe = yaml.safe_load(samples_used(tmp_path)[2].recipe)
    assert recipe.pop("shortcuts") is True
    (tmp_path / "recipe.yaml").write_text(yaml.safe_dump(recipe))
    assert samples_used(tmp_path, recipe=str(tmp_path / "recipe.yaml"))[:2] == (512, 300)


@pytest.mark.parametrize(
    ("precision", "task", "pictures"),
    [("int8", "classes", 8), ("int4", "classes", 48), ("int8", "signal", 48)],
)
def test_only_an_8_bit_classifier_is_rounded_from_a_few_pictures(
    tmp_path, monkeypatch, precision, task, pictures
):
    net, rng, counts = GraphBuilder(), np.random.default_rng(0), []
    x = net.conv(
        net.input("x", (1, 56, 56, 16)), weights(rng, 32, 3, 3, 16), bias(rng, 32), activation="relu"
    )
    model = net.model(y=net.global_mean(net.conv(x, weights(rng, 32, 1, 1, 32), bias(rng, 32))))
    values = sequential.Replay.values

    def counted(replay, wanted, count):
        counts.append(count)
        return values(replay, wanted, count)

    monkeypatch.setattr(sequential.Replay, "values", counted)
    result = quantize(tmp_path, model, precision, random_samples(model, 64), task=task, min_quality=0)
    assert set(counts) == {pictures}
    assert result.worst_db() > (30 if precision == "int8" else 15)


@pytest.mark.parametrize("task", ["classes", "signal"])
def test_large_pictures_are_no_reason_to_stop_calibrating_sooner(tmp_path, task):
    net, rng, events = GraphBuilder(), np.random.default_rng(0), []
    x = net.conv(net.input("x", (1, 160, 160, 4)), weights(rng, 4, 1, 1, 4), bias(rng, 4))
    source = save(net.model(y=net.global_mean(x)), tmp_path / "source.tflite")
    np.save(tmp_path / "data.npy", rng.uniform(-1, 1, (100, 160, 160, 4)).astype(np.float32))
    request = Request(str(source), str(tmp_path / "data.npy"), task=task, min_quality=0)
    handlers.build(BuildJob(request, (Spec("int8"),), tmp_path), events.append)
    stages = [event.stage for event in events if isinstance(event, Progress)]
    assert stages.count("int8: calibrating") == 75


@pytest.mark.parametrize("held_bytes", [0, 5_000, 10**6])
def test_a_replay_gives_the_same_values_however_many_samples_it_holds(tmp_path, held_bytes):
    net, rng = GraphBuilder(), np.random.default_rng(0)
    first = net.conv(net.input("x", (1, 4, 4, 8)), weights(rng, 8, 1, 1, 8), bias(rng, 8))
    second = net.conv(first, weights(rng, 8, 3, 3, 8), bias(rng, 8))
    third = net.conv(second, weights(rng, 8, 3, 3, 8), bias(rng, 8))
    model = open_model(save(net.model(y=net.global_mean(third)), tmp_path / "source.tflite"))
    np.save(tmp_path / "data.npy", STEADY[:12])
    samples, graph = open_samples(tmp_path / "data.npy", model.inputs), model.parsed.main
    context = Context(model.parsed, 1, lambda progress: None)
    results = [operator.outputs[0] for operator in graph.operators]
    whole = context.session(replace(graph, outputs=tuple(results)), samples.inputs(0))
    expected = [whole.run(inputs) for inputs in samples]

    budget = sequential.Budget(EFFORT["normal"], held_bytes, is_lean=True)
    replay = sequential.Replay(context, graph, samples, budget, lambda stretch: stretch)
    for layer, count in [(0, 2), (0, 4), (1, 3), (2, 12), (0, 5)]:
        values = list(replay.values(results[layer], count))
        np.testing.assert_allclose(values, [each[layer] for each in expected[:count]], atol=1e-5)


def test_the_result_does_not_depend_on_the_threads(tmp_path):
    one, two = (
        quantize(tmp_path, small_model(), "int4", strict=True, min_quality=0, threads=n) for n in (1, 2)
    )
    assert one.path.read_bytes() == two.path.read_bytes()


@pytest.mark.parametrize(("count", "is_clipped"), [(10**4, False), (10**7, True)])
def test_one_rare_peak_is_clipped_only_where_many_values_gain_by_it(count, is_clipped):
    peaks = np.stack([np.zeros((50, 8), np.float32), np.ones((50, 8), np.float32)], axis=1)
    peaks[7, 1, 3] = 3
    low, high = calibrators.by_peaks(peaks, count, calibrators.Target())
    assert low == 0 and high >= 1 and (high < 3) == is_clipped


def test_the_time_left_follows_the_pace_of_the_stage():
    clock = StageClock()
    updates = [("a", 0, 0), ("a", 1, 1), ("a", 4, 8), ("b", 5, 9)]
    left = [clock.timed(Progress(stage, done, 10), now).seconds_left for stage, done, now in updates]
    assert left == [None, None, 12, None]
