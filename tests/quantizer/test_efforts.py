"""What an effort spends: the default stops once more samples would change little."""

import numpy as np
import pytest

from edgeq.formats.samples import Samples
from edgeq.formats.tflite.builder import GraphBuilder
from edgeq.kernels import calibrators, moments
from edgeq.kernels.parallel import in_threads
from edgeq.progress import Progress, StageClock
from edgeq.quantizer import handlers
from edgeq.quantizer.backends import open_model
from edgeq.quantizer.efforts import EFFORT
from edgeq.quantizer.float_graph import Part
from edgeq.quantizer.jobs import BuildJob
from edgeq.quantizer.methods import observe, sequential
from edgeq.quantizer.methods.observe import Context, observe_channels
from edgeq.quantizer.methods.replay import Replay
from edgeq.quantizer.optional import OptionalPasses
from edgeq.quantizer.request import Request
from edgeq.quantizer.tflite.float_graph import TFLiteGraph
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


def test_only_the_effort_decides_what_is_spent_whatever_else_a_recipe_says(tmp_path):
    calibrated, verified, outcome = samples_used(tmp_path)
    first = outcome.path.read_bytes()
    old = "version: 1\nequalise: int8\nranges: calibrated\nsensitive_kl: 0.1\n"
    for text in (old, f"{old}shortcuts: off"):
        (tmp_path / "recipe.yaml").write_text(text)
        *used, outcome = samples_used(tmp_path, recipe=str(tmp_path / "recipe.yaml"))
        assert used == [calibrated, verified] and outcome.path.read_bytes() == first
    assert "no effect on this model, and are not saved: shortcuts." in " ".join(map(str, outcome.notes))
    assert "shortcuts" not in outcome.recipe


def test_the_best_effort_calibrates_and_verifies_on_every_sample(tmp_path):
    assert samples_used(tmp_path, effort="best")[:2] == (900, 300)


@pytest.mark.parametrize(("precision", "pictures"), [("int8", 32), ("int4", 64)])
def test_finer_weights_are_rounded_from_fewer_pictures(tmp_path, monkeypatch, precision, pictures):
    net, rng, counts = GraphBuilder(), np.random.default_rng(0), []
    x = net.conv(
        net.input("x", (1, 32, 32, 16)), weights(rng, 32, 3, 3, 16), bias(rng, 32), activation="relu"
    )
    model = net.model(y=net.global_mean(net.conv(x, weights(rng, 32, 1, 1, 32), bias(rng, 32))))
    values = Replay.values

    def counted(replay, wanted, count):
        counts.append(count)
        return values(replay, wanted, count)

    monkeypatch.setattr(Replay, "values", counted)
    result = quantize(tmp_path, model, precision, random_samples(model, 120), min_quality=0)
    assert set(counts) == {pictures}
    assert result.worst_db() > (30 if precision == "int8" else 15)


def test_calibrating_goes_on_while_the_ranges_still_grow(tmp_path):
    source = open_model(save(small_model(), tmp_path / "source.tflite"))
    graph = TFLiteGraph.of(source, OptionalPasses())

    def samples_seen(gains):
        events = []
        samples = Samples(lambda n: [STEADY[n : n + 1] * gains[n]], np.arange(len(gains)))
        observe_channels(Context(EFFORT["normal"], 1, None, events.append, OptionalPasses()), graph, samples)
        return len(events)

    assert samples_seen(np.ones(512, "f4")) < 256
    assert samples_seen(np.linspace(1, 100, 512, dtype="f4")) == 512


@pytest.mark.parametrize("held_bytes", [0, 2_000, 10**6])
def test_a_replay_gives_the_same_values_however_many_samples_it_holds(tmp_path, held_bytes):
    net, rng = GraphBuilder(), np.random.default_rng(0)
    first = net.conv(net.input("x", (1, 4, 4, 8)), weights(rng, 8, 1, 1, 8), bias(rng, 8))
    second = net.conv(first, weights(rng, 8, 3, 3, 8), bias(rng, 8))
    third = net.add("ADD", [first, second], first.shape, "AddOptions")
    model = open_model(save(net.model(y=net.global_mean(third)), tmp_path / "source.tflite"))
    graph = TFLiteGraph.of(model, OptionalPasses())
    samples, network = Samples(lambda n: [STEADY[n : n + 1]], np.arange(12)), graph.network
    results = tuple(node.outputs[0] for node in network.nodes)
    whole = graph.parts()(Part(0, len(results), network.inputs, results), samples.inputs(0), 1)
    expected = [whole.run(inputs) for inputs in samples]

    replay = Replay(network, graph.parts(), samples, held_bytes, threads=1)
    for layer, count in [(0, 2), (0, 4), (1, 3), (2, 12), (0, 5)]:
        values = list(replay.values(results[layer], count))
        np.testing.assert_array_equal(values, [each[layer] for each in expected[:count]])


def test_the_result_does_not_depend_on_the_threads(tmp_path, monkeypatch):
    used = set()

    def watched(module):
        def counted(tasks, threads):
            used.update([module] if min(threads, len(tasks)) > 1 else [])
            return in_threads(tasks, threads)

        monkeypatch.setattr(module, "in_threads", counted)

    for module in (observe, sequential):
        watched(module)
        monkeypatch.setattr(module, "WORTH_THREADS", 0)
    watched(moments)
    one = quantize(tmp_path, small_model(), "int4", strict=True, min_quality=0, threads=1)
    assert not used
    four = quantize(tmp_path, small_model(), "int4", strict=True, min_quality=0, threads=4)
    assert used == {observe, sequential, moments}
    assert one.path.read_bytes() == four.path.read_bytes()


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
