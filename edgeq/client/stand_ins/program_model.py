"""One model of a program, shared by all the sessions or interpreters that load it.

Whatever goes wrong here, the program's own model takes the call.
"""

from __future__ import annotations

import threading
import time
from contextlib import suppress
from typing import Any

from edgeq.card import FLOAT
from edgeq.client.answering import Answerer
from edgeq.client.decided import Rung, log
from edgeq.client.entry_point import Arrays, carries_state
from edgeq.client.reuse import MAX_AGE_S, Reuse
from edgeq.client.stand_ins.program_rungs import Call, OwnModel, ProgramRungs, ProgramRuntime, current
from edgeq.client.stand_ins.storing import Storing, tell
from edgeq.errors import EdgeqError

LOOK_FOR_NAME_EVERY_S = 1.0


class ProgramModel:
    def __init__(self, storing: Storing, runtime: ProgramRuntime, reuse: bool, bypass: str | None) -> None:
        self._storing, self._runtime = storing, runtime
        self._own = OwnModel(runtime.structure)
        self._own_rung = Rung(FLOAT, self._own, cpu_clock=runtime.cpu_clock)
        self._bypass = bypass  # why no call at all goes to a rung
        self._note: str | None = None  # why some do not
        self._reuses, self._per_thread = reuse, threading.local()
        self._rungs: ProgramRungs | None = None
        self._is_storable, self._look_for_name_at = True, 0.0
        self._inherited: Rung | None = None
        self._passed: Rung | None = None
        main = runtime.structure.main
        self._has_state = runtime.structure.has_state or carries_state(main.inputs, main.outputs)
        self._start_answering()

    @property
    def rung(self) -> Rung | None:
        """The one that is to answer, or None for the program's own model."""
        rung = self._answerer.rung
        return None if self._bypass or rung.loaded is self._own else rung

    def answer(self, call: Call) -> Any:
        self.keep_pace()
        rung = self.rung
        if not (rung or (self._reuses and not self._bypass and not self._has_state)):
            return self.run_own(call)
        try:
            if (inputs := call.inputs()) is None:
                rung = None
            else:
                current.call = call
                return call.deliver(self._answerer.answer(None, inputs, self._reuse())[0])
        except Exception as error:
            log.info("The program's own model takes a call that failed: %r", error)
        finally:
            current.__dict__.clear()
        # If this raises too, the call was at fault and not the rung.
        result = self.run_own(call)
        if rung:
            self.leave(rung)
        return result

    def keep_pace(self) -> None:
        pacer = self._answerer.pacer
        pacer.wait_for_goal()
        pacer.calls += 1

    def run_own(self, call: Call) -> Any:
        answerer, own = self._answerer, self._own_rung
        start_s, start_cpu_s = time.perf_counter(), own.cpu_clock()
        try:
            result = call.run_as_asked()
        except Exception:
            answerer.reporter.count_error(own.key)
            raise
        self.count(own, start_s, start_cpu_s)
        if start_s >= answerer.ring.wants_at and not self._bypass:
            with suppress(Exception):
                if (inputs := call.inputs()) is not None:
                    answerer.ring.offer(inputs, start_s)
        return result

    def count(self, rung: Rung, start_s: float, start_cpu_s: float) -> None:
        latency_s, cpu_s = time.perf_counter() - start_s, rung.cpu_clock() - start_cpu_s
        self._answerer.reporter.count_answer(rung.key, latency_s, cpu_s, 0.0)

    def notice_state(self, inputs: Arrays, outputs: Arrays) -> None:
        """From a real call, for a model whose ports leave the state's size open."""
        if carries_state(inputs, outputs):
            self._has_state = self._answerer.ring.in_order = True

    def leave(self, rung: Rung) -> None:
        """For a rung that failed a call which the program's own model took."""
        if self._rungs and self._answerer.rung is rung:
            self._rungs.is_refused = True
            self._answerer.use(self._own_rung)

    def bypass(self, kind: str) -> None:
        self._bypass = kind

    def note(self, kind: str | None) -> None:
        self._note = kind

    def start_on_rung(self) -> None:
        """At once, if one is waiting. Anything else is left to `tend`, so that the program starts fast."""
        if not self._bypass and self._storing.may_have_a_rung() and (name := self._storing.known_name()):
            self._follow(name)

    def tend(self) -> None:
        if self._answerer.checks is None:
            self._find_in_store()
        self._tell_store()
        self._answerer.tend()
        if self.rung and self._rungs and not self._rungs.store.folder(self._rungs.name).exists():
            self._answerer.use(self._own_rung)  # it was removed, and nobody could take the rung back

    def close(self) -> None:
        """As the program ends or drops the model. A short run still leaves its model and its inputs."""
        if self._answerer.checks is None:
            self._find_in_store(is_closing=True)
        self._tell_store()
        self._answerer.ring.end_sequence()
        with suppress(EdgeqError, OSError):
            self._answerer.ring.save()
        self._answerer.close()

    def after_fork(self) -> None:
        """In the child, where a lock may be held for ever. It keeps the rung, and follows on its own."""
        self._inherited = self._answerer.rung if self._answerer.checks else self._inherited
        self._storing.file.close_file()
        self._start_answering()

    def _start_answering(self) -> None:
        self._answerer = Answerer(self._own_rung)
        ring = self._answerer.ring
        ring.any_shape, ring.in_order = True, self._has_state
        if self._rungs is None:
            ring.presume_consent()

    def _reuse(self) -> Reuse | None:
        """One for each thread, as each may have a camera of its own."""
        if not self._reuses or self._has_state:
            return None
        if not hasattr(self._per_thread, "reuse"):
            self._per_thread.reuse = Reuse(MAX_AGE_S)
        reuse: Reuse = self._per_thread.reuse
        return reuse

    def _find_in_store(self, is_closing: bool = False) -> None:
        if self._rungs and self._inherited:
            self._answerer.follow(self._rungs, self._inherited)
            return
        if not self._is_storable or (time.monotonic() < self._look_for_name_at and not is_closing):
            return
        self._look_for_name_at = time.monotonic() + LOOK_FOR_NAME_EVERY_S
        try:
            if name := self._storing.name():
                self._follow(name, is_closing)
        except (EdgeqError, OSError) as error:
            self._is_storable = False
            self._answerer.ring.stop()
            self._storing.file.release()
            tell(f"{self._storing.file.label} runs unchanged, as it cannot be stored. {error}")

    def _follow(self, name: str, is_closing: bool = False) -> None:
        if not self._storing.is_whole:
            self._bypass = "not_one_file"
        if self._bypass:
            self._answerer.ring.stop()
        rungs = ProgramRungs(self._storing.store, name, self._runtime, self._own)
        rungs.is_bypassed = bool(self._bypass) or is_closing
        rung = rungs.first()
        assert rung.release
        self._own_rung = rungs.source(rung.release)
        self._answerer.follow(rungs, rung)
        self._rungs = rungs
        self._storing.file.release()

    def _tell_store(self) -> None:
        answerer, rungs = self._answerer, self._rungs
        if not rungs or not answerer.checks:
            return
        rungs.is_bypassed = bool(self._bypass)
        answerer.checks.note_bypass(self._bypass or ("refused" if rungs.is_refused else self._note))
        with answerer.lock:
            rung, checker = answerer.rung, answerer.checker
        if rung.is_unproven and checker and not checker.is_unproven and rung is not self._passed:
            self._passed = rung
            rungs.remember_pass(rung)
