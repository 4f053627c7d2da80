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


@pytest.mark.parametrize("precision", ["auto", *PRECISIONS])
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
