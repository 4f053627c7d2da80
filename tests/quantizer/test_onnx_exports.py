"""Files as exporters leave them, and the kernels that the result runs on."""

from collections import Counter
from functools import partial

import numpy as np
import pytest

import edgeq
from edgeq.errors import InputError, TargetError
from edgeq.quantizer.request import Request
from edgeq.spec import Spec
from tests import quantizing

onnx, onnxruntime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
traits = pytest.importorskip("edgeq.quantizer.onnx.traits")
PICTURE = "(float[1,8,8,8] x) => (float[1,16,8,8] y)"
TOKENS = "(float[1,6,32] x) => (float[1,6,32] y)"
KERNELS = {"u": (16, 8, 3, 3), "v": (16, 16, 3, 3), "b": (16,)}
SAME = "pads = [1,1,1,1]"
INTEGER = {"QLinearConv", "DynamicQuantizeMatMul", "MatMulIntegerToFloat", "MatMulInteger", "QAttention"}
FLOAT = {"Conv", "FusedConv", "MatMul", "Gemm", "FusedGemm", "FusedMatMul", "Attention"}


class Export:
    def __init__(self, folder, graph, shapes, opset=17, dtype="f", functions=""):
        imports = f'["" : {opset}, "com.microsoft" : 1, "local" : 1]'
        header = f'<ir_version: 8, opset_import: {imports}, metadata_props: ["names" : "cat"]>'
        self.model, rng = (
            onnx.parser.parse_model(f"{header} net {graph} {functions}"),
            np.random.default_rng(0),
        )
        for name, shape in shapes.items():
            values = rng.uniform(0.5, 1, shape) if name.startswith("positive") else rng.normal(0, 0.15, shape)
            self.model.graph.initializer.append(onnx.numpy_helper.from_array(values.astype(dtype), name))
        self.folder, self.source, self.output = folder, folder / "source.onnx", folder / "out.onnx"
        port = self.model.graph.input[0].type.tensor_type
        shape = (24, *(axis.dim_value for axis in port.shape.dim))
        is_indices = port.elem_type == onnx.TensorProto.INT64
        self.samples = (
            rng.integers(100, size=shape) if is_indices else rng.uniform(-1, 1, shape).astype(dtype)
        )

    def build(self, precision="int8", recipe=None, effort="fast"):
        onnx.save(self.model, self.source)
        np.save(data := self.folder / "data.npy", self.samples)
        (rules := self.folder / "recipe.yaml").write_text(recipe or "widen: 0")
        request = Request(str(self.source), str(data), recipe=str(rules), effort=effort, min_quality=0)
        self.outcome = quantizing.build(request, Spec(precision), self.output)
        self.written = onnx.load(self.output)
        return self

    def answers(self, path, level=onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL):
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level, options.log_severity_level = level, 3
        session = onnxruntime.InferenceSession(path, options)
        return np.stack([session.run(["y"], {"x": x})[0] for x in self.samples]).astype(float)

    def error(self):
        wanted = self.answers(self.source)
        return np.linalg.norm(self.answers(self.output) - wanted) / np.linalg.norm(wanted)

    def kernels(self):
        """The operators that the runtime really computes."""
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        options.optimized_model_filepath, options.log_severity_level = str(self.folder / "fused"), 3
        onnxruntime.InferenceSession(self.output, options)
        return Counter(node.op_type for node in onnx.load(self.folder / "fused").graph.node)

    def constants(self, dtype):
        arrays = map(onnx.numpy_helper.to_array, self.written.graph.initializer)
        return [values for values in arrays if values.dtype == dtype and values.size > 100]


TWO_LAYERS = f"{{ a = Conv<{SAME}>(x, u, b)  r = Relu(a)  y = Conv<{SAME}>(r, v) }}"
EXPORTS = {
    "opset 9": partial(Export, graph=f"{PICTURE} {TWO_LAYERS}", shapes=KERNELS, opset=9),
    "opset 11": partial(Export, graph=f"{PICTURE} {TWO_LAYERS}", shapes=KERNELS, opset=11),
    "float16": partial(
        Export, graph=f"{PICTURE.replace('float', 'float16')} {TWO_LAYERS}", shapes=KERNELS, dtype="e"
    ),
    "weights behind casts and a product": partial(
        Export,
        graph=f"""{PICTURE} {{
            half = Cast<to = 10>(u)  first = Cast<to = 1>(half)  second = Mul(v, positive)
            a = Conv<{SAME}>(x, first)  same = Identity(a)  y = Conv<{SAME}>(same, second) }}""",
        shapes=KERNELS | {"positive": (16, 1, 1, 1)},
    ),
    "a pad and a batch norm": partial(
        Export,
        graph=f"""{PICTURE} <int64[8] amounts = {{0,0,1,1,0,0,1,1}}> {{
            a = Conv<{SAME}>(x, u)  n = BatchNormalization(a, positive_gain, b, mean, positive)
            r = Relu(n)  p = Pad(r, amounts)  y = Conv(p, v) }}""",
        shapes=KERNELS | {"positive": (16,), "positive_gain": (16,), "mean": (16,)},
    ),
    "functions": partial(
        Export,
        graph=f"{TOKENS} {{ a = local.Block(x, u)  y = local.Block(a, v) }}",
        shapes={"u": (32, 32), "v": (32, 32)},
        functions="""<domain: "local", opset_import: ["" : 17]>
            Block (p, w) => (q) { s = MatMul(p, w)  q = Tanh(s) }""",
    ),
    "fused convolutions at opset 11": partial(
        Export,
        graph=f"""{PICTURE} {{
            a = com.microsoft.FusedConv<{SAME}, activation = "Clip", activation_params = [0.0, 1.0]>(x, u, b)
            y = com.microsoft.FusedConv<{SAME}, activation = "LeakyRelu", activation_params = [0.3]>(a, v)
        }}""",
        shapes=KERNELS,
        opset=11,
    ),
    "fused products": partial(
        Export,
        graph="""(float[4,32] x) => (float[4,32] y) {
            a = com.microsoft.FusedGemm<activation = "LeakyRelu", activation_alpha = 0.3, transB = 1>(x, u, b)
            y = com.microsoft.FusedMatMul<alpha = 0.5>(a, v) }""",
        shapes={"u": (32, 32), "v": (32, 32), "b": (32,)},
    ),
    "an optimised transformer": partial(
        Export,
        graph=f"""{TOKENS} {{
            n = LayerNormalization(x, positive, b)  a = com.microsoft.Attention<num_heads = 2>(n, u, c)
            s = com.microsoft.SkipLayerNormalization(a, n, positive, b)  y = MatMul(s, v) }}""",
        shapes={"u": (32, 96), "c": (96,), "v": (32, 32), "positive": (32,), "b": (32,)},
        opset=12,
    ),
    "an opset that cannot be raised": partial(
        Export,
        graph=f"""{PICTURE} {{ n = LayerNormalization(x, positive)
            a = Conv<{SAME}>(n, u, b)  r = Relu(a)  y = Conv<{SAME}>(r, v) }}""",
        shapes=KERNELS | {"positive": (8,)},
        opset=11,
    ),
    "a function's default attribute": partial(
        Export,
        graph=f"{TOKENS} {{ a = local.Block(x, u)  y = MatMul(a, v) }}",
        shapes={"u": (32, 32), "v": (32, 32)},
        functions="""<domain: "local", opset_import: ["" : 17]> Block <slope: float = 0.6> (p, w) => (q) {
            s = MatMul(p, w)  q = LeakyRelu<alpha: float = @slope>(s) }""",
    ),
    "a shrinking resize at opset 10": partial(
        Export,
        graph=f"""(float[1,8,8,8] x) => (float[?,16,?,?] y) <float[4] scales = {{1, 1, 0.75, 0.75}}> {{
            a = Conv<{SAME}>(x, u)  small = Resize<mode = "nearest">(a, scales)
            y = Conv<{SAME}>(small, v) }}""",
        shapes=KERNELS,
        opset=10,
    ),
    "a small convolution among large ones": partial(
        Export,
        graph=f"""{PICTURE} {{
            a = Conv<{SAME}>(x, u)  d = Conv<{SAME}, group = 16>(a, w)  y = Conv<{SAME}>(d, v) }}""",
        shapes=KERNELS | {"w": (16, 1, 3, 3)},
    ),
}


@pytest.mark.parametrize("name", EXPORTS)
def test_every_layer_of_an_export_computes_in_integers_behind_the_same_ports(tmp_path, name):
    export = EXPORTS[name](tmp_path).build()
    kernels = export.kernels()
    assert kernels.keys() & INTEGER and not kernels.keys() & FLOAT
    assert kernels["QuantizeLinear"] <= 2 and export.error() < 0.05
    for part in ("input", "output"):
        assert getattr(export.written.graph, part) == getattr(export.model.graph, part)
    assert export.written.metadata_props == export.model.metadata_props


def test_a_fault_in_converting_the_source_shows_in_the_quality(tmp_path, monkeypatch):
    monkeypatch.setattr("edgeq.formats.onnx._inlined", onnx.inliner.inline_local_functions)
    export = EXPORTS["a function's default attribute"](tmp_path).build()
    assert export.error() > 0.2 and export.outcome.card.quality < 0.8


def test_a_saturated_softmax_of_an_old_opset_is_judged_by_its_logits(tmp_path):
    graph = "(float[1,8,8,8] x) => (float[1,16,1,1] y) { a = Conv(x, u, b)  y = Softmax<axis = 1>(a) }"
    export = Export(tmp_path, graph, {"u": (16, 8, 8, 8)}, opset=11)
    export.model.graph.initializer.append(onnx.numpy_helper.from_array(np.eye(16, dtype="f")[0] * 60, "b"))
    assert 0.99 < export.build("fp16").outcome.card.quality < 1


def test_a_dropout_mask_is_drawn_alike_and_an_empty_output_is_no_mask(tmp_path):
    graph = f"""(float[1,8,8,8] x) => (float[1,16,8,8] y, int64[4,N] none) <float huge = {{1000}}> {{
        a = Conv<{SAME}>(x, u)  odds = Sigmoid(a)  kept = Bernoulli(odds)  y = Mul(a, kept)
        over = Greater(a, huge)  none = NonZero(over) }}"""
    assert Export(tmp_path, graph, KERNELS).build("fp16").outcome.card.quality > 0.95


def test_weights_that_no_known_operator_reads_are_reported(tmp_path):
    graph = f'{TOKENS} {{ a = Einsum<equation = "bti,io->bto">(x, u)  y = MatMul(a, v) }}'
    outcome = Export(tmp_path, graph, {"u": (32, 32), "v": (32, 32)}).build().outcome
    assert "with their weights: 1 × Einsum." in " ".join(map(str, outcome.notes))


def test_an_application_may_pass_a_batch_where_the_file_leaves_it_open(tmp_path):
    export = Export(tmp_path, "(float[N,32] x) => (float[N,32] y) { y = MatMul(x, u) }", {"u": (32, 32)})
    onnx.save(export.model, export.source)
    model = edgeq.Model(export.source)
    assert [model(np.ones(shape, "f")).shape for shape in ((8, 32), (32,))] == [(8, 32), (1, 32)]


def test_errors_name_a_layer_as_it_is_spelt_and_a_source_that_is_already_quantized(tmp_path):
    export = Export(tmp_path, f"{TOKENS} {{ [Dense1] y = MatMul(x, u) }}", {"u": (32, 32)})
    with pytest.raises(InputError, match="Did you mean 'Dense1'"):
        export.build(recipe="layers: [{name: dense1, weights: float16}]")
    export.model = export.build().written
    with pytest.raises(TargetError, match="already quantized"):
        export.build()


def test_nodes_out_of_order_are_no_damage_but_a_missing_input_is(tmp_path):
    export = Export(tmp_path, f"{PICTURE} {{ y = Conv<{SAME}>(a, v)  a = Conv<{SAME}>(x, u) }}", KERNELS)
    assert export.build().kernels()["QLinearConv"] == 2
    export.model.graph.node[0].input[0] = "nowhere"
    with pytest.raises(InputError, match="damaged"):
        export.build()


@pytest.mark.parametrize("precision", ["int8", "int4", "fp16"])
@pytest.mark.parametrize("signed", [True, False])
def test_a_tied_table_is_stored_once(tmp_path, precision, signed):
    graph = "(int64[1,5] x) => (float[1,5,200] y) { e = Gather(w, x)  t = Transpose(w)  y = MatMul(e, t) }"
    export = Export(tmp_path, graph, {"w": (200, 64)})
    export.build(precision, f"signed_weights: {signed}\nreduce_range: true", effort="normal")
    assert export.output.stat().st_size < 200 * 64 * (2.3 if precision == "fp16" else 1.3)
    assert export.error() < 0.03 and (precision == "fp16" or export.kernels().keys() & INTEGER)


@pytest.mark.parametrize(
    ("ratio", "dtype", "largest"), [(0.4, np.int8, 127), (None, np.int8, 64), (1.0, np.uint8, 255)]
)
def test_weights_are_signed_as_far_as_the_cpu_is_exact_and_faster_with_them(
    tmp_path, monkeypatch, ratio, dtype, largest
):
    ratios = {traits.SIGNED_WEIGHTS: ratio, traits.INTEGERS: 0.5}
    monkeypatch.setattr("edgeq.runtime.cpu_profile.CpuProfile.ratio", lambda self, trait: ratios[trait])
    export = EXPORTS["functions"](tmp_path).build("dynamic")
    peaks = [np.abs(codes.astype(int)).max() for codes in export.constants(dtype)]
    assert len(peaks) == 2 and largest - 1 <= max(peaks) <= largest
    assert ("without VNNI" in " ".join(map(str, export.outcome.notes))) == (largest == 127)


def test_at_7_bits_the_fused_kernels_give_what_the_plain_operators_do(tmp_path):
    """On an x86 CPU without VNNI, 8 bits would saturate here."""
    graph = f"""{PICTURE} {{ a = Conv<{SAME}>(x, positive)
        d = Conv<{SAME}, group = 16>(a, positive_each)  y = Conv(d, positive_last) }}"""
    shapes = {"positive": (16, 8, 3, 3), "positive_each": (16, 1, 3, 3), "positive_last": (16, 16, 1, 1)}
    export = Export(tmp_path, graph, shapes)
    export.samples = np.abs(export.samples)
    export.build(recipe="signed_weights: true\nreduce_range: true\nwiden: 0")
    plain = export.answers(export.output, onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL)
    assert np.abs(export.answers(export.output) - plain).max() < 0.02 * plain.max()
    assert sorted(codes.max() > 64 for codes in export.constants(np.int8)) == [False, False, True]


def test_a_leaky_relu_is_a_sum_only_where_that_is_faster(tmp_path, faster_here):
    graph = f"{PICTURE} {TWO_LAYERS.replace('Relu', 'LeakyRelu<alpha = 0.2>')}"
    export = Export(tmp_path, graph, KERNELS).build()
    table = export.answers(export.output)
    assert export.kernels()["QLinearLeakyRelu"] == 1
    faster_here.add(traits.LEAKY_AS_SUM)
    kernels = export.build().kernels()
    assert (kernels["QLinearLeakyRelu"], kernels["QLinearAdd"], kernels["DequantizeLinear"]) == (0, 1, 1)
    assert np.linalg.norm(export.answers(export.output) - table) < 0.01 * np.linalg.norm(table)


def test_splits_and_resizes_between_convolutions_stay_in_integers(tmp_path):
    graph = f"""{PICTURE} <int64[2] halves = {{8, 8}}, float[4] twice = {{1, 1, 2, 2}}> {{
        a = Conv<{SAME}, strides = [2,2]>(x, u)  left, right = Split<axis = 1>(a, halves)
        joined = Concat<axis = 1>(right, left)  large = Resize(joined, , twice)
        y = Conv<{SAME}>(large, v) }}"""
    export = Export(tmp_path, graph, KERNELS).build()
    kernels = export.kernels()
    assert (kernels["QuantizeLinear"], kernels["DequantizeLinear"]) == (1, 1) and export.error() < 0.05


def test_a_classifier_that_is_a_convolution_computes_in_integers(tmp_path):
    graph = f"""(float[1,8,8,8] x) => (float[1,40,1,1] y) {{
        a = Conv<{SAME}>(x, u)  pooled = GlobalAveragePool(a)  y = Conv(pooled, w, c) }}"""
    export = Export(tmp_path, graph, {"u": (16, 8, 3, 3), "w": (40, 16, 1, 1), "c": (40,)}).build()
    assert not export.kernels().keys() & FLOAT and export.error() < 0.03


def test_symmetric_codes_are_signed_pairs_with_zero_points_of_0(tmp_path):
    graph = f"(float[1,8,8,8] x) => (float[1,16,8,32] y) {{ a = Conv<{SAME}>(x, u)  y = MatMul(a, w) }}"
    export = Export(tmp_path, graph, {"u": (16, 8, 3, 3), "w": (8, 32)})
    export.build(recipe="signed_weights: true\nreduce_range: true\nlayers: [{name: '*', scheme: symmetric}]")
    constants = {t.name: onnx.numpy_helper.to_array(t) for t in export.written.graph.initializer}
    nodes = export.written.graph.node
    points = [constants[node.input[2]] for node in nodes if node.op_type.endswith("uantizeLinear")]
    assert len(points) >= 6 and all(each.dtype == np.int8 and not each.any() for each in points)
    assert {node.op_type for node in nodes if node.domain or "Integer" in node.op_type} == set()
    assert export.error() < 0.06


@pytest.mark.parametrize(("effort", "inputs"), [("normal", 3), ("fast", 4)])
def test_4_bit_groups_have_no_zero_points_where_rounding_makes_up_for_them(tmp_path, effort, inputs):
    graph = "(float[1,6,80] x) => (float[1,6,32] y) { y = MatMul(x, w) }"  # it ends in a short group
    export = Export(tmp_path, graph, {"w": (80, 32)}).build(
        "int4", "layers: [{name: '*', weights: int4}]", effort
    )
    (node,) = (node for node in export.written.graph.node if node.op_type == "MatMulNBits")
    assert len(node.input) == inputs and export.error() < 0.12


def test_loud_channels_after_a_layer_norm_are_balanced_by_a_product(tmp_path):
    graph = f"{TOKENS} {{ n = LayerNormalization(x, gains)  p = MatMul(n, w)  y = Add(p, x) }}"
    export, gains = Export(tmp_path, graph, {}), np.r_[60, 80, np.ones(30)].astype("f")
    matrix = np.random.default_rng(0).normal(size=(32, 32)).astype("f") / gains[:, None]
    export.model.graph.initializer.extend(map(onnx.numpy_helper.from_array, (gains, matrix), ("gains", "w")))
    unbalanced = export.build("dynamic", "equalise: none\nwiden: 0").error()
    assert export.build("dynamic").error() < 0.2 * unbalanced
