"""What `edgeq doctor` asks of the runtimes. It runs in a child process."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress

from edgeq.errors import EdgeqError
from edgeq.quantizer.graph_backend import GraphBackend
from edgeq.quantizer.jobs import SelfTested, SelfTestJob, Trait
from edgeq.quantizer.tflite.backend import TFLiteBackend
from edgeq.quantizer.tflite.lowering.selftest import SelfTest
from edgeq.runtime.interpreter import runtime_version
from edgeq.runtime.job import Emit


def _traits(job: SelfTestJob, backend: type[GraphBackend]) -> Iterator[Trait]:
    own, stores = backend.cpu_profile(job.cache_dir), backend.cpu_profile(job.store_cache_dir)
    if job.retake:
        own.forget()
        stores.forget()
    for name in own.traits:
        differs = stores.has_measured(name) and stores.is_faster(name) != own.is_faster(name)
        yield Trait(own.runtime, name, own.ratio(name), own.is_faster(name), differs)


def self_test(job: SelfTestJob, emit: Emit) -> SelfTested:
    backends: list[type[GraphBackend]] = [TFLiteBackend]
    with suppress(EdgeqError):  # its packages are an extra
        from edgeq.quantizer.onnx.backend import OnnxBackend

        backends.append(OnnxBackend)
    profile = tuple(trait for backend in backends for trait in _traits(job, backend))
    return SelfTested(runtime_version(), SelfTest(None).every_form(), profile)
