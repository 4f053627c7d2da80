"""A command starts its worker before it needs it, and leaves none behind."""

import psutil

from edgeq.quantizer.jobs import InspectJob
from edgeq.runtime.child import run_job
from edgeq.runtime.spawning import worker_in_advance
from tests.quantizer.test_efforts import small_model
from tests.tiny_models import save


def children():
    return {child.pid for child in psutil.Process().children()}


def test_a_worker_that_gets_no_job_is_ended():
    before = children()
    with worker_in_advance("edgeq.quantizer.handlers"):
        assert len(children() - before) == 1
    assert children() <= before


def test_the_first_job_takes_the_waiting_worker_and_the_next_starts_its_own(tmp_path):
    job, before = InspectJob(save(small_model(), tmp_path / "model.tflite")), children()
    with worker_in_advance("a_module_that_fails_to_import"):
        first = run_job(job)
        assert children() <= before
        assert run_job(job) == first
