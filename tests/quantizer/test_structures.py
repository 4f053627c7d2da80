"""Models that are not one static graph: signatures, loops, branches, state and free axes."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import edgeq
from edgeq.errors import InputError
from edgeq.formats.tflite.builder import GraphBuilder
from edgeq.formats.tflite.graph import Graph, Model, Operator, Signature, Tensor, constant
from edgeq.policy.ladder import ladder_of
from edgeq.quantizer.backends import open_model
from edgeq.quantizer.inputs import open_inputs
from edgeq.quantizer.methods import calibration, observe
from edgeq.quantizer.request import Request
from edgeq.runtime.interpreter import runtime_module
from edgeq.spec import Spec
from tests.quantizing import build, quantize
from tests.tiny_models import bias, save, weights

RNG = np.random.default_rng(0)
X = RNG.uniform(-1, 1, (48, 32)).astype(np.float32)
SHARED = weights(RNG, 128, 32)
CASES = ["conv-3d", "lstm-loop", "placeholder-length", "scalar-axis-mean", "two-signatures"]


def two_layers(name="x", first=SHARED, outputs=32):
    net = GraphBuilder()
    hidden = net.dense(net.input(name, (1, 32)), first.copy(), None, "relu")
    return net.model(y=net.dense(hidden, weights(RNG, outputs, 128), bias(RNG, outputs))).main


def two_signatures(second_input="x"):
    graphs = two_layers(outputs=8), two_layers(second_input, outputs=16)
    names = ("classify", "x"), ("embed", second_input)
    return Model(graphs, tuple(Signature(key, n, ((x, 0),), (("y", 0),)) for n, (key, x) in enumerate(names)))


def decibels(wanted, got):
    return 10 * np.log10(np.sum(np.square(wanted)) / np.sum(np.square(np.subtract(wanted, got))))


def signature_db(source, variant, key, name, values):
    interpreters = [runtime_module().Interpreter(model_path=str(path)) for path in (source, variant)]
    runners = [interpreter.get_signature_runner(key) for interpreter in interpreters]
    return decibels(*([run(**{name: x[None]})["y"] for x in values] for run in runners))


@pytest.mark.parametrize("precision", ["int8", "dynamic", "fp16"])
def test_each_signature_is_quantized_and_shared_weights_are_stored_once(tmp_path, precision):
    result = quantize(tmp_path, two_signatures(), precision, {"x": X})
    code_bytes = 2 if precision == "fp16" else 1
    assert result.path.stat().st_size < code_bytes * 128 * (32 + 8 + 16) + 5000 < code_bytes * 128 * 96
    assert all(signature_db(result.source, result.path, key, "x", X) > 30 for key in ("classify", "embed"))


@pytest.mark.parametrize("names", [("x", "z"), ("classify/x", "embed/z")])
def test_each_signature_is_calibrated_on_its_own_samples(tmp_path, names):
    result = quantize(
        tmp_path, two_signatures("z"), "int8", dict(zip(names, (X, 100 * X), strict=True)), strict=True
    )
    assert signature_db(result.source, result.path, "classify", "x", X) > 30
    assert signature_db(result.source, result.path, "embed", "z", 100 * X) > 30


def test_tensorflows_generator_for_several_signatures_works(tmp_path):
    def representative_dataset():
        yield from (("classify", {"x": x[None]}) for x in X)
        yield from (("embed", {"z": 100 * x[None]}) for x in X[:40])

    source = save(two_signatures("z"), tmp_path / "source.tflite")
    result = edgeq.quantize(source, tmp_path / "out.tflite", precision="int8", data=representative_dataset)
    assert not any(each.is_warning for each in result.notes)
    assert signature_db(source, result.path, "embed", "z", 100 * X) > 30


def test_a_signature_with_no_samples_gets_no_made_up_ranges(tmp_path):
    source = save(two_signatures("z"), tmp_path / "source.tflite")
    result = edgeq.quantize(source, tmp_path / "out.tflite", precision="int8", data={"classify/x": X})
    assert "signature_made_up" in [each.kind for each in result.notes]
    assert result.weights == {"int8": 1.0}
    assert signature_db(source, result.path, "embed", "z", 100 * X) > 30


def test_a_fault_in_the_second_signature_lowers_the_quality(tmp_path):
    model = two_signatures()
    paths = [save(model, tmp_path / "a.tflite"), tmp_path / "b.tflite"]
    save(replace(model, graphs=(model.main, two_layers(outputs=16))), paths[1])
    assert edgeq.compare(*paths, data=X).cards[1].quality < 0.5


def control_flow(kind):
    x, y = (Tensor(name, "float32", (1, 32)) for name in "xy")
    if kind == "IF":
        total, positive = Tensor("total", "float32", (1,)), Tensor("positive", "bool", (1,))
        operators = (
            Operator("SUM", (x, constant(np.array([1], np.int32))), (total,), "ReducerOptions"),
            Operator("GREATER", (total, constant(np.zeros(1, np.float32))), (positive,)),
            Operator(
                "IF", (positive, x), (y,), "IfOptions", {"ThenSubgraphIndex": 1, "ElseSubgraphIndex": 2}
            ),
        )
        return Model((Graph(operators, (x,), (y,)), two_layers(), two_layers(first=weights(RNG, 128, 32))))
    count, after, last, seen = (Tensor("count", "int32", ()) for _ in range(4))
    again, body = Tensor("again", "bool", ()), two_layers()
    less = Operator("LESS", (seen, constant(np.array(2, np.int32))), (again,))
    add = Operator("ADD", (count, constant(np.array(1, np.int32))), (after,), "AddOptions")
    body = Graph((add, *body.operators), (count, *body.inputs), (after, *body.outputs))
    options = {"CondSubgraphIndex": 1, "BodySubgraphIndex": 2}
    loop = Operator("WHILE", (constant(np.array(0, np.int32)), x), (last, y), "WhileOptions", options)
    return Model((Graph((loop,), (x,), (y,)), Graph((less,), (seen, replace(x)), (again,)), body))


@pytest.mark.parametrize("precision", ["int8", "dynamic", "int4"])
@pytest.mark.parametrize("kind", ["IF", "WHILE"])
def test_the_weights_inside_a_branch_or_a_loop_are_quantized(tmp_path, kind, precision):
    result = quantize(tmp_path, control_flow(kind), precision, min_quality=0.5)
    assert "float32" not in result.outcome.weights
    assert result.path.stat().st_size < 0.4 * result.source.stat().st_size
    assert result.worst_db() > (10 if precision == "int4" else 30)
    assert ("only those that the samples take" in result.notes) == (kind == "IF")


def leaky_sum():
    """Its state grows to many times what one step from zero gives."""
    net = GraphBuilder()
    x, state = net.input("x", (1, 32)), net.input("state", (1, 32))
    kept = net.dense(state, 0.9 * np.eye(32, dtype=np.float32), None)
    total = net.add("ADD", [net.dense(x, abs(weights(RNG, 32, 32)), None), kept], (1, 32), "AddOptions")
    return net.model(y=net.dense(total, weights(RNG, 32, 32), None), new_state=total)


def play(path, steps):
    model, state, answers = edgeq.Model(path), np.zeros((1, 32), np.float32), []
    for x in steps:
        answer, state = model(x[None], state)
        answers.append(answer)
    return answers


@pytest.mark.parametrize("state", [{}, {"state": np.zeros_like(X)}], ids=["absent", "zeros"])
def test_state_that_passes_through_the_ports_is_carried(tmp_path, state):
    result = quantize(tmp_path, leaky_sum(), "int8", {"x": abs(X), **state}, strict=True)
    measured = decibels(play(result.source, abs(X)), play(result.path, abs(X)))
    assert measured > 25
    assert abs(-20 * np.log10(1 - result.outcome.card.quality) - measured) < 6


def test_recorded_state_is_recognised_and_unrelated_values_are_not(tmp_path):
    source = save(leaky_sum(), tmp_path / "source.tflite")
    model, states = edgeq.Model(source), [np.zeros((1, 32), np.float32)]
    for x in X[:-1]:
        states.append(model(x[None], states[-1])[1])
    for state, carried in ((np.stack(states), {1: 1}), (X[::-1], {})):
        np.savez(tmp_path / "samples.npz", x=X, state=state)
        inputs = open_inputs(open_model(source), Request(str(source), str(tmp_path / "samples.npz")))
        assert inputs.verification.carried == carried


def test_a_missing_input_that_is_no_state_is_still_an_error(tmp_path):
    net = GraphBuilder()
    joined = net.add(
        "CONCATENATION",
        [net.input("x", (1, 32)), net.input("z", (1, 8))],
        (1, 40),
        "ConcatenationOptions",
        Axis=1,
    )
    with pytest.raises(InputError, match="no array for input 'z'"):
        quantize(tmp_path, net.model(y=net.dense(joined, weights(RNG, 16, 40), None)), "int8", {"x": X})


def test_samples_of_unequal_length_keep_the_axis_free(tmp_path):
    net = GraphBuilder()
    x = net.input("x", (1, 1, 1, 4))
    options = {"StrideW": 1, "StrideH": 1, "Padding": 1}
    x = net.add(
        "CONV_2D", [x, weights(RNG, 32, 1, 9, 4), bias(RNG, 32)], (1, 1, 1, 32), "Conv2DOptions", **options
    )
    graph = net.model(y=net.conv(x, weights(RNG, 32, 1, 3, 32), bias(RNG, 32))).main
    free = {t: replace(t, shape_signature=(1, 1, -1, t.shape[3])) for t in graph.tensors if t.data is None}
    graph = Graph(graph.substituted(free).operators, (free[graph.inputs[0]],), (free[graph.outputs[0]],))
    source = save(Model((graph,)), tmp_path / "source.tflite")
    clips = [RNG.normal(size=(1, 1, length, 4)).astype(np.float32) for length in range(20, 60)]
    result = edgeq.quantize(source, tmp_path / "out.tflite", precision="int8", data=clips)
    longer = RNG.normal(size=(1, 1, 300, 4)).astype(np.float32)
    assert result.weights == {"int8": 1.0}
    assert decibels(edgeq.Model(source)(longer), edgeq.Model(result.path)(longer)) > 30


def test_weights_left_float_keep_a_float16_sources_storage(tmp_path):
    half = quantize(tmp_path, Model((two_layers(),)), "fp16")
    rules = {"layers": [{"name": "y", "weights": "float32"}]}
    result = quantize(tmp_path, half.path, "int8", rules=rules)
    assert result.outcome.weights == {"int8": 0.5, "float16": 0.5}
    assert result.path.stat().st_size < half.path.stat().st_size
    assert (result.outcome.source_card.name, result.outcome.source_card.precision) == ("fp16-source", "fp16")


def test_a_result_that_is_neither_smaller_nor_faster_stays_off_the_ladder(tmp_path):
    card = quantize(tmp_path, Model((two_layers(),)), "dynamic").outcome.card
    assert not replace(card, bytes=card.bytes + 1).gains_on(card)
    assert replace(card, bytes=card.bytes + 1, latency_ms=card.latency_ms / 2).gains_on(card)
    source = replace(card, name="float", variant="float", divergence=0, peak_memory_bytes=2000)
    assert ladder_of([source, replace(card, bytes=card.bytes + 1, peak_memory_bytes=1000)]) == [source]


def test_an_optional_pass_that_fails_is_skipped_with_a_note(tmp_path, monkeypatch):
    monkeypatch.setattr("edgeq.quantizer.optional.SURVIVED", Exception)
    monkeypatch.setattr(calibration, "equalise", lambda *_: [][0])
    result = quantize(tmp_path, Model((two_layers(),)), "int8")
    assert "'equalise' failed on this model (IndexError" in result.notes
    assert result.worst_db() > 30


@pytest.mark.parametrize("precision", ["int8", "dynamic"])
@pytest.mark.parametrize("name", CASES)
def test_tensorflows_own_structures_pass_the_outside_judge(shared, tmp_path, name, precision):
    case, output = shared / "cases/structures" / name, tmp_path / "out.tflite"
    outcome = build(Request(str(case / "model.tflite"), str(case / "samples.npz")), Spec(precision), output)
    judged = subprocess.run(
        [sys.executable, "-B", shared / "tools/cases.py", case, output], capture_output=True
    )
    assert judged.returncode == 0, judged
    assert outcome.card.bytes <= 0.45 * outcome.source_card.bytes
    assert outcome.weights == {"int8": 1.0}


def encoder_block(steps=12, width=32):
    """Attention after a written-out layer norm, with one huge channel as trained transformers have."""
    net, shape, last = GraphBuilder(), (1, steps, width), np.array([-1], np.int32)
    positions = weights(RNG, steps, width)
    positions[0, 0] = 300
    x = net.add("ADD", [net.input("x", shape), positions], shape, "AddOptions")
    mean = net.add("MEAN", [x, last], (1, steps, 1), "ReducerOptions", KeepDims=True)
    squares = net.add("SQUARED_DIFFERENCE", [x, mean], shape)
    variance = net.add("MEAN", [squares, last], mean.shape, "ReducerOptions", KeepDims=True)
    centred = net.add("SUB", [x, mean], shape, "SubOptions")
    normal = net.add("MUL", [centred, net.add("RSQRT", [variance], mean.shape)], shape, "MulOptions")
    q, k, v = (
        net.add("BATCH_MATMUL", [normal, weights(RNG, width, width) / 3], shape, "BatchMatMulOptions")
        for _ in "qkv"
    )
    scores = net.softmax(net.add("BATCH_MATMUL", [q, k], (1, steps, steps), "BatchMatMulOptions", AdjY=True))
    mixed = net.add(
        "GELU", [net.add("BATCH_MATMUL", [scores, v], shape, "BatchMatMulOptions")], shape, "GeluOptions"
    )
    return net.model(y=net.dense(mixed, weights(RNG, width, width), None))


def test_a_transformer_gets_int8_weights_and_no_fixed_activation_scales(tmp_path):
    result = quantize(tmp_path, encoder_block(), "int8", min_quality=0)
    assert result.outcome.weights["int8"] > 0.9 and "quality floor" not in result.notes
    assert result.worst_db() > 30


def test_tensors_too_large_to_watch_at_once_are_watched_in_portions(tmp_path, monkeypatch):
    model = encoder_block()
    whole = quantize(tmp_path, model, "int8", strict=True, min_quality=0, calibrator="mse")
    monkeypatch.setattr(observe, "WATCHED_BYTES", 3000)
    in_portions = quantize(tmp_path, model, "int8", strict=True, min_quality=0, calibrator="mse")
    assert in_portions.outcome.card.divergence == pytest.approx(whole.outcome.card.divergence, rel=0.02)


def test_a_float16_sources_bias_stays_plain_beside_integer_weights(tmp_path):
    net = GraphBuilder()
    y = net.conv(net.input("x", (1, 4, 4, 32)), weights(RNG, 128, 3, 3, 32), bias(RNG, 128))
    result = quantize(tmp_path, quantize(tmp_path, net.model(y=y), "fp16").path, "dynamic", strict=True)
    assert result.kinds == ["CONV_2D"] and result.worst_db() > 30
