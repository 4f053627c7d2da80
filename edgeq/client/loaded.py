"""One rung in memory: its signatures, its state and its dynamic shapes, on top of a runner."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from edgeq.client.entry_point import Arrays, EntryPoint, Structure
from edgeq.client.structure import is_tflite, read_structure
from edgeq.runtime.backends import BUILTIN, XNNPACK, Backend
from edgeq.runtime.c_api import CApiSession
from edgeq.runtime.interpreter import ModelRefused, Session
from edgeq.runtime.runner import Runner, open_runner


class LoadedModel:
    """Not safe across threads."""

    def __init__(self, model: bytes, backend: Backend = XNNPACK, threads: int = 1) -> None:
        self.model, self._backend, self._threads = model, backend, threads
        self.holds_state = False  # a call has left something that the next depends on
        self._runner: Runner | None = None
        if is_tflite(model):
            self.structure = read_structure(model)
            self._open_if_possible()
            if self._runner:
                self.structure = _with_real_shapes(self.structure, self._runner)
        else:
            self._runner = open_runner(model, backend, threads)
            self.structure = Structure(EntryPoint(self._runner.inputs, self._runner.outputs))
        self._warm_up()

    def run(self, signature: str | None, inputs: Arrays) -> Arrays:
        entry = self.structure.entry_point(signature)
        shapes = [values.shape for values in inputs] if entry.is_main else []
        if isinstance(self._runner, CApiSession) and shapes != [port.shape for port in self._runner.inputs]:
            self._runner = None  # only the interpreter can be resized
        runner = self._runner or self._open_at(shapes)
        self.holds_state = self.structure.has_state
        try:
            return runner.run(inputs) if entry.is_main else _run_signature(runner, signature, entry, inputs)
        except ModelRefused:
            # A shape that is refused leaves the interpreter half resized.
            if isinstance(runner, Session) and not self.holds_state and _is_dynamic(entry):
                self._runner = None
            raise

    def reset(self) -> None:
        """By loading it again, since the runtime's own reset leaves resource variables as they are."""
        if self.holds_state:
            self._open_if_possible()
            self.holds_state = False

    def _open_if_possible(self) -> None:
        """A file may state a length of 1 that is too short to run. It is then opened at the first call."""
        try:
            self._runner = open_runner(self.model, self._backend, self._threads, background=True)
        except ModelRefused:
            if self._backend not in (XNNPACK, BUILTIN) or not _is_dynamic(self.structure.main):
                raise
            self._runner = None

    def _open_at(self, shapes: Sequence[tuple[int, ...]]) -> Runner:
        if self._backend in (XNNPACK, BUILTIN):
            self._runner = Session(self.model, self._threads, self._backend == XNNPACK, shapes=shapes)
        else:
            self._runner = open_runner(self.model, self._backend, self._threads)
        return self._runner

    def _warm_up(self) -> None:
        """The first call is slow, so it is made here, unless it would leave state behind."""
        if self._runner and not self.structure.has_state:
            with suppress(ModelRefused):  # a model may refuse zeros
                self._runner.run([np.zeros(port.shape, port.dtype) for port in self._runner.inputs])


def _with_real_shapes(structure: Structure, runner: Runner) -> Structure:
    """A file may leave an output's shape for the runtime to work out."""

    def mended(entry: EntryPoint) -> EntryPoint:
        if not entry.is_main:
            return entry
        pairs = zip(entry.outputs, runner.outputs, strict=True)
        return replace(entry, outputs=tuple(replace(port, shape=real.shape) for port, real in pairs))

    signatures = {key: mended(entry) for key, entry in structure.signatures.items()}
    return replace(structure, main=mended(structure.main), signatures=signatures)


def _is_dynamic(entry: EntryPoint) -> bool:
    return any(port.free_axes for port in entry.inputs)


def _run_signature(runner: Runner, signature: str | None, entry: EntryPoint, inputs: Arrays) -> Arrays:
    if not (interpreter := getattr(runner, "interpreter", None)):
        raise ModelRefused("this back end runs only the first signature")
    named = {port.aliases[0]: values for port, values in zip(entry.inputs, inputs, strict=True)}
    # The interpreter will not run its main graph while a signature runner is alive, even in a traceback.
    try:
        outputs = interpreter.get_signature_runner(signature)(**named)
        return [outputs[port.aliases[0]] for port in entry.outputs]
    except (RuntimeError, ValueError) as error:
        problem = " ".join(str(error).split())[:300]
    raise ModelRefused(problem)
