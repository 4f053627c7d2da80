"""What is built from narrow samples holds in other conditions, and the card says how well."""

import json

import numpy as np
import pytest

import edgeq
from edgeq.card import rounded_down
from edgeq.cli.main import main
from edgeq.errors import TargetError
from edgeq.formats.tflite.builder import GraphBuilder
from edgeq.quantizer.conditions import Verifier
from tests.quantizing import quantize, run
from tests.scenes import SIDE, at_night, feature_model, frames, photos, prepared
from tests.tiny_models import bias, save, weights

DAY, NIGHT = prepared(photos(32, seed=500)), prepared(at_night(photos(48)))
NOT_WIDENED = {"widen": 0}


def error_on(inputs, result):
    (wanted,), (got,) = (run(path, {"x": inputs}) for path in (result.source, result.path))
    return np.linalg.norm(wanted - got) / np.linalg.norm(wanted)


def test_a_model_built_at_night_holds_by_day_and_its_recipe_replays(tmp_path):
    result = quantize(tmp_path, feature_model(), "int8", {"x": NIGHT})
    card = result.outcome.card
    assert error_on(DAY, result) < 0.05 and card.shifted_quality > 0.9 and card.scenes == 12
    assert result.recipe["widen"] == 0.5 and "altered or drawn" in result.notes
    again = quantize(tmp_path, result.source, "int8", {"x": NIGHT}, rules=result.outcome.recipe)
    assert again.path.read_bytes() == result.path.read_bytes()


def test_compare_names_the_condition_in_which_any_file_fails(tmp_path, capsys):
    narrow = quantize(tmp_path, feature_model(), "int8", {"x": NIGHT}, rules=NOT_WIDENED, min_quality=0)
    assert error_on(DAY, narrow) > 0.3
    np.savez(data := tmp_path / "night.npz", x=NIGHT)
    assert main(["compare", str(narrow.source), str(narrow.path), "--data", str(data), "--json"]) == 0
    printed = capsys.readouterr()
    source, card = json.loads(printed.out)["cards"]
    assert (source["shifted_quality"], card["scenes"], card["worst_condition"]) == (1, 48, "bright light")
    assert card["quality"] > 0.95 and card["shifted_quality"] < 0.7
    assert f"keeps {rounded_down(card['shifted_quality']):.3f} with bright light" in printed.err


def test_the_floor_applies_to_the_worst_condition(tmp_path):
    with pytest.raises(TargetError, match=r"\(with bright light\), under the floor"):
        quantize(tmp_path, feature_model(), "int8", {"x": NIGHT}, rules=NOT_WIDENED, strict=True)
    raised = quantize(tmp_path, feature_model(), "int8", {"x": NIGHT}, rules=NOT_WIDENED)
    assert "raised to hold the quality floor" in raised.notes and error_on(DAY, raised) < 0.1


def test_frames_of_one_scene_do_not_narrow_the_interval(tmp_path):
    built = quantize(tmp_path, feature_model(), "int8", {"x": DAY})
    few, many = (
        edgeq.compare(built.source, built.path, data=prepared(frames(count))).cards[1] for count in (16, 256)
    )
    assert (few.scenes, many.scenes, many.samples) == (1, 1, 256)
    assert many.quality - many.quality_low > 0.6 * (few.quality - few.quality_low) > 0


def listener(length=256):
    rng, net = np.random.default_rng(0), GraphBuilder()
    x = net.dense(net.input("x", (1, length)), weights(rng, 64, length), 0 * bias(rng, 64), activation="relu")
    return net.model(y=net.dense(x, weights(rng, 24, 64), 0 * bias(rng, 24)))


def test_quiet_sound_is_widened_to_louder_sound(tmp_path):
    sound = np.random.default_rng(1).normal(0, 0.02, (64, 256)).astype(np.float32)
    widened = quantize(tmp_path, listener(), "int8", {"x": sound})
    narrow = quantize(tmp_path, listener(), "int8", {"x": sound}, rules=NOT_WIDENED, min_quality=0)
    assert error_on(6 * sound, widened) < 0.1 < 0.4 < error_on(6 * sound, narrow)
    assert narrow.outcome.card.worst_condition == "a higher level"


def test_widening_mends_a_condition_without_raising_a_layer(tmp_path):
    rows = np.random.default_rng(1).uniform(-3, 3, (96, 32)).astype(np.float32)
    result = quantize(tmp_path, listener(32), "int8", {"x": rows}, strict=True)
    assert result.recipe["widen"] == 0.5 and "missed the floor" in result.notes
    assert error_on(1.5 * rows, result) < 0.05


def test_the_figure_of_a_mended_build_is_from_samples_that_did_not_choose_it(tmp_path, monkeypatch):
    looks, quality_of = [], Verifier.quality_of

    def watched(verifier, model):
        quality = quality_of(verifier, model)
        if model is not verifier.reference.source:
            looks.append((set(verifier.reference.samples.indices.tolist()), quality))
        return quality

    monkeypatch.setattr(Verifier, "quality_of", watched)
    card = quantize(
        tmp_path, feature_model(), "int4", {"x": prepared(photos(96))}, min_quality=0.95
    ).outcome.card
    (whole, first), *choosing, (reporting, reported) = looks
    assert first.worst < 0.95 <= card.quality == reported.value and card.samples == len(reporting) == 16
    assert choosing and all(samples == whole - reporting for samples, _ in choosing)


def test_kept_inputs_add_to_the_samples_and_are_a_condition(tmp_path):
    np.savez(kept := tmp_path / "kept.npz", x=prepared(photos(32)))
    options = {"rules": NOT_WIDENED, "min_quality": 0, "kept": str(kept)}
    result = quantize(tmp_path, feature_model(), "int8", {"x": NIGHT}, **options)
    assert error_on(DAY, result) < 0.05 and result.outcome.card.samples == 12
    np.savez(kept, x=at_night(at_night(frames(32))) / np.float32(255))
    result = quantize(tmp_path, feature_model(), "int8", {"x": DAY}, **options)
    assert error_on(DAY, result) < 0.05 and result.outcome.card.worst_condition == "kept inputs"


def test_a_metric_that_takes_labels_gets_them_under_every_condition(tmp_path):
    def metric(source, variant, label):
        return 1 / (1 + np.abs(source - variant).mean()) + 0 * int(label)

    source = save(feature_model(), tmp_path / "model.tflite")
    data = {"x": NIGHT, "y": np.arange(len(NIGHT)) % 5}
    assert edgeq.quantize(source, precision="mixed8_16", data=data, metric=metric).shifted_quality > 0.9


def test_made_up_inputs_have_no_scenes_and_no_conditions(tmp_path):
    card = quantize(tmp_path, feature_model(), "fp16", calibrate=False).outcome.card
    assert (card.scenes, card.shifted_quality, card.worst_condition) == (None, None, None)


def onnx_model(folder, window):
    onnx, side = pytest.importorskip("onnx"), SIDE - window + 1
    model = onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["" : 17]>
    net (float[1,3,{SIDE},{SIDE}] x) => (float[1,16,{side},{side}] y) <float low = {{0}}, float high = {{6}}>
    {{ h = Conv(x, a)  r = Clip(h, low, high)  y = Conv(r, b) }}""")
    rng = np.random.default_rng(0)
    for name, shape in {"a": (16, 3, window, window), "b": (16, 16, 1, 1)}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights(rng, *shape, gain=5), name))
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


def test_an_onnx_model_built_at_night_holds_by_day(tmp_path):
    source = onnx_model(tmp_path, window=3)
    result = edgeq.quantize(source, tmp_path / "int8.onnx", precision="int8", data=NIGHT, task="signal")
    assert "widen: 0.5" in result.recipe and result.shifted_quality > 0.9
    assert edgeq.compare(source, result.path, data=DAY, task="signal").cards[1].quality > 0.95


def test_an_onnx_range_never_reaches_past_a_clip(tmp_path):
    """The runtime could then not fuse the Clip, which doubles the latency."""
    onnx = pytest.importorskip("onnx")
    source = onnx_model(tmp_path, window=SIDE)
    graph = onnx.load_from_string(
        edgeq.quantize(source, precision="int8", data=NIGHT, min_quality=0).content
    ).graph
    (clipped,) = (node.output[0] for node in graph.node if node.op_type == "Clip")
    (scale,) = (node.input[1] for node in graph.node if node.input[0] == clipped)
    (step,) = (onnx.numpy_helper.to_array(each) for each in graph.initializer if each.name == scale)
    assert 5 < 255 * step < 6.001
