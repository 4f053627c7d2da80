import gc
import os
from dataclasses import replace

import numpy as np
import pytest

import edgeq
from edgeq.formats.tflite.builder import GraphBuilder
from edgeq.formats.tflite.writer import serialise
from edgeq.runtime import c_api
from edgeq.runtime.backends import BUILTIN, XNNPACK
from edgeq.runtime.c_api import CApiSession
from edgeq.runtime.interpreter import ModelRefused, Session, runtime_version
from edgeq.runtime.runner import open_runner
from tests.tiny_models import bias, save, weights

pytestmark = pytest.mark.skipif(
    not runtime_version().startswith(c_api.TESTED_RUNTIMES), reason="this runtime's C library is not used"
)


@pytest.fixture(scope="module")
def large():
    """Two ports on each side, named so that the signature lists them in another order than the graph."""
    rng, net = np.random.default_rng(0), GraphBuilder()
    z, a = (net.dense(net.input(name, (1, 512)), weights(rng, 512, 512), bias(rng, 512)) for name in "za")
    return serialise(net.model(z_out=z, a_out=a), keep_names=True)


def inputs_for(runner, seed=0):
    rng = np.random.default_rng(seed)
    return [rng.uniform(0, 2, port.shape).astype(port.dtype) for port in runner.inputs]


def test_a_model_loaded_in_the_background_answers_as_the_interpreter_does_and_prints_nothing(large, capfd):
    plain = open_runner(large, XNNPACK)
    capfd.readouterr()
    runner = open_runner(large, XNNPACK, background=True)
    assert isinstance(runner, CApiSession) and (runner.inputs, runner.outputs) == (
        plain.inputs,
        plain.outputs,
    )
    answers = [runner.run(inputs_for(runner, seed)) for seed in range(3)]
    np.testing.assert_array_equal(answers, [plain.run(inputs_for(plain, seed)) for seed in range(3)])
    assert len(capfd.readouterr().err.splitlines()) <= 1  # XNNPACK greets once
    with pytest.raises(ModelRefused, match="it takes float32"):
        runner.run([np.zeros(3, np.float32)] * 2)


def test_its_threads_start_with_it_and_end_with_it(large):
    def threads():
        return set(os.listdir("/proc/self/task"))

    before = threads()
    runner = open_runner(large, XNNPACK, 3, background=True)
    runner.run(inputs_for(runner))
    own = threads() - before
    del runner
    gc.collect()
    assert len(own) == 2 and not own & threads()


def test_an_untested_runtime_and_the_built_in_kernels_get_the_interpreter(large, monkeypatch):
    assert isinstance(open_runner(large, BUILTIN, background=True), Session)
    monkeypatch.setattr(c_api, "runtime_version", lambda: "ai_edge_litert 9.0.0")
    c_api._library.cache_clear()
    assert isinstance(open_runner(large, XNNPACK, background=True), Session)


def test_every_real_model_gives_the_same_numbers_either_way(shared):
    for path in sorted((shared / "zoo/models").glob("*.tflite")):
        plain, runner = Session(path), CApiSession(path.read_bytes())
        for got, wanted in zip(runner.run(inputs_for(plain)), plain.run(inputs_for(plain)), strict=True):
            np.testing.assert_array_equal(got, wanted, path.name)


def test_an_application_s_large_model_loads_in_the_background_and_still_takes_another_batch(tmp_path):
    rng, net = np.random.default_rng(0), GraphBuilder()
    x = net.input("x", (1, 512))
    graph = (model := net.model(y=net.dense(x, weights(rng, 512, 512), bias(rng, 512)))).main
    free = replace(x, shape_signature=(-1, 512))
    graph = replace(graph.substituted({x: free}), inputs=(free,))
    batch = rng.random((3, 512), np.float32)
    with edgeq.Model(save(model.with_main(graph), tmp_path / "m.tflite")) as application:
        first = application(batch[:1])
        assert isinstance(application._answerer.rung.loaded._runner, CApiSession)
        np.testing.assert_allclose(application(batch)[:1], first, atol=1e-5)
