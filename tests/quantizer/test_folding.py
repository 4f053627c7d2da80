import itertools

import numpy as np
import pytest
import tflite

from edgeq.formats.tflite.builder import GraphBuilder
from edgeq.formats.tflite.writer import serialise
from edgeq.quantizer.tflite import traits
from edgeq.quantizer.tflite.lowering.folding import with_pixels_folded
from edgeq.runtime.interpreter import Session
from tests.quantizing import quantize, random_samples

INTEGER = {"version": 1, "fold": "none", "widen": 0, "layers": [{"name": "*", "activations": "int8"}]}
VALID = tflite.Padding.VALID


def weights(*shape):
    return np.random.default_rng(shape).normal(0, 0.3, shape).astype("f4")


def padded(net, x, height, width):
    amounts = np.array([[0, 0], height, width, [0, 0]], np.int32)
    return net.add("PAD", [x, amounts], tuple((x.shape + amounts.sum(1)).tolist()))


def unpadded_conv(net, x, outputs, size, stride):
    sides = [(side - size) // stride + 1 for side in x.shape[1:3]]
    operands = [x, weights(outputs, size, size, x.shape[3]), weights(outputs)]
    options = {"Padding": VALID, "StrideW": stride, "StrideH": stride}
    return net.add("CONV_2D", operands, (1, *sides, outputs), "Conv2DOptions", **options)


def stem_and_depthwise():
    net = GraphBuilder()
    x = net.conv(net.input("x", (1, 16, 16, 3)), weights(8, 3, 3, 3), weights(8), 2, "relu6")
    x = net.conv(x, weights(1, 3, 3, 8), weights(8), 1, "relu", depthwise=True)
    return net.model(y=net.global_mean(net.conv(x, weights(96, 3, 3, 8), weights(96))))


def many_thin_layers(width):
    """Side by side: each kind of padding, with several windows, strides and channel counts."""
    net, outputs = GraphBuilder(), []
    for channels in (1, 3, 4):
        x = net.input(f"x{channels}", (1, 7, width, channels))
        for size, stride, count in itertools.product((1, 2, 3, 5), (1, 2, 3), (4, 8, 32)):
            outputs.append(net.conv(x, weights(count, size, size, channels), weights(count), stride, "relu"))
            outputs.append(unpadded_conv(net, x, count, size, stride))
            outputs.append(unpadded_conv(net, padded(net, x, [1, 0], [3, 2]), count, size, stride))
        for size, stride in itertools.product((3, 5), (1, 2)):
            count = 2 * channels
            outputs.append(net.conv(x, weights(1, size, size, count), weights(count), stride, depthwise=True))
    return net.model(**{f"y{n}": output for n, output in enumerate(outputs)})


def answers(model, xnnpack=True, batch=1):
    inputs = [np.concatenate(values[:batch]) for values in random_samples(model, batch).values()]
    return [output.tolist() for output in Session(serialise(model), xnnpack=xnnpack).run(inputs)]


def folded(model, fold="all"):
    return model.with_main(with_pixels_folded(model.main, fold))


def count_of(kind, model):
    return sum(operator.kind == kind for operator in model.main.operators)


@pytest.mark.parametrize("width", [12, 15])
def test_folding_changes_no_answer_whatever_the_window_stride_and_padding(tmp_path, width):
    model = many_thin_layers(width)
    samples = random_samples(model, 12)
    plain = quantize(tmp_path, model, "int8", samples, rules=INTEGER, effort="fast", min_quality=0).model
    assert count_of("RESHAPE", folded(plain)) > 50
    assert answers(folded(plain)) == answers(plain)
    # The built-in depthwise kernel rounds the same sums in another way than the built-in convolution.
    convolutions = folded(plain, "convolutions")
    assert answers(convolutions, xnnpack=False) == answers(plain, xnnpack=False)
    for got, wanted in zip(answers(folded(plain), xnnpack=False), answers(plain, xnnpack=False), strict=True):
        assert np.abs(np.subtract(got, wanted)).max() < np.ptp(wanted) / 100


def test_a_folded_model_still_takes_a_larger_batch(tmp_path):
    plain = quantize(tmp_path, stem_and_depthwise(), "int8", rules=INTEGER, min_quality=0).model
    assert count_of("DEPTHWISE_CONV_2D", folded(plain, "convolutions")) == 1
    assert count_of("DEPTHWISE_CONV_2D", folded(plain)) == 0
    assert answers(folded(plain), batch=3) == answers(plain, batch=3)


def test_padding_before_a_pool_is_done_by_rows(tmp_path):
    net = GraphBuilder()
    x = net.conv(net.input("x", (1, 8, 8, 16)), weights(16, 1, 1, 16), weights(16), 1, "relu")
    window = {"Padding": VALID, "StrideW": 2, "StrideH": 2, "FilterWidth": 3, "FilterHeight": 3}
    x = net.add("MAX_POOL_2D", [padded(net, x, [1, 0], [1, 2])], (1, 4, 5, 16), "Pool2DOptions", **window)
    model = net.model(y=net.conv(x, weights(16, 3, 3, 16), weights(16)))
    plain = quantize(tmp_path, model, "int8", rules=INTEGER, min_quality=0).model
    (pad,) = (operator for operator in folded(plain).main.operators if operator.kind == "PAD")
    assert pad.outputs[0].shape == (1, 1, 9, 11 * 16)
    assert answers(folded(plain)) == answers(plain)


CLASSIFIER = {"task": "classes", "min_quality": 0}


def test_a_model_is_folded_only_when_its_recipe_asks(tmp_path, faster_here):
    faster_here.update(traits.TRAITS.keys() - traits.FLOAT_FIRST_LAYERS.values())
    faster_here.difference_update(traits.FLOAT_FIRST_LAYERS.values())
    plain = quantize(tmp_path, stem_and_depthwise(), "int8", **CLASSIFIER)
    assert plain.recipe["fold"] == "none" and "RESHAPE" not in plain.kinds
    asked = quantize(tmp_path, plain.source, "int8", rules={"fold": "all"}, **CLASSIFIER)
    assert "RESHAPE" in asked.kinds and "Keep the input's height and width" in asked.notes
    replayed = quantize(tmp_path, plain.source, "int8", rules=asked.recipe, **CLASSIFIER)
    assert replayed.path.read_bytes() == asked.path.read_bytes()


def test_a_classifier_gives_the_sources_answers_after_a_program_resizes_it(tmp_path, faster_here):
    faster_here.clear()
    result = quantize(tmp_path, stem_and_depthwise(), "int8", **CLASSIFIER)
    larger = [np.random.default_rng(0).uniform(-1, 1, (1, 24, 32, 3)).astype("f4")]
    (wanted,), (got,) = (Session(path).run(larger) for path in (result.source, result.path))
    assert np.linalg.norm(got - wanted) < 0.03 * np.linalg.norm(wanted)


def test_a_fold_that_finds_no_int8_layer_says_so(tmp_path):
    result = quantize(tmp_path, stem_and_depthwise(), "dynamic", rules={"version": 1, "fold": "all"})
    assert "none is folded" in result.notes and "several pixels" not in result.notes
