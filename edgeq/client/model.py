"""edgeq.Model: what an application imports."""

from __future__ import annotations

import os
import threading
import time
import weakref
from pathlib import Path
from typing import Any

from edgeq.client.checking.checker import Checker, Plan
from edgeq.client.checking.stored import LoadedSource, StoredChecks
from edgeq.client.inputs import fit_inputs
from edgeq.client.loaded import Arrays, LoadedModel
from edgeq.client.pacer import Pacer
from edgeq.client.reporting import Reporter
from edgeq.client.reuse import MAX_AGE_S, Reuse, carries_state
from edgeq.client.rungs import Rung, StoredRungs, log
from edgeq.errors import EdgeqError, InputError
from edgeq.files import PathName, require_file
from edgeq.formats.detect import ONNX, TFLITE, format_of
from edgeq.formats.port import Port
from edgeq.runtime.interpreter import ModelRefused
from edgeq.store.input_ring import InputRing
from edgeq.store.location import default_state_dir, is_local_name
from edgeq.store.store import CAPTURED, Store

FOLLOW_EVERY_S = 0.1
GAP_WAIT_S, GAP_POLL_S = 0.5, 0.002


class Model:
    """A stored model that follows the daemon's switches, and needs no daemon to work.

        model = edgeq.Model("meter")
        model.wait()  # as long as the profile's goals need
        scores = model(image)

    `name` may also be the path of a model's file, which then never switches.

    With `reuse`, an input that has hardly changed gets the last answer, if that is under `max_age_s` old.

    When inputs are unlike those that the rung was checked on, the source runs beside it for a few calls.
    A rung that proves wrong is left.

    Calls from several threads take turns. Make the Model after a fork, not before.

    Some runtimes stop all Python threads to prepare a rung. That is timed to fall just after a
    call; `preload` prepares every rung on the CPU at the start instead, at the price of their memory.
    """

    def __init__(
        self,
        name: PathName,
        state_dir: PathName | None = None,
        preload: bool = False,
        *,
        signature: str | None = None,
        reuse: bool = False,
        max_age_s: float = MAX_AGE_S,
    ) -> None:
        if not isinstance(max_age_s, int | float) or not max_age_s >= 0:
            raise InputError(f"max_age_s is {max_age_s!r}. Give it in seconds, like 2.0.")
        if not isinstance(name, str | os.PathLike):
            kind = type(name).__name__
            raise InputError(f"Model takes a stored model's name or a path, not {kind}. Save it to a file.")
        self.name = os.fspath(name)
        self._signature = signature
        self._reuse = Reuse(max_age_s) if reuse else None
        self._lock, self._closed, self._per_thread = threading.Lock(), threading.Event(), threading.local()
        self._pacer = Pacer()
        # It waits for `reset`, since state cannot move between rungs.
        self._next: tuple[Rung, Checker | None] | None = None
        self._stored: StoredRungs | None = None
        self._ring: InputRing | None = None
        self._checks: StoredChecks | None = None
        store = Store(Path(state_dir) if state_dir else default_state_dir())
        if _is_a_file(self.name, store):
            self._rung = _load_file(Path(self.name))
        else:
            self._stored = StoredRungs(store, self.name, preload)
            self._ring = InputRing(store.folder(self.name) / CAPTURED)
            self._checks = StoredChecks(store, self.name, self._stored)
            self._rung = self._stored.first()
        self._rung.loaded.entry_point(signature)
        self._checker = self._checks.checker_for(self._rung) if self._checks else None
        findings = self._checks.for_daemon if self._checks else dict
        self._reporter = Reporter(store.root if self._stored else None, self.name, self._pacer, findings)
        # This also runs when the program ends, or when a dropped Model's thread lets go of `_closed`.
        self._last_report = weakref.finalize(self._closed, _say_goodbye, self._checks, self._reporter)
        if self._stored:
            arguments = (weakref.ref(self), self._closed)
            threading.Thread(target=_follow, args=arguments, name=f"edgeq {self.name}", daemon=True).start()

    @property
    def variant(self) -> str:
        """The rung that answers the next call."""
        checker = self._checker
        if checker and checker.source_stands_in and isinstance(source := checker.source, LoadedSource):
            return source.rung.name
        return self._rung.name

    @property
    def inputs(self) -> tuple[Port, ...]:
        return self._rung.loaded.entry_point(self._signature).inputs

    @property
    def outputs(self) -> tuple[Port, ...]:
        return self._rung.loaded.entry_point(self._signature).outputs

    @property
    def signatures(self) -> tuple[str, ...]:
        return tuple(self._rung.loaded.structure.signatures)

    @property
    def rate_scale(self) -> float:
        """Below 1, the share of its own rate that the daemon advises. `wait` keeps to it."""
        return self._pacer.advice.rate_scale

    @property
    def reused(self) -> bool:
        """Whether this thread's last answer was an earlier one."""
        return bool(getattr(self._per_thread, "reused", False))

    def __call__(self, /, *inputs: Any, signature: str | None = None, **named: Any) -> Any:
        """One array for each input: in order, by name or in a dict. Returns the output, or a list of them."""
        self._per_thread.reused = False
        with self._lock:
            self._pacer.calls += 1
            try:
                outputs = self._answer(signature or self._signature, inputs, named)
            except Exception:
                self._reporter.count_error((self._rung.name, self._rung.sha256))
                raise
        return outputs[0] if len(outputs) == 1 else outputs

    def wait(self) -> float:
        """Sleep as long as the profile's goals need before the next call. Returns the seconds slept."""
        return self._pacer.wait()

    def reset(self) -> None:
        """Start a new sequence: forget the model's state and any answer kept for reuse."""
        with self._lock:
            self._use(*self._next or (self._rung, self._checker))

    def close(self) -> None:
        """Send the last report and stop following switches. Dropping the last reference does the same."""
        self._closed.set()
        self._last_report()

    def __enter__(self) -> Model:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _answer(self, signature: str | None, ordered: tuple[Any, ...], named: dict[str, Any]) -> Arrays:
        rung = self._rung
        entry = rung.loaded.entry_point(signature)
        arrays = fit_inputs(ordered, named, entry.inputs)
        plan = self._checker.plan(arrays) if self._checker and entry.is_main else Plan.RUNG
        if not entry.is_main and self._checker and self._checks:
            self._checks.note("signature")
        reuse = self._reuse
        if reuse and (rung.loaded.structure.has_state or carries_state(entry)):
            reuse = None
        if reuse and plan is Plan.BOTH:
            reuse.forget()
        began_cpu_s = time.thread_time() if reuse else 0.0
        if reuse and (earlier := reuse.earlier_answer(entry, arrays)) is not None:
            self._per_thread.reused = True
            self._reporter.count_answer((rung.name, rung.sha256), None, 0.0, time.thread_time() - began_cpu_s)
            return earlier
        reuse_cpu_s = time.thread_time() - began_cpu_s if reuse else 0.0

        start_s, start_cpu_s = time.perf_counter(), rung.cpu_clock()
        outputs = self._ask_source(arrays) if plan is Plan.SOURCE else self._run(signature, arrays)
        latency_s = time.perf_counter() - start_s
        if plan is Plan.BOTH:
            outputs = self._compare(arrays, outputs)
        cpu_s = rung.cpu_clock() - start_cpu_s  # a check counts against what the rung saves

        if reuse:
            began_cpu_s = time.thread_time()
            reuse.remember(outputs, rung.metric)
            reuse_cpu_s += time.thread_time() - began_cpu_s
        self._reporter.count_answer((self._rung.name, self._rung.sha256), latency_s, cpu_s, reuse_cpu_s)
        if self._ring and entry.is_main and start_s >= self._ring.wants_at:
            self._ring.offer(arrays, start_s)
        return outputs

    def _run(self, signature: str | None, arrays: Arrays) -> Arrays:
        rung = self._rung
        try:
            return rung.loaded.run(signature, arrays)
        except ModelRefused as error:
            if not rung.accelerated:
                raise
            log.warning("%s: %s failed (%s); using the CPU", self.name, rung.name, error)
        self._rung = rung.on_the_cpu()
        return self._rung.loaded.run(signature, arrays)

    def _compare(self, arrays: Arrays, outputs: Arrays) -> Arrays:
        checker = self._checker
        assert checker and self._checks
        outputs = checker.compare(arrays, outputs)
        if checker.wrong and isinstance(checker.source, LoadedSource):
            self._checks.condemn(self._rung, checker.wrong)
            self._use(checker.source.rung, None)
            self._reporter.report_soon()
        return outputs

    def _ask_source(self, arrays: Arrays) -> Arrays:
        assert self._checker and self._checks
        self._checks.note("doubt")
        return self._checker.ask_source(arrays) or self._run(None, arrays)

    def _use(self, rung: Rung, checker: Checker | None) -> None:
        rung.loaded.reset()
        self._rung, self._checker, self._next = rung, checker, None
        if self._reuse:
            self._reuse.forget()

    def _await_gap(self) -> None:
        """Just after a call ends, the next is furthest away."""
        calls, deadline = self._reporter.answered_calls, time.monotonic() + GAP_WAIT_S
        while calls and calls == self._reporter.answered_calls and time.monotonic() < deadline:
            time.sleep(GAP_POLL_S)

    def _follow_switch(self) -> None:
        if not self._stored or not (rung := self._stored.newly_active(self._await_gap)):
            return
        checker = self._checks.checker_for(rung, self._rung) if self._checks else None
        with self._lock:  # a call in progress ends on the old rung, and the next starts on the new
            if self._rung.loaded.holds_state:
                self._next = (rung, checker)
                log.info("%s: the switch to %s waits for reset()", self.name, rung.name)
            else:
                self._use(rung, checker)

    def _tend_checks(self) -> None:
        if self._checks:
            self._checks.save()
            self._checks.release_memory()

    def _keep_inputs(self) -> None:
        if self._ring:
            self._ring.save()


def _say_goodbye(checks: StoredChecks | None, reporter: Reporter) -> None:
    if checks:
        checks.save()
    reporter.close()


def _is_a_file(name: str, store: Store) -> bool:
    """A stored model wins over a file of the same name in the working folder."""
    if is_local_name(name) and store.folder(name).is_dir():
        return False
    return os.sep in name or os.path.isfile(name) or Path(name).suffix.lower() in (".tflite", ".onnx")


def _load_file(path: Path) -> Rung:
    require_file(path)
    if format_of(path) not in (TFLITE, ONNX):
        raise InputError(
            f"{path}: is not a TFLite or ONNX model. 'edgeq inspect' tells what it is; "
            "'edgeq quantize' converts a Keras model."
        )
    try:
        return Rung(path.name, LoadedModel(path.read_bytes()))
    except ModelRefused as error:
        raise InputError(
            f"{path}: is damaged, or needs what this runtime lacks ({str(error).rstrip('.')}). "
            "Copy or export it again."
        ) from None


def _follow(reference: weakref.ref[Model], closed: threading.Event) -> None:
    """All that touches the disk or the daemon happens here, off the application's threads."""
    while True:
        time.sleep(FOLLOW_EVERY_S)  # before Python 3.11, an event's time-out follows the wall clock
        if closed.is_set() or (model := reference()) is None:
            return
        for step in (
            model._tend_checks,
            model._follow_switch,
            model._reporter.report_if_due,
            model._keep_inputs,
        ):
            try:
                step()
            except (EdgeqError, OSError) as error:
                log.info("%s: staying on %s: %s", model.name, model.variant, error)
        del model, step
