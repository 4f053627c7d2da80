"""The job that finds each variant's rungs: the back ends and thread counts worth running it on."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, astuple, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from edgeq.card import FLOAT
from edgeq.device.android import why_killed
from edgeq.device.power import find_meter
from edgeq.device.sysroot import Sysroot
from edgeq.formats.detect import is_onnx
from edgeq.progress import Progress
from edgeq.runtime.backends import BUILTIN, HALF_PRECISION, ON_THE_CPU, ONNX_RUNTIME, Backend
from edgeq.runtime.interpreter import ModelRefused, runtime_version
from edgeq.runtime.isolate import isolated
from edgeq.runtime.job import Emit
from edgeq.runtime.measure_job import Measured, MeasureOrder, RungFigures, SetAside
from edgeq.runtime.onnx import onnx_runtime_version
from edgeq.runtime.outputs import agreement_db, are_different
from edgeq.runtime.runner import default_backend, open_runner
from edgeq.runtime.timing import Timing, time_calls
from edgeq.runtime.trial import Faulty, Inputs, Trial, run_trial

SAME_DB = 30.0  # half-precision arithmetic passes this, and a wrong kernel is nowhere near
ROUNDING_DB = 6.0  # how far two correct runs of one quantized model may differ in their agreement
WORTHWHILE = 0.85  # of the latency so far
TURNS_S = 0.06
TOGETHER_SHARE = 0.6  # of the job's memory, for all rungs loaded at once
BUSY_RATIO = 1.3  # of wall time to CPU time on one thread: something else had the core


def measure_rungs(job: MeasureOrder, inputs: Inputs, emit: Emit) -> dict[str, Measured]:
    default = ONNX_RUNTIME if is_onnx(job.source) else isolated(default_backend)
    tester = _BackendTester(emit, inputs, job, default)
    reference = tester.baseline(job.source)
    runtime = onnx_runtime_version() if default == ONNX_RUNTIME else runtime_version()
    trials: dict[str, list[Trial]] = {}
    results: dict[str, Measured] = {}
    for done, (name, variant) in enumerate(job.variants.items()):
        emit(Progress(f"measuring {name}", done, len(job.variants)))
        try:
            base = reference if name == FLOAT else tester.baseline(variant.path)
        except ModelRefused as error:
            results[name] = Measured(error=f"this runtime cannot run it: {error}")
            continue
        agreement, before = agreement_db(reference.outputs, base.outputs), variant.agreement_db
        is_worse = before is not None and agreement < min(SAME_DB, before - 2 * ROUNDING_DB)
        if is_worse and not tester.is_random:
            problem = f"this runtime answers wrongly ({agreement:.0f} dB; it was {before:.0f})."
            results[name] = Measured(error=problem)
            continue
        trials[name] = [base, *tester.rivals(variant.path, base, reference, list(variant.accelerators))]
        results[name] = Measured(round(agreement, 1), runtime=runtime)

    busy = None
    held_bytes = sum(trial.peak_memory_bytes or 0 for rungs in trials.values() for trial in rungs)
    if trials and held_bytes < TOGETHER_SHARE * (job.memory_bytes or math.inf):
        trials, busy = _retimed({name: job.variants[name].path for name in trials}, trials, inputs)
    for name, rungs in trials.items():
        kept = [each for each in rungs if each.backend.name not in tester.set_aside]
        results[name] = replace(results[name], rungs=tuple(_figures(each, rungs[0], busy) for each in kept))
    return results


class _BackendTester:
    def __init__(self, emit: Emit, inputs: Inputs, job: MeasureOrder, default: Backend) -> None:
        self.set_aside: set[str] = set()
        self._emit, self._inputs, self._cores, self._trial_s = emit, inputs, job.cores, job.trial_s
        self._meter = find_meter(Sysroot(job.sysroot))
        self._default, self._source = default, job.source

    @cached_property
    def is_random(self) -> bool:
        """Whether the source differs from itself, so that a difference from it shows no fault."""
        trials = (run_trial(self._source, self._default, 1, self._inputs) for _ in range(2))
        return are_different(*(trial.outputs for trial in trials if trial))

    def baseline(self, path: Path) -> Trial:
        trial = run_trial(path, self._default, 1, self._inputs, self._meter)
        assert trial
        if trial.energy_mj is None:
            self._meter = None  # it does not follow the load, and asking it takes seconds
        return trial

    def rivals(self, path: Path, base: Trial, reference: Trial, accelerators: list[Backend]) -> list[Trial]:
        def is_right(trial: Trial) -> bool:
            as_near = agreement_db(reference.outputs, base.outputs) - ROUNDING_DB
            return agreement_db(base.outputs, trial.outputs) >= SAME_DB or (
                agreement_db(reference.outputs, trial.outputs) >= as_near
            )

        def faster(backend: Backend, threads: int, than: Trial) -> Trial | None:
            to_beat_ms = WORTHWHILE * than.timing.latency_ms
            with suppress(ModelRefused):
                trial = run_trial(
                    path, backend, threads, self._inputs, self._meter, to_beat_ms=than.timing.latency_ms
                )
                if trial and trial.timing.latency_ms < to_beat_ms and is_right(trial):
                    return trial
            return None

        threaded = base
        for threads in sorted({count for count in (2, 4, min(self._cores, 8)) if 1 < count <= self._cores}):
            threaded = faster(base.backend, threads, threaded) or threaded
        rivals = [
            threaded if threaded is not base else None,
            faster(BUILTIN, 1, base) if base.delegated_share != 0 and not base.backend.provider else None,
            *(self._accelerated(path, each, is_right) for each in accelerators if each != HALF_PRECISION),
        ]
        if HALF_PRECISION in accelerators and base.delegated_share != 0:
            # It is never set aside: that float16 overflows in one model says nothing of the next.
            for full in (base,) if threaded is base else (base, threaded):
                half = faster(HALF_PRECISION, full.threads, full)
                if half is None or all(map(np.array_equal, half.outputs, full.outputs)):
                    break  # with the same outputs, XNNPACK declined, and the gain was noise
                rivals.append(half)
        return list(filter(None, rivals))

    def _accelerated(self, path: Path, backend: Backend, is_right: Callable[[Trial], bool]) -> Trial | None:
        if backend.name in self.set_aside:
            return None
        try:
            trial = run_trial(path, backend, 1, self._inputs, self._meter, self._trial_s)
            if trial is None or is_right(trial):
                return trial
            if self.is_random:
                return None  # it cannot be verified on this model, and may be on another
            reason = "its outputs differ from the CPU's"
        except Faulty as error:
            reason = str(error)
        except MemoryError:
            reason = f"it was killed, {why_killed(Sysroot()).rstrip('.')}"
        except ModelRefused:
            return None  # it declines this variant, and may take another
        self.set_aside.add(backend.name)
        self._emit(SetAside(backend, f"{reason}. It is tried again when its library changes."))
        return None


def _retimed(
    paths: dict[str, Path], trials: dict[str, list[Trial]], inputs: Inputs
) -> tuple[dict[str, list[Trial]], bool]:
    """Trials ran one after another, each under its own noise. The CPU's rungs now take turns."""
    turns = [(paths[name], rungs[0]) for name, rungs in trials.items()]
    timings, busy = isolated(partial(_time_in_turns, turns, inputs))
    retimed = {}
    for (name, (base, *rivals)), timing in zip(trials.items(), timings, strict=True):
        retimed[name] = [replace(base, timing=timing)]
        for rival in rivals:
            if rival.backend in (*ON_THE_CPU, HALF_PRECISION):
                # Against its base alone, since idle worker threads spin into the next contender's CPU time.
                (plain, own), _ = isolated(
                    partial(_time_in_turns, [(paths[name], base), (paths[name], rival)], inputs)
                )
                if own.latency_ms >= WORTHWHILE * plain.latency_ms:
                    continue
                scale = timing.latency_ms / plain.latency_ms
                rival = replace(rival, timing=Timing(*(round(figure * scale, 4) for figure in astuple(own))))
            retimed[name].append(rival)
    return retimed, busy


def _time_in_turns(turns: list[tuple[Path, Trial]], inputs: Inputs) -> tuple[list[Timing], bool]:
    """Also whether the device was busy."""
    shapes = [values.shape for values in inputs[0]]
    sessions = [
        open_runner(path.read_bytes(), trial.backend, trial.threads, shapes=shapes) for path, trial in turns
    ]
    wall, cpu = time.perf_counter(), time.process_time()
    timings = time_calls([partial(session.run, inputs[0]) for session in sessions], TURNS_S)
    return timings, time.perf_counter() - wall > BUSY_RATIO * (time.process_time() - cpu)


def _figures(trial: Trial, base: Trial, busy: bool | None) -> RungFigures:
    if busy is None:
        busy = base.timing.latency_ms > BUSY_RATIO * base.timing.cpu_ms
    same_numbers = trial.backend in ON_THE_CPU
    return RungFigures(
        **asdict(trial.timing),
        backend=trial.backend.name,
        threads=trial.threads,
        peak_memory_bytes=trial.peak_memory_bytes,
        delegated_share=trial.delegated_share,
        energy_mj=trial.energy_mj,
        divergence=0.0 if same_numbers else 10 ** (-agreement_db(base.outputs, trial.outputs) / 10),
        doubt="busy" if busy else None,
    )
