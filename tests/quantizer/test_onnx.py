import numpy as np
import pytest

from edgeq.card import PRECISIONS
from edgeq.errors import InputError, TargetError
from edgeq.quantizer.request import Request
from edgeq.spec import Spec
from tests import quantizing

onnx, onnxruntime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
GRAPH = """<ir_version: 8, opset_import: ["" : OPSET], metadata_props: ["labels" : "a,b"]>
net (float[N,8,6,6] x, int64[N,1] id) => (float[N,1,24] y) {
    c = Conv(x, kernel)
    r = Relu(c)
    f = Flatten(r)
    g = Gemm<transB = 1>(f, dense, bias)
    e = Gather(table, id)
    s = Add(e, g)
    h, last = LSTM<hidden_size = 20>(s, W, R)
    y = MatMul(last, head)
}"""
SHAPES = {"kernel": (16, 8, 3, 3), "dense": (70, 256), "bias": (70,), "table": (50, 70)}
SHAPES |= {"W": (1, 80, 70), "R": (1, 80, 20), "head": (20, 24)}


@pytest.fixture(params=[11, 17])
def build(tmp_path, request):
    rng, model = np.random.default_rng(0), onnx.parser.parse_model(GRAPH.replace("OPSET", str(request.param)))
    for name, shape in SHAPES.items():
        model.graph.initializer.append(
            onnx.numpy_helper.from_array(rng.normal(0, 0.1, shape).astype("f"), name)
        )
    (tmp_path / "source").write_bytes(model.SerializeToString())
    np.savez(tmp_path / "data.npz", x=rng.normal(size=(40, 8, 6, 6)), id=rng.integers(50, size=(40, 1)))

    def run(precision, strict=False, **options):
        asked = Request(str(tmp_path / "source"), str(tmp_path / "data.npz"), effort="fast", **options)
        return quantizing.build(asked, Spec(precision, strict), tmp_path / "out")

    return run


@pytest.mark.parametrize("precision", PRECISIONS)
def test_every_precision_is_a_smaller_drop_in_for_the_stock_runtime(build, tmp_path, precision):
    outcome = build(precision, min_quality=0.8, strict=not precision.startswith("mixed"))
    feed = {"x": np.random.default_rng(1).normal(size=(1, 8, 6, 6)).astype("f"), "id": np.array([[3]])}
    source, variant = (onnxruntime.InferenceSession(tmp_path / name) for name in ("source", "out"))
    wanted, got = (session.run(["y"], feed)[0] for session in (source, variant))
    assert np.linalg.norm(wanted - got) < (0.25 if precision == "int4" else 0.08) * np.linalg.norm(wanted)
    assert variant.get_modelmeta().custom_metadata_map == {"labels": "a,b"}
    assert outcome.card.bytes < 0.55 * outcome.source_card.bytes


def test_layers_are_raised_to_the_floor_unless_strict_and_the_recipe_replays(build, tmp_path):
    with pytest.raises(TargetError, match="under the floor"):
        build("int4", min_quality=0.97, strict=True)
    assert not (tmp_path / "out").exists()
    outcome = build("int4", min_quality=0.97)
    assert outcome.card.quality >= 0.97 and "quality floor" in " ".join(map(str, outcome.notes))
    first = (tmp_path / "out").read_bytes()
    (tmp_path / "recipe").write_text(outcome.recipe)
    build("int4", recipe=str(tmp_path / "recipe"))
    assert (tmp_path / "out").read_bytes() == first


def test_a_cut_model_is_refused(build, tmp_path):
    (tmp_path / "source").write_bytes((tmp_path / "source").read_bytes()[:5000])
    with pytest.raises(InputError, match="cut short"):
        build("dynamic")


@pytest.mark.parametrize("precision", ["dynamic", "int8", "int4"])
def test_one_huge_weight_does_not_erase_the_rest_of_its_output(tmp_path, precision):
    rng = np.random.default_rng(0)
    matrix, x = rng.normal(0, 0.1, (64, 32)).astype("f"), rng.normal(size=(40, 64)).astype("f")
    matrix[5, 7], x[:, 5] = 300, 0
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["" : 17]> net (float[N,64] x) => (float[N,32] y) { y = MatMul(x, w) }'
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(matrix, "w"))
    source, data, output = (str(tmp_path / name) for name in ("source", "data.npy", "out"))
    onnx.save(model, source)
    np.save(data, x)
    request = Request(source, data, effort="fast", min_quality=0)
    quantizing.build(request, Spec(precision, strict=True), tmp_path / "out")
    x[0, 5] = 1
    wanted, got = (x @ matrix)[:, 7], onnxruntime.InferenceSession(output).run(["y"], {"x": x})[0][:, 7]
    assert np.linalg.norm(wanted - got) < 0.15 * np.linalg.norm(wanted[1:])


def quantized(tmp_path, text, constants, samples, precision, **options):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> {text}')
    graphs = [attribute.g for node in model.graph.node for attribute in node.attribute if attribute.g.node]
    for graph, own in zip(graphs or [model.graph], constants, strict=True):
        graph.initializer.extend(onnx.numpy_helper.from_array(v.astype("f"), name) for name, v in own.items())
    source, data, output = (tmp_path / name for name in ("source", "data.npy", "out"))
    onnx.save(model, source)
    np.save(data, samples)
    outcome = quantizing.build(
        Request(str(source), str(data), **options), Spec(precision, strict=True), output
    )
    sessions = [onnxruntime.InferenceSession(path) for path in (source, output)]
    return outcome, *(np.stack([each.run(["y"], {"x": x[None]})[0] for x in samples]) for each in sessions)


@pytest.mark.parametrize("precision", ["dynamic", "int8"])
def test_layers_inside_both_branches_of_an_if_are_quantized(tmp_path, precision):
    text = """net (float[1,64] x) => (float[1,64] y) {
        total = ReduceSum<keepdims = 0>(x)
        zero = Constant<value = float {0}>()
        positive = Greater(total, zero)
        y = If(positive) <
            then_branch = one () => (float[1,64] a) { flipped = Transpose(w)  a = MatMul(x, flipped) },
            else_branch = other () => (float[1,64] b) { b = MatMul(x, w) }>
    }"""
    rng = np.random.default_rng(0)
    constants, x = [{"w": rng.normal(size=(64, 64))} for _ in range(2)], rng.normal(size=(40, 64)).astype("f")
    outcome, wanted, got = quantized(tmp_path, text, constants, x, precision)
    assert outcome.weights == {"int8": 1.0} and outcome.card.bytes < 0.35 * outcome.source_card.bytes
    assert np.linalg.norm(wanted - got) < 0.03 * np.linalg.norm(wanted)


def test_biases_take_up_the_mean_error_of_rounding(tmp_path):
    text = "net (float[1,256] x) => (float[1,32] y) { p = MatMul(x, w)  y = Add(p, b) }"
    rng, recipe = np.random.default_rng(0), tmp_path / "recipe.yaml"
    constants = [{"w": rng.normal(size=(256, 32)), "b": rng.normal(size=32)}]
    x = rng.normal(3, 0.1, (40, 256)).astype("f")
    errors = []
    for corrects in (True, False):
        recipe.write_text(f"correct_bias: {corrects}\nlayers: [{{name: '*', activations: float}}]")
        _, wanted, got = quantized(tmp_path, text, constants, x, "int4", recipe=str(recipe), min_quality=0)
        errors.append(np.linalg.norm(wanted - got))
    assert errors[0] < 0.2 * errors[1]


def test_a_residual_sum_stays_in_integers(tmp_path):
    text = """net (float[1,8,6,6] x) => (float[1,8,6,6] y) {
        a = Conv<pads = [1,1,1,1]>(x, u)
        b = Conv<pads = [1,1,1,1]>(a, v)
        sum = Add(a, b)
        r = Relu(sum)
        y = Conv<pads = [1,1,1,1]>(r, w)
    }"""
    rng, options = np.random.default_rng(0), onnxruntime.SessionOptions()
    constants = [{name: rng.normal(0, 0.1, (8, 8, 3, 3)) for name in "uvw"}]
    _, wanted, got = quantized(tmp_path, text, constants, rng.normal(size=(40, 8, 6, 6)).astype("f"), "int8")
    options.optimized_model_filepath, options.log_severity_level = str(tmp_path / "fused"), 3
    onnxruntime.InferenceSession(tmp_path / "out", options)
    kinds = [node.op_type for node in onnx.load(tmp_path / "fused").graph.node]
    assert (kinds.count("QLinearConv"), kinds.count("QLinearAdd")) == (3, 1)
    assert np.linalg.norm(wanted - got) < 0.05 * np.linalg.norm(wanted)
