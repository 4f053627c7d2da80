"""Planning is a function of the CPU's profile, and of no stopwatch."""

import gc
import weakref

import numpy as np
import pytest

from edgeq.formats.tflite.builder import GraphBuilder
from edgeq.quantizer import costs, handlers
from edgeq.quantizer.graph_backend import GraphBackend
from edgeq.quantizer.jobs import BuildJob
from edgeq.quantizer.request import Request
from edgeq.quantizer.tflite import traits
from edgeq.quantizer.verify import Reference
from edgeq.runtime.timing import Timing
from edgeq.spec import Spec
from tests.quantizer.test_pipeline import model_with_one_touchy_layer
from tests.quantizing import quantize
from tests.tiny_models import bias, classifier, save, weights


def layer_types(result):
    layers = [op for op in result.model.main.operators if len(op.inputs) == 3]
    return [(op.kind, op.inputs[0].type) for op in layers]


def test_with_no_clear_gain_the_model_is_the_plain_one(tmp_path, faster_here):
    faster_here.clear()
    result = quantize(tmp_path, classifier(), "int8", effort="fast")
    assert [type for _, type in layer_types(result)] == ["int8"] * 4 + ["float32"]
    assert not result.recipe["pointwise_as_dense"]


@pytest.mark.parametrize(
    ("trait", "precision", "position", "became"),
    [
        (traits.FLOAT_FIRST_LAYERS[3], "int8", 0, ("CONV_2D", "float32")),
        (traits.FLOAT_FIRST_LAYERS[16], "int8", 1, ("DEPTHWISE_CONV_2D", "float32")),
        (traits.as_dense("int4/int8"), "int4", 2, ("FULLY_CONNECTED", "int8")),
        (traits.DYNAMIC_4_BITS, "int4", 2, ("FULLY_CONNECTED", "float32")),
    ],
)
def test_a_trait_makes_its_rewrite_and_the_recipe_repeats_it_on_another_cpu(
    tmp_path, faster_here, trait, precision, position, became
):
    def built(**options):
        return quantize(tmp_path, classifier(), precision, effort="fast", min_quality=0, **options)

    faster_here.clear()
    assert layer_types(built())[position] != became
    faster_here.add(trait)
    result = built()
    assert layer_types(result)[position] == became
    faster_here.symmetric_difference_update(traits.TRAITS)
    assert built(rules=result.recipe).path.read_bytes() == result.path.read_bytes()


@pytest.mark.parametrize("precision", ["int8", "int4", "mixed8_16"])
def test_only_the_card_is_timed(tmp_path, monkeypatch, precision):
    timed = []

    def played(self, models, seconds_each):
        timed.append(len(models))
        return [Timing(1, 1, 1)] * len(models)

    monkeypatch.setattr(Reference, "time", played)
    model, samples = model_with_one_touchy_layer()
    result = quantize(tmp_path, model, precision, samples)
    assert "raised" in result.notes and timed == [2]


def test_a_float_layer_costs_its_arithmetic_only_where_integers_are_faster(tmp_path, faster_here):
    source = save(classifier(), tmp_path / "source.tflite")

    def added():
        backend = handlers.backend_for(source).start(Request(str(source)), tmp_path, lambda progress: None)
        wide, depthwise = (
            backend.costs.added_in_float(name) for name in ("conv_2d_3", "depthwise_conv_2d_1")
        )
        return wide / depthwise

    with_gain = added()
    faster_here.remove(costs.INTEGERS)
    assert with_gain > 10 * added()


def test_a_job_lets_go_of_what_an_earlier_spec_calibrated(tmp_path, monkeypatch):
    net, rng = GraphBuilder(), np.random.default_rng(0)
    x = net.conv(net.input("x", (1, 64, 64, 3)), weights(rng, 16, 3, 3, 3), bias(rng, 16), 2, "relu")
    source = save(net.model(y=net.global_mean(x)), tmp_path / "source.tflite")
    np.save(tmp_path / "data.npy", rng.uniform(0, 1, (16, 64, 64, 3)).astype("f4"))
    backends, alive, measure = [], [], GraphBackend.measure

    def counting(backend, candidates):
        backends.append(weakref.ref(backend))
        alive.append(sum(each() is not None for each in backends))
        return measure(backend, candidates)

    monkeypatch.setattr(GraphBackend, "measure", counting)
    request = Request(str(source), str(tmp_path / "data.npy"), effort="fast", min_quality=0)
    specs = tuple(Spec("int8", scale=scale) for scale in (1, 0.85, 0.7))
    gc.disable()  # they must go at once, not at some later collection
    try:
        handlers.build(BuildJob(request, specs, tmp_path), lambda event: None)
    finally:
        gc.enable()
    assert alive == [1, 1, 1]


def test_a_setting_that_cannot_be_followed_is_reported_and_not_saved(tmp_path):
    rules = {"signed_weights": True, "layers": [{"name": "*", "method": "gptq"}]}
    result = quantize(tmp_path, classifier(), "dynamic", calibrate=False, rules=rules, min_quality=0)
    assert "'method: gptq' cannot be done for 5 layers, so it is 'nearest' there" in result.notes
    assert "are not saved: signed_weights." in result.notes
    assert "gptq" not in result.outcome.recipe and "signed_weights" not in result.recipe
