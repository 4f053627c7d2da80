import zipfile
from dataclasses import replace

import numpy as np
import pytest

from edgeq.bundled import bundled_folder
from edgeq.card import PRECISIONS
from edgeq.errors import EdgeqError, InputError, TargetError
from edgeq.formats.meter_digits import draw_digits
from edgeq.formats.tflite.builder import GraphBuilder
from edgeq.formats.tflite.reader import read_model
from edgeq.quantizer.tflite.lowering.selftest import SelfTest
from edgeq.runtime.interpreter import Session
from tests.quantizing import quantize, run
from tests.tiny_models import bias, classifier, fragile_classifier, images, weights

METER = bundled_folder("demo") / "meter.tflite"
DIGITS = dict(zip("xy", draw_digits(160, seed=1), strict=True))
UNSEEN = {"x": draw_digits(200, seed=2)[0]}
IMAGES = {"x": images(48)}


def divergence(result):
    (p,), (q,) = (np.maximum(run(path, UNSEEN), 1e-9) for path in (METER, result.path))
    return np.mean(np.sum(p * np.log(p / q), -1))


def every_layer(**settings):
    return {"layers": [{"name": "*"} | settings]}


@pytest.mark.parametrize("precision", PRECISIONS)
def test_a_variant_is_a_smaller_drop_in_and_its_recipe_replays(tmp_path, precision):
    labelled = (zipfile.ZipInfo("labels.txt"), b"a\nb\nc\nd\n")
    model = replace(classifier(), metadata=(("note", b"kept"),), packed_files=(labelled,))
    result = quantize(tmp_path, model, precision, IMAGES)
    before, after = Session(result.source), Session(result.path)
    assert (before.inputs, before.outputs) == (after.inputs, after.outputs)
    assert before.interpreter.get_signature_list() == after.interpreter.get_signature_list()
    assert result.model.metadata == model.metadata
    assert zipfile.ZipFile(result.path).read("labels.txt") == labelled[1]
    assert result.path.stat().st_size < 0.55 * result.source.stat().st_size
    assert result.worst_db() > 22
    replayed = quantize(tmp_path, result.source, precision, IMAGES, rules=result.outcome.recipe)
    assert replayed.path.read_bytes() == result.path.read_bytes()


def test_each_rounding_method_does_better_than_the_last(tmp_path):
    def rounded(method, **recipe):
        rules = every_layer(method=method, weights="int4") | recipe
        return divergence(quantize(tmp_path, METER, "int4", DIGITS, rules=rules, min_quality=0))

    plain = rounded("nearest", correct_bias=False, equalise="none")
    assert plain > rounded("mse") > 2 * rounded("gptq")


@pytest.mark.parametrize("effort", ["normal", "best"])
def test_the_memory_budget_does_not_change_the_bytes(tmp_path, effort):
    options = {"effort": effort, "strict": True, "min_quality": 0}
    # With room for every sample's activations, for a few, and for none.
    builds = [
        quantize(tmp_path, classifier(), "int4", IMAGES, memory_bytes=n, **options) for n in (None, 10**6, 1)
    ]
    assert len({each.path.read_bytes() for each in builds}) == 1


def test_bias_correction_helps_with_no_samples(tmp_path):
    def without_samples(**recipe):
        return divergence(
            quantize(tmp_path, METER, "int4", DIGITS, calibrate=False, rules=recipe, min_quality=0)
        )

    assert without_samples(correct_bias=True) < without_samples(correct_bias=False)


@pytest.mark.parametrize("kind", ["weights", "int8"])
def test_equalisation_rescues_channels_of_unlike_size(tmp_path, kind):
    rng, net, sizes = np.random.default_rng(0), GraphBuilder(), np.geomspace(0.03, 30, 32, dtype=np.float32)
    x = net.dense(
        net.input("x", (4, 16)), weights(rng, 32, 16) * sizes[:, None], bias(rng, 32) * sizes, "relu"
    )
    model = net.model(y=net.dense(x, weights(rng, 16, 32) / sizes, bias(rng, 16)))
    plain, equalised = (
        quantize(tmp_path, model, "int8", rules={"equalise": how}, min_quality=0) for how in ("none", kind)
    )
    assert equalised.worst_db() > plain.worst_db() + 10


def test_a_higher_target_or_a_larger_limit_buys_a_better_model(tmp_path):
    small, large = (quantize(tmp_path, METER, "mixed4_8", DIGITS, target_quality=q) for q in (0.8, 1.0))
    sizes = [result.path.stat().st_size for result in (small, large)]
    limited = quantize(tmp_path, METER, "mixed4_8", DIGITS, max_bytes=sum(sizes) // 2)
    assert sizes[0] < limited.path.stat().st_size <= sum(sizes) // 2 < sizes[1]
    assert divergence(small) > divergence(limited) > divergence(large)


def test_mixed8_16_widens_layers_to_reach_its_target(tmp_path):
    plain, mixed = (
        quantize(tmp_path, classifier(), p, IMAGES, target_quality=1 - 1e-9) for p in ("int8", "mixed8_16")
    )
    assert mixed.worst_db() > plain.worst_db() + 6


def test_a_size_that_cannot_be_met_is_refused(tmp_path):
    with pytest.raises(TargetError, match="max-size"):
        quantize(tmp_path, classifier(), "int8", IMAGES, max_bytes=5000)


def model_with_one_touchy_layer():
    """Its second layer takes the small difference of two large inputs."""
    rng, net = np.random.default_rng(0), GraphBuilder()
    x, offset = net.input("x", (1, 16)), net.input("offset", (1, 16))
    other = net.dense(offset, weights(rng, 16, 16), bias(rng, 16))
    touchy = net.dense(x, np.eye(16, dtype=np.float32) - 1 / 16, bias(rng, 16))
    samples = {
        "x": rng.uniform(-1, 1, (48, 16)) + rng.uniform(-500, 500, (48, 1)),
        "offset": rng.uniform(-1, 1, (48, 16)),
    }
    return net.model(calm=other, touchy=touchy), samples


def test_a_missed_floor_raises_only_the_layer_at_fault_and_names_it(tmp_path):
    model, samples = model_with_one_touchy_layer()
    result = quantize(tmp_path, model, "int8", samples)
    assert "for touchy: raised to hold the quality floor" in result.notes
    assert "calm" not in result.notes
    assert result.worst_db() > 20


def test_strict_forbids_raising(tmp_path):
    model, samples = model_with_one_touchy_layer()
    with pytest.raises(TargetError, match="Drop --strict"):
        quantize(tmp_path, model, "int8", samples, strict=True)


def test_a_model_that_no_rounding_suits_is_refused(tmp_path):
    with pytest.raises(TargetError, match="under the floor"):
        quantize(tmp_path, fragile_classifier(), "int8", IMAGES)


@pytest.mark.parametrize("io", ["int8", "uint8"])
def test_strict_with_integer_ports_has_no_float_tensor(tmp_path, io):
    result = quantize(tmp_path, classifier(), "int8", IMAGES, strict=True, io=io)
    graph = result.model.main
    assert {t.type for t in graph.tensors} <= {"int8", "int32", io}
    assert [(t.name, t.type) for t in (*graph.inputs, *graph.outputs)] == [("image", io), ("scores", io)]
    assert ("QUANTIZE" in result.kinds) == (io == "uint8")
    assert result.worst_db() > 22


@pytest.mark.parametrize(
    ("first", "io"),
    [
        ("fp16", None),
        ("dynamic", None),
        ("int8", None),
        ("int8", "int8"),
        ("int8", "uint8"),
        ("int16", None),
        ("int4", None),
    ],
)
@pytest.mark.parametrize("second", ["int8", "int4"])
def test_a_quantized_source_is_quantized_again_with_its_ports(tmp_path, first, io, second):
    source = quantize(tmp_path, classifier(), first, IMAGES, io=io, strict=True).path
    result = quantize(tmp_path, source, second, IMAGES)
    before, after = Session(source), Session(result.path)
    assert (before.inputs, before.outputs) == (after.inputs, after.outputs)
    assert second in result.weight_types()
    assert result.worst_db() > 20


def test_a_relu_that_the_converter_left_to_the_range_is_restored(tmp_path):
    model = quantize(tmp_path, classifier(), "int8", IMAGES, strict=True, io="int8").model
    bare = [
        op.with_options(FusedActivationFunction=0) if "CONV" in op.kind else op for op in model.main.operators
    ]
    result = quantize(
        tmp_path,
        model.with_main(model.main.with_operators(bare)),
        "dynamic",
        IMAGES,
        io="float32",
        min_quality=0,
    )
    assert [port.type for port in result.model.main.inputs] == ["float32"]
    assert result.worst_db() > 25


def test_without_samples_quality_is_marked_as_made_up(tmp_path):
    assert (
        quantize(tmp_path, classifier(), "dynamic", calibrate=False).outcome.card.quality_basis
        == "made-up inputs"
    )


def test_the_samples_set_aside_take_no_part_in_the_build(tmp_path):
    results = []
    for seed in (5, 6):
        np.savez(tmp_path / "eval.npz", x=draw_digits(40, seed)[0])
        rules = {
            "pointwise_as_dense": True,
            "layers": [{"name": "conv_2d_0", "activations": "float", "weights": "int8"}],
        }
        results.append(
            quantize(tmp_path, METER, "mixed4_8", DIGITS, eval=str(tmp_path / "eval.npz"), rules=rules)
        )
    assert results[0].path.read_bytes() == results[1].path.read_bytes()
    assert results[0].outcome.card.divergence != results[1].outcome.card.divergence


def test_a_sample_of_no_weight_does_not_stretch_the_ranges(tmp_path):
    x = images(48)
    x[::4] *= 1000
    result = quantize(
        tmp_path, classifier(), "int8", {"x": x, "weights": np.arange(48) % 4}, strict=True, io="int8"
    )
    assert result.model.main.inputs[0].quantization.scale[0] < 0.01


def test_rules_choose_bits_granularity_and_float_layers(tmp_path):
    rules = [
        {"operator": "conv_2d", "granularity": "tensor", "scheme": "symmetric"},
        {"name": "depthwise*", "weights": "float"},
        {"operator": "FULLY_CONNECTED", "weights": 4, "activations": "dynamic", "granularity": "group"},
    ]
    result = quantize(
        tmp_path, classifier(), "int8", IMAGES, rules={"layers": rules, "pointwise_as_dense": "off"}
    )
    last = {op.kind: op for op in result.model.main.operators}
    assert last["CONV_2D"].inputs[1].quantization.scale.size == 1
    assert last["CONV_2D"].outputs[0].quantization.zero_point[0] == 0
    assert last["DEPTHWISE_CONV_2D"].inputs[1].type == "float32"
    assert (
        last["FULLY_CONNECTED"].inputs[1].type,
        last["FULLY_CONNECTED"].inputs[1].quantization.group_size,
    ) == ("int4", 32)
    assert result.worst_db() > 20


def test_a_rule_that_matches_nothing_names_its_line_and_the_nearest_layer(tmp_path):
    with pytest.raises(InputError, match=r"line 2: no layer matches 'conv2d_3'.*conv_2d_3"):
        quantize(
            tmp_path, classifier(), "int8", IMAGES, rules="layers:\n- name: conv2d_3\n  weights: float\n"
        )


def test_entropy_over_the_threshold_marks_a_layer_as_sensitive(tmp_path):
    marked, unmarked = (
        quantize(tmp_path, classifier(), "int8", IMAGES, calibrator="entropy", rules={"sensitive_kl": kl})
        for kl in (0, 100)
    )
    assert "sensitive" in marked.notes
    assert "sensitive" not in unmarked.notes


def test_a_precision_that_the_runtime_cannot_run_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(SelfTest, "runs", lambda self, kind, layer: layer.weights != "int4")
    with pytest.raises(EdgeqError, match="cannot run these layers as int4"):
        quantize(tmp_path, classifier(), "int4", IMAGES)


def test_the_report_stands_alone_and_shows_layer_names_as_text(tmp_path):
    graph = read_model(METER).main
    inner = graph.operators[1].outputs[0]
    model = read_model(METER).with_main(
        graph.substituted({inner: replace(inner, name="<script>alert(1)</script>")})
    )
    quantize(tmp_path, model, "int8", DIGITS, effort="fast", report=tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "&lt;script&gt;alert(1)" in page
    assert not any(word in page for word in ("<script", "src=", "href="))
    assert page.count("<circle") == 2 * 5
    assert 'class="clip"' in page


def test_rules_that_undo_the_precision_get_a_warning(tmp_path):
    assert (
        "no layer with int4"
        in quantize(tmp_path, classifier(), "int4", rules=every_layer(weights="int8")).notes
    )
