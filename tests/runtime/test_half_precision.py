"""The half-precision rung. .ci/arm runs this on an emulated Cortex-A76, where the arithmetic is real."""

from dataclasses import replace

import numpy as np
import pytest

from edgeq.device.cpu import identify_cpu
from edgeq.device.snapshot import Cpu, Snapshot
from edgeq.device.sysroot import Sysroot
from edgeq.formats.tflite.builder import GraphBuilder
from edgeq.runtime import measure
from edgeq.runtime.backends import BUILTIN, HALF_PRECISION, XNNPACK, find_accelerators
from edgeq.runtime.interpreter import Session
from edgeq.runtime.measure_job import MeasureJob, VariantToMeasure
from edgeq.runtime.outputs import agreement_db
from edgeq.runtime.runner import open_runner
from edgeq.runtime.timing import Timing
from tests.tiny_models import SHAPE, images, save, weights, write_classifier

HAS_IT = HALF_PRECISION in find_accelerators(Snapshot(cpu=identify_cpu(Sysroot())), [], gpu=False)


def measured(path, monkeypatch, half_ms):
    """The real trials, with made-up times, because an emulator's mean nothing."""
    real_trial = measure.run_trial

    def trial(path, backend, threads, inputs, *_, **__):
        ms = half_ms if backend == HALF_PRECISION else 1.0
        return replace(real_trial(path, backend, threads, inputs), timing=Timing(ms, ms, ms))

    monkeypatch.setattr(measure, "run_trial", trial)
    variants, events = {"float": VariantToMeasure(path, None, (HALF_PRECISION,))}, []
    # With no memory to load them all at once, the rungs are not timed again.
    job = MeasureJob(path, None, variants, cores=1, trial_s=60, memory_bytes=1, sysroot=path.parent)
    return {rung.backend: rung for rung in measure.measure_rungs(job, events.append)["float"].rungs}


def test_it_is_offered_only_where_the_cpu_has_it():
    for features, offered in ((("asimd",), []), (("asimd", "asimdhp"), [HALF_PRECISION]), (None, [])):
        assert find_accelerators(Snapshot(cpu=Cpu(features=features)), [], gpu=False) == offered


def test_its_answers_are_near_the_full_ones_and_differ_only_where_the_cpu_has_it(tmp_path):
    model, sample = write_classifier(tmp_path / "m.tflite").read_bytes(), [images(1)]
    full, half = (open_runner(model, backend) for backend in (XNNPACK, HALF_PRECISION))
    assert (half.inputs, half.outputs) == (full.inputs, full.outputs)
    decibels = agreement_db(full.run(sample), half.run(sample))
    assert 40 < decibels < 100 if HAS_IT else decibels == 200


@pytest.mark.parametrize("half_ms", [0.5, 0.95])
def test_it_is_a_rung_only_where_it_is_used_and_faster(tmp_path, monkeypatch, half_ms):
    rungs = measured(write_classifier(tmp_path / "m.tflite"), monkeypatch, half_ms)
    assert (HALF_PRECISION.name in rungs) == (HAS_IT and half_ms == 0.5)
    assert all((rung.divergence > 0) == (name == HALF_PRECISION.name) for name, rung in rungs.items())


def test_a_model_that_overflows_float16_does_not_get_it(tmp_path, monkeypatch):
    net, matrix = GraphBuilder(), weights(np.random.default_rng(0), 4, int(np.prod(SHAPE)), gain=1e6)
    path = save(net.model(sums=net.dense(net.input("image", SHAPE), matrix, None)), tmp_path / "m.tflite")
    assert list(measured(path, monkeypatch, 0.5)) == [XNNPACK.name]


def test_a_runtime_without_xnnpack_names_its_own_kernels(tmp_path, monkeypatch):
    load = Session.__init__
    monkeypatch.setattr(Session, "__init__", lambda self, model, *_, **__: load(self, model, xnnpack=False))
    assert list(measured(write_classifier(tmp_path / "m.tflite"), monkeypatch, 0.5)) == [BUILTIN.name]
