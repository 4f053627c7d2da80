"""The methods that both formats share, on ONNX graphs."""

from pathlib import Path

import numpy as np
import pytest
import yaml

from edgeq.quantizer.request import Request
from edgeq.spec import Spec
from tests import quantizing

onnx, onnxruntime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
EXAMPLES = Path(__file__).parents[1] / "stability"

# A stem, a depthwise layer, a residual sum and a pooled classifier, in channels of very unlike size.
NETWORK = """net (float[N,4,9,9] x) => (float[N,40] y) <float zero = {0}, float six = {6}> {
    a = Conv<pads = [1,0,1,2], strides = [1,2]>(x, stem, stem_bias)
    b = Clip(a, zero, six)
    c = Conv<group = 32, auto_pad = "SAME_UPPER", dilations = [1,1]>(b, depthwise)
    d = Relu(c)
    e = Conv(d, pointwise, pointwise_bias)
    f = Conv<pads = [2,2,2,2], dilations = [2,2], group = 2>(e, grouped)
    sum = Add(e, f)
    g = LeakyRelu(sum)
    h = GlobalAveragePool(g)
    i = Flatten(h)
    j = Gemm<alpha = 0.5, transB = 1>(i, dense, dense_bias)
    k = Relu(j)
    l = MatMul(k, last)
    y = Add(l, last_bias)
}"""


def constants():
    rng, sizes = np.random.default_rng(0), np.geomspace(0.02, 1, 32)[:, None, None, None]
    shapes = {"stem": (32, 4, 3, 3), "depthwise": (32, 1, 3, 3), "pointwise": (24, 32, 1, 1)}
    shapes |= {"grouped": (24, 12, 3, 3), "dense": (48, 24), "last": (48, 40)}
    shapes |= {"pointwise_bias": (24,), "dense_bias": (48,), "last_bias": (40,)}
    values = {name: rng.normal(0, 0.2, shape) for name, shape in shapes.items()}
    values["stem"] *= sizes
    values["pointwise"] /= sizes.reshape(1, -1, 1, 1)
    return values | {"stem_bias": rng.normal(0, 0.1, 32) * sizes.reshape(-1)}


def pictures(count, seed):
    """Neighbours are alike, and so are channels, which is what compensated rounding uses."""
    rng = np.random.default_rng(seed)
    return (
        rng.normal(size=(count, 1, 1, 9))
        + rng.normal(size=(count, 4, 1, 1))
        + rng.normal(0, 0.3, (count, 4, 9, 9))
    ).astype("f")


class Builds:
    def __init__(self, folder, text=NETWORK, values=None, samples=None, unseen=None):
        model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> {text}')
        for name, each in (values or constants()).items():
            model.graph.initializer.append(onnx.numpy_helper.from_array(each.astype("f"), name))
        self.folder, self.source, self.output = folder, folder / "source.onnx", folder / "out.onnx"
        self.unseen = pictures(64, seed=2) if unseen is None else unseen
        onnx.save(model, self.source)
        np.save(folder / "data.npy", pictures(96, seed=1) if samples is None else samples)

    def build(self, precision="int8", rules=None, **options):
        if rules:
            options["recipe"] = str(self.folder / "recipe.yaml")
            Path(options["recipe"]).write_text(rules if isinstance(rules, str) else yaml.safe_dump(rules))
        request = Request(str(self.source), str(self.folder / "data.npy"), min_quality=0, **options)
        return quantizing.build(request, Spec(precision), self.output)

    def error(self, *arguments, **options):
        self.build(*arguments, **options)
        wanted, got = (
            np.stack([session.run(None, {"x": x[None]})[0] for x in self.unseen])
            for session in map(onnxruntime.InferenceSession, (self.source, self.output))
        )
        return np.linalg.norm(got - wanted) / np.linalg.norm(wanted)


def every_layer(**settings):
    return {"widen": 0, "layers": [{"name": "*"} | settings]}


@pytest.mark.parametrize("kind", ["weights", "int8"])
def test_equalising_changes_the_weights_and_not_the_function(tmp_path, kind):
    builds, rules = Builds(tmp_path), every_layer(weights="float16", activations="float")
    builds.build(rules=rules | {"equalise": "none"})
    plain = builds.output.read_bytes()
    assert builds.error(rules=rules | {"equalise": kind}) < 0.002
    assert builds.output.read_bytes() != plain


@pytest.mark.parametrize(
    "text",
    [NETWORK, NETWORK.replace("(b, depthwise)", "(b, depthwise, stem_bias)")],
    ids=["own biases", "a shared one"],
)
def test_equalising_gives_small_channels_their_share_of_the_codes(tmp_path, text):
    builds, rules = Builds(tmp_path, text), every_layer(method="nearest")
    assert builds.error(rules=rules) < 0.5 * builds.error(rules=rules | {"equalise": "none"})


@pytest.mark.parametrize("weights", ["int8", "int4"])
def test_rounding_against_real_inputs_beats_rounding_alone(tmp_path, weights):
    builds = Builds(tmp_path)
    alone, compensated = (
        builds.error(rules=every_layer(weights=weights, activations="float", method=method))
        for method in ("mse", "gptq")
    )
    assert compensated < 0.7 * alone


def test_a_convolution_along_one_axis_is_compensated_too(tmp_path):
    text = "net (float[1,8,40] x) => (float[1,16,20] y) { y = Conv<strides = [2], pads = [2,1]>(x, w) }"
    rng = np.random.default_rng(0)
    waves = rng.normal(size=(96, 1, 40)).cumsum(-1).astype("f") + rng.normal(0, 0.1, (96, 8, 40)).astype("f")
    builds = Builds(tmp_path, text, {"w": rng.normal(size=(16, 8, 5))}, waves[:64], waves[64:])
    alone, compensated = (
        builds.error(rules=every_layer(activations="float", method=m)) for m in ("mse", "gptq")
    )
    assert compensated < 0.5 * alone


def test_the_memory_budget_does_not_change_the_bytes(tmp_path):
    builds, files = Builds(tmp_path), set()
    for limit in (None, 10**6, 1):
        builds.build(memory_bytes=limit)
        files.add(builds.output.read_bytes())
    assert len(files) == 1


def test_values_of_unlike_size_are_joined_in_float(tmp_path):
    text = """net (float[1,4,9,9] x) => (float[1,16,7,7] y) {
        loud = Conv(x, u)
        quiet = Conv(x, v)
        [join] both = Concat<axis = 1>(loud, quiet)
        [reader] y = Conv(both, w)
    }"""
    rng = np.random.default_rng(0)
    values = {"u": rng.normal(0, 300, (8, 4, 3, 3)), "v": rng.normal(size=(8, 4, 3, 3))}
    values["w"] = rng.normal(size=(16, 16, 1, 1)) * np.repeat([0, 1], 8)[:, None, None]
    builds = Builds(tmp_path, text, values)
    assert builds.error() < 0.05
    assert "unlike size" in " ".join(map(str, builds.build().notes))


def test_what_onnx_cannot_follow_is_reported_and_not_saved(tmp_path):
    rules = {"fold": "all", "ranges": "source"} | every_layer(granularity="group")
    outcome = Builds(tmp_path).build(rules=rules)
    notes = " ".join(map(str, outcome.notes))
    assert "are not saved: fold, ranges." in notes
    assert "'granularity: group' cannot be done for 6 layers, so it is 'channel' there" in notes
    assert not {"fold", "ranges"} & yaml.safe_load(outcome.recipe).keys()


def test_a_recipe_that_version_1_saved_gives_the_same_types_and_as_good_a_model(tmp_path):
    builds = Builds(tmp_path)
    error = builds.error("int4", rules=(EXAMPLES / "version-1/saved-onnx-recipe.yaml").read_text())
    kinds = [node.op_type for node in onnx.load(builds.output).graph.node]
    assert (kinds.count("MatMulNBits"), kinds.count("QuantizeLinear"), kinds.count("Conv")) == (2, 0, 4)
    assert error < 0.045  # what version 0.2.0 reached with it


def test_an_onnx_classifier_is_rounded_against_its_scaled_input(tmp_path):
    text = """net (float[1,32,3,3] x) => (float[1,32] y) {
        bent = Abs(x)
        pooled = GlobalAveragePool(bent)
        flat = Flatten(pooled)
        y = Gemm(flat, dense, bias)
    }"""
    rng, sizes = np.random.default_rng(0), np.geomspace(0.005, 1, 32)[:, None]
    values = {"dense": rng.normal(0, 0.1, (32, 32)) / sizes, "bias": rng.normal(0, 0.1, 32)}
    pictures = rng.normal(2, 0.3, (160, 32, 1, 1)) + rng.normal(0, 0.3, (160, 32, 3, 3))
    pictures = (pictures * sizes[..., None]).astype(np.float32)
    builds = Builds(tmp_path, text, values, pictures[:96], pictures[96:])
    assert builds.error("int4", rules=every_layer(weights="int4", activations="float", method="gptq")) < 0.03
