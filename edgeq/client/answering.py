"""Answering one model's calls: switching, checking, reuse, keeping inputs and reporting."""

from __future__ import annotations

import threading
import time
from dataclasses import replace

from edgeq.client.checking.checker import Checker, Plan
from edgeq.client.checking.stored import LoadedSource, StoredChecks
from edgeq.client.decided import DecidedRungs, Rung, log
from edgeq.client.entry_point import Arrays, EntryPoint, carries_state
from edgeq.client.pacer import Pacer
from edgeq.client.reporting import Reporter
from edgeq.client.reuse import Reuse
from edgeq.errors import EdgeqError
from edgeq.runtime.interpreter import ModelRefused
from edgeq.store.input_ring import InputRing
from edgeq.store.store import CAPTURED

GAP_WAIT_S, GAP_POLL_S = 0.5, 0.002


class Answerer:
    """`answer` is for the application's threads, and `tend` for one that may touch the disk and the daemon.

    Calls run side by side, except during a check. Hold `lock` around one for a rung that cannot.
    """

    def __init__(self, rung: Rung) -> None:
        self.rung = rung
        self.checker: Checker | None = None
        self.checks: StoredChecks | None = None
        self.lock = threading.RLock()
        self.pacer = Pacer()
        self.reporter = Reporter(self.pacer)
        self.ring = InputRing()
        self._rungs: DecidedRungs | None = None
        # It waits for `reset`, since state cannot move between rungs.
        self._next: tuple[Rung, Checker | None] | None = None

    def follow(self, rungs: DecidedRungs, rung: Rung) -> None:
        """Answer on this rung of a stored model, and from now on on whichever is decided on."""
        checks = StoredChecks(rungs)
        checker = checks.checker_for(rung)
        self.ring.folder = rungs.store.folder(rungs.name) / CAPTURED
        self.reporter.connect(rungs.store.root, rungs.name, checks.for_daemon)
        with self.lock:
            self.rung, self.checker, self.checks, self._rungs = rung, checker, checks, rungs

    @property
    def variant(self) -> str:
        """The rung that answers the next call."""
        checker = self.checker
        if checker and checker.source_stands_in and isinstance(source := checker.source, LoadedSource):
            return source.rung.name
        return self.rung.name

    def answer(self, signature: str | None, inputs: Arrays, reuse: Reuse | None) -> tuple[Arrays, bool]:
        """The outputs, and whether they are an earlier answer."""
        with self.lock:
            rung, checker = self.rung, self.checker
            entry = rung.loaded.structure.entry_point(signature)
            if checker and self.checks and not entry.is_main:
                self.checks.note("signature")
            plan = checker.plan(inputs) if checker and entry.is_main else Plan.RUNG
            if plan is not Plan.RUNG:
                return self._answer(rung, plan, signature, inputs, reuse)
        return self._answer(rung, plan, signature, inputs, reuse)

    def use(self, rung: Rung, checker: Checker | None = None) -> None:
        with self.lock:
            rung.loaded.reset()
            self.rung, self.checker, self._next = rung, checker, None

    def reset(self) -> None:
        with self.lock:
            self.use(*self._next or (self.rung, self.checker))

    def tend(self) -> None:
        for step in (self._tend_checks, self._follow_switch, self.reporter.report_if_due, self.ring.save):
            try:
                step()
            except (EdgeqError, OSError) as error:
                log.info("%s: staying on %s: %s", self._rungs and self._rungs.name, self.variant, error)

    def close(self) -> None:
        if self.checks:
            self.checks.save()
        self.reporter.close()

    def _answer(
        self, rung: Rung, plan: Plan, signature: str | None, inputs: Arrays, reuse: Reuse | None
    ) -> tuple[Arrays, bool]:
        entry = rung.loaded.structure.entry_point(signature)
        if reuse and _has_state(rung, entry):
            reuse = None
        if reuse and plan is Plan.BOTH:
            reuse.forget()
        began_cpu_s = time.thread_time() if reuse else 0.0
        if reuse and (earlier := reuse.earlier_answer(rung.loaded, entry, inputs)) is not None:
            self.reporter.count_answer(rung.key, None, 0.0, time.thread_time() - began_cpu_s)
            return earlier, True
        reuse_cpu_s = time.thread_time() - began_cpu_s if reuse else 0.0

        start_s, start_cpu_s = time.perf_counter(), rung.cpu_clock()
        outputs = self._ask_source(inputs) if plan is Plan.SOURCE else None
        outputs = outputs or self._run(rung, signature, inputs)
        latency_s = time.perf_counter() - start_s
        if plan is Plan.BOTH:
            outputs = self._compare(inputs, outputs)
        cpu_s = rung.cpu_clock() - start_cpu_s  # a check counts against what the rung saves

        if reuse:
            began_cpu_s = time.thread_time()
            reuse.remember(outputs, rung.metric)
            reuse_cpu_s += time.thread_time() - began_cpu_s
        self.reporter.count_answer(self.rung.key, latency_s, cpu_s, reuse_cpu_s)
        if entry.is_main and start_s >= self.ring.wants_at:
            self.ring.offer(inputs, start_s)
        return outputs, False

    def _run(self, rung: Rung, signature: str | None, inputs: Arrays) -> Arrays:
        try:
            return rung.loaded.run(signature, inputs)
        except ModelRefused as error:
            if not rung.on_the_cpu:
                raise
            log.warning(
                "%s: %s failed (%s); using the CPU", self._rungs and self._rungs.name, rung.name, error
            )
        self.rung = replace(rung.on_the_cpu(), release=rung.release)
        return self.rung.loaded.run(signature, inputs)

    def _compare(self, inputs: Arrays, outputs: Arrays) -> Arrays:
        checker = self.checker
        assert checker and self.checks
        outputs = checker.compare(inputs, outputs)
        if checker.wrong and isinstance(checker.source, LoadedSource):
            self.checks.condemn(self.rung, checker.wrong)
            self.use(checker.source.rung)
            self.reporter.report_soon()
        return outputs

    def _ask_source(self, inputs: Arrays) -> Arrays | None:
        assert self.checker and self.checks
        self.checks.note("doubt")
        return self.checker.ask_source(inputs)

    def _await_gap(self) -> None:
        """Just after a call ends, the next is furthest away."""
        calls, deadline = self.reporter.answered_calls, time.monotonic() + GAP_WAIT_S
        while calls and calls == self.reporter.answered_calls and time.monotonic() < deadline:
            time.sleep(GAP_POLL_S)

    def _follow_switch(self) -> None:
        if not self._rungs or not self.checks or not (rung := self._rungs.newly_active(self._await_gap)):
            return
        checker = self.checks.checker_for(rung, self.rung)
        with self.lock:  # a call in progress ends on the old rung, and the next starts on the new
            if self.rung.loaded.holds_state:
                self._next = (rung, checker)
                log.info("%s: the switch to %s waits for reset()", self._rungs.name, rung.name)
            else:
                self.use(rung, checker)

    def _tend_checks(self) -> None:
        if self.checks:
            self.checks.save()
            self.checks.release_memory()


def _has_state(rung: Rung, entry: EntryPoint) -> bool:
    return rung.loaded.structure.has_state or carries_state(entry.inputs, entry.outputs)
