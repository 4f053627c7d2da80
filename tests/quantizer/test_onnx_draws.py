"""ONNX models that draw at random, give nothing, or take batches of tokens."""

import numpy as np
import pytest

import edgeq
from edgeq.agent.building import queue
from edgeq.api.models import pin
from edgeq.errors import InputError, TargetError
from edgeq.quantizer.jobs import BuildJob
from edgeq.quantizer.request import Request
from edgeq.spec import Spec
from tests import quantizing

onnx, _ = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")

from edgeq.quantizer.onnx.draws import with_fixed_draws  # noqa: E402
from edgeq.runtime.onnx import OnnxSession  # noqa: E402

NOISY = """(float[1,64] x) => (float[1,64] y) {
    h = MatMul(x, w)  n = RandomNormal<shape = [1, 64]>()  y = Add(h, n) }"""
X = np.random.default_rng(0).normal(size=(24, 64)).astype("f")


def model_of(text, opset=17, **shapes):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : {opset}]> net {text}')
    for name, shape in shapes.items():
        values = np.random.default_rng(len(name)).normal(0, 0.1, shape).astype("f")
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    return model


def built(folder, model, precision="int8", **arrays):
    onnx.save(model, folder / "source.onnx")
    np.savez(folder / "data.npz", **arrays)
    request = Request(
        str(folder / "source.onnx"), str(folder / "data.npz") if arrays else None, effort="fast"
    )
    return quantizing.build(request, Spec(precision), folder / "out.onnx")


@pytest.mark.parametrize(
    ("node", "opset", "mean", "deviation"),
    [
        ("RandomNormalLike<mean = 2.0, scale = 3.0>(x)", 11, 2, 3),
        ("RandomUniformLike<high = 12.0>(x)", 17, 6, 12**0.5),
        ("Bernoulli(x)", 17, 0.2, 0.4),
    ],
)
def test_a_fixed_draw_keeps_its_distribution_and_its_place_when_a_length_changes(
    node, opset, mean, deviation
):
    model = model_of(f"(double[A,B] x) => (double[A,B] y, double[A,B] z) {{ y = {node} z = {node} }}", opset)
    session = OnnxSession(with_fixed_draws(model.SerializeToString()))
    (short, _), (long, other) = (session.run([np.full((50, length), 0.2)]) for length in (7, 100))
    assert np.array_equal(short, long[:, :7]) and abs(np.corrcoef(long.ravel(), other.ravel())[0, 1]) < 0.1
    assert (long.mean(), long.std()) == pytest.approx((mean, deviation), rel=0.1)
    assert session.run([np.zeros((50, 0))])[0].shape == (50, 0)


def test_a_noisy_model_is_judged_on_the_same_draws_and_its_file_still_draws(tmp_path):
    outcome = built(tmp_path, model_of(NOISY, w=(64, 64)), "dynamic", x=X)
    assert outcome.card.quality > 0.97
    session = OnnxSession(tmp_path / "out.onnx")
    assert not np.allclose(session.run([X[:1]]), session.run([X[:1]]))


def test_draws_that_cannot_be_fixed_are_named_as_the_cause(tmp_path):
    text = "(float[1,64] x) => (int32[1,20] y) { h = MatMul(x, w)  y = Multinomial<sample_size = 20>(h) }"
    with pytest.raises(TargetError, match="differs from itself"):
        built(tmp_path, model_of(text, w=(64, 64)), "dynamic", x=X)


def test_a_voice_with_no_samples_asks_for_them(tmp_path):
    text = """(int64[1,T] ids) => (float[1,N] y) {
        e = Gather(table, ids)  f = Flatten(e)  y = Tanh(f) }"""
    with pytest.raises(InputError, match="makes sound from tokens"):
        built(tmp_path, model_of(text, table=(50, 256)), "dynamic")


def test_samples_on_which_the_source_gives_nothing_are_refused(tmp_path):
    text = """(float[1,64] x) => (float[N] y) {
        h = MatMul(x, w)  f = Flatten<axis = 0>(h)  nan = IsNaN(f)  s = Squeeze(nan)  y = Compress(f, s) }"""
    with pytest.raises(InputError, match="only empty outputs"):
        built(tmp_path, model_of(text, w=(64, 64)), x=X)


@pytest.mark.parametrize(("precision", "depends"), [("dynamic", True), ("fp16", False)])
def test_an_answer_that_depends_on_its_batch_is_reported(tmp_path, precision, depends):
    text = """(int64[N,T] ids, int64[N,T] attention_mask) => (float[N,T,128] hidden) {
        e = Gather(table, ids)  hidden = MatMul(e, w) }"""
    ids = np.random.default_rng(0).integers(200, size=(40, 4))
    model = model_of(text, table=(200, 64), w=(64, 128))
    outcome = built(tmp_path, model, precision, ids=ids, attention_mask=np.ones_like(ids))
    kinds = [each.kind for each in outcome.notes]
    assert outcome.card.metric == "pooled_cosine" and "nearest_neighbour" in kinds
    assert ("batch_dependent" in kinds) == depends


@pytest.mark.slow
def test_a_noisy_model_is_added_on_the_given_threads_and_its_rung_stays(tmp_path, monkeypatch):
    jobs, run_job = [], queue.run_job
    monkeypatch.setattr(queue, "run_job", lambda job, *rest: jobs.append(job) or run_job(job, *rest))
    monkeypatch.setattr("os.cpu_count", lambda: 8)
    onnx.save(model_of(NOISY, w=(64, 64)), source := tmp_path / "source.onnx")
    state = tmp_path / "state"
    edgeq.add("m", source, data=X, precision="dynamic", effort="fast", threads=3, now=True, state_dir=state)
    assert {job.request.threads for job in jobs if isinstance(job, BuildJob)} == {3}
    pin("m", "dynamic", state_dir=state)
    with edgeq.Model("m", state, reuse=True) as model:
        for x in np.random.default_rng(1).normal(1, 0.1, (100, 64)).repeat(2, 0):
            model(x)
        assert model.variant == "dynamic"
