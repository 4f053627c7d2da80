"""ONNX Runtime's InferenceSession. The class itself is patched, so all but `run` is the program's own."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from functools import partial, wraps
from types import ModuleType
from typing import Any

import numpy as np

from edgeq.client.entry_point import Arrays, EntryPoint, Structure
from edgeq.client.stand_ins.follower import Follower, follower_for, is_called_by_edgeq, never_failing
from edgeq.client.stand_ins.model_file import ModelFile
from edgeq.client.stand_ins.program_rungs import Call, ProgramRuntime, current
from edgeq.runtime.onnx import CPU_PROVIDER, OnnxSession, onnx_runtime_version, port_of

ATTRIBUTE = "_edgeq_stand_in"
ON_THE_CPU = {CPU_PROVIDER, "AzureExecutionProvider"}  # the second runs only operators of its own
OTHER_CALLS = ("run_with_iobinding", "run_with_ort_values", "run_with_ortvaluevector", "run_async")
# After these, a session may compute something other than its file says.
ALTERING_OPTIONS = (
    "add_initializer",
    "add_external_initializers",
    "add_external_initializers_from_files_in_memory",
    "register_custom_ops_library",
)

_altered_options: weakref.WeakSet[object] = weakref.WeakSet()


def patch(runtime: ModuleType, settings: str) -> None:
    follower, session_class = follower_for(settings), runtime.InferenceSession
    real_init, real_run = session_class.__init__, session_class.run

    @wraps(real_init)
    def init(self: Any, path_or_bytes: Any, sess_options: Any = None, *others: Any, **named: Any) -> None:
        file = None
        if not is_called_by_edgeq():
            with never_failing():
                file = ModelFile(path_or_bytes)
        self.__dict__.pop(ATTRIBUTE, None)
        real_init(self, path_or_bytes, sess_options, *others, **named)
        if file:
            with never_failing():
                setattr(self, ATTRIBUTE, _StandIn(follower, self, file, sess_options, real_run))

    @wraps(real_run)
    def run(self: Any, output_names: Any, input_feed: Any, run_options: Any = None) -> Any:
        if (stand_in := self.__dict__.get(ATTRIBUTE)) is None:
            return real_run(self, output_names, input_feed, run_options)
        return stand_in.run(_Run(stand_in, self, output_names, input_feed, run_options))

    session_class.__init__, session_class.run = init, run
    for name in OTHER_CALLS:
        _after(session_class, name, _note_other_call)
    _after(session_class, "set_providers", _check_providers)
    for name in ALTERING_OPTIONS:
        _after(runtime.C.SessionOptions, name, _altered_options.add)


def _after(owner: type, name: str, notice: Callable[[Any], None]) -> None:
    """Have `notice` see the object on which this method was called. An older runtime may lack it."""
    if (real := getattr(owner, name, None)) is None:
        return

    @wraps(real)
    def method(self: Any, *arguments: Any, **named: Any) -> Any:
        result = real(self, *arguments, **named)
        with never_failing():
            notice(self)
        return result

    setattr(owner, name, method)


def _note_other_call(session: Any) -> None:
    if stand_in := session.__dict__.get(ATTRIBUTE):
        stand_in.model.note("other_calls")


def _check_providers(session: Any) -> None:
    if (stand_in := session.__dict__.get(ATTRIBUTE)) and not set(session.get_providers()) <= ON_THE_CPU:
        stand_in.model.bypass("provider")


class _StandIn:
    """One session's. It holds no reference to the session, which is freed as soon as the program lets go."""

    def __init__(
        self, follower: Follower, session: Any, file: ModelFile, options: Any, real_run: Any
    ) -> None:
        self.real_run, self._follower = real_run, follower
        self.ports = EntryPoint(
            tuple(map(port_of, session.get_inputs())), tuple(map(port_of, session.get_outputs()))
        )
        self.output_positions = {port.name: position for position, port in enumerate(self.ports.outputs)}
        self._has_run = False
        threads = options.intra_op_num_threads if options is not None else 0
        describe = partial(_runtime, Structure(self.ports), threads)
        self.model = follower.model_for(self, file, threads, describe, self._bypass(session, options))

    def run(self, call: _Run) -> Any:
        if not self._follower.is_running:
            self._follower.start()
        if self._has_run or len(self.ports.inputs) < 2:
            return self.model.answer(call)
        self._has_run = True
        outputs = self.model.answer(call)
        with never_failing():
            self.model.notice_state(call.inputs() or [], outputs)
        return outputs

    def _bypass(self, session: Any, options: Any) -> str | None:
        if not set(session.get_providers()) <= ON_THE_CPU:
            return "provider"
        if options is not None and (options in _altered_options or options.enable_profiling):
            return "options"
        ports = (*self.ports.inputs, *self.ports.outputs)
        return (
            "ports" if not self.ports.inputs or any(port.dtype.kind not in "biuf" for port in ports) else None
        )


class _Run(Call):
    def __init__(self, stand_in: _StandIn, session: Any, names: Any, feed: Any, run_options: Any) -> None:
        self._stand_in, self._session, self._names, self._feed = stand_in, session, names, feed
        self.run_options = run_options

    def run_as_asked(self) -> Any:
        return self._stand_in.real_run(self._session, self._names, self._feed, self.run_options)

    def inputs(self) -> Arrays | None:
        ports, feed = self._stand_in.ports.inputs, self._feed
        given = [feed.get(port.name) for port in ports]
        if len(feed) > len(ports) or not all(isinstance(each, np.ndarray | list | None) for each in given):
            self._stand_in.model.note("other_calls")
            return None
        arrays = [
            np.array(each, port.dtype) if isinstance(each, list) else each
            for each, port in zip(given, ports, strict=True)
        ]
        # The runtime itself is to complain of a wrong call.
        is_right = all(
            each is not None and each.dtype == port.dtype for each, port in zip(arrays, ports, strict=True)
        )
        return arrays if is_right and isinstance(self._names, list | tuple | None) else None

    def own_outputs(self, inputs: Arrays) -> Arrays:
        return list(self._stand_in.real_run(self._session, None, self._feed, self.run_options))

    def deliver(self, outputs: Arrays) -> Arrays:
        return (
            [outputs[self._stand_in.output_positions[name]] for name in self._names]
            if self._names
            else outputs
        )


class _Rung:
    """A session takes calls from several threads at once."""

    holds_state = False

    def __init__(self, structure: Structure, threads: int, model: bytes, _: bool) -> None:
        self.structure, self._session = structure, OnnxSession(model, threads)

    def run(self, signature: str | None, inputs: Arrays) -> Arrays:
        call = current.call
        assert isinstance(call, _Run)
        return self._session.run(inputs, call.run_options)

    def reset(self) -> None:
        pass


def _runtime(structure: Structure, threads: int) -> ProgramRuntime:
    load = partial(_Rung, structure, threads)
    return ProgramRuntime("onnxruntime", onnx_runtime_version(), ".onnx", structure, threads, load)
