"""The Interpreter of LiteRT, tflite_runtime and TensorFlow. The class itself is patched.

The program's own interpreter keeps the tensors. `invoke` reads its inputs, runs a rung, and writes the
answer into its outputs. So indices, details, views and resizing are all the program's own.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial, wraps
from types import ModuleType
from typing import Any

from edgeq.client.decided import Rung
from edgeq.client.entry_point import Arrays, EntryPoint, Structure
from edgeq.client.stand_ins.follower import Follower, follower_for, is_called_by_edgeq, never_failing
from edgeq.client.stand_ins.model_file import ModelFile
from edgeq.client.stand_ins.program_rungs import Call, ProgramRuntime
from edgeq.formats.port import Port
from edgeq.runtime.interpreter import RECURRENT_OPERATORS, Session, port_of, runtime_version

ATTRIBUTE = "_edgeq_stand_in"
# No reset clears these. A model that has them in an inner graph sets them up with CALL_ONCE.
RESOURCE_OPERATORS = {"VAR_HANDLE", "CALL_ONCE"}


def patch(runtime: ModuleType, settings: str) -> None:
    follower, interpreter_class = follower_for(settings), runtime.Interpreter
    real_init = interpreter_class.__init__

    @wraps(real_init)
    def init(
        self: Any, model_path: Any = None, model_content: Any = None, *others: Any, **named: Any
    ) -> None:
        file = None
        if not is_called_by_edgeq():
            with never_failing():
                file = ModelFile(model_content or str(model_path))
        self.__dict__.pop(ATTRIBUTE, None)
        real_init(self, model_path, model_content, *others, **named)
        if file:
            threads = others[1] if len(others) > 1 else named.get("num_threads")
            with never_failing():
                setattr(self, ATTRIBUTE, _StandIn(follower, runtime, self, file, threads or 1))

    interpreter_class.__init__ = init
    for name, method in METHODS.items():
        _route(interpreter_class, name, method)


def _route(interpreter_class: type, name: str, method: Callable[..., Any]) -> None:
    """Through the stand-in's method, which gets the interpreter and the real method first."""
    if (real := getattr(interpreter_class, name, None)) is None:
        return

    @wraps(real)
    def routed(self: Any, *arguments: Any, **named: Any) -> Any:
        if (stand_in := self.__dict__.get(ATTRIBUTE)) is None:
            return real(self, *arguments, **named)
        return method(stand_in, self, real, *arguments, **named)

    setattr(interpreter_class, name, routed)


class _StandIn:
    """One interpreter's. It holds no reference to it, which the interpreter would take for a live view."""

    def __init__(
        self, follower: Follower, runtime: ModuleType, interpreter: Any, file: ModelFile, threads: int
    ) -> None:
        self._follower = follower
        native = interpreter._interpreter
        self.input_indices = [int(index) for index in native.InputIndices()]
        self.output_indices = [int(index) for index in native.OutputIndices()]
        self._port_indices = {*self.input_indices, *self.output_indices}
        self.is_allocated = False
        self.skipped_inputs: Arrays | None = None  # of the last call, if the program's own model did not run
        self._sequence: _Sequence | None = None
        operators = {native.NodeName(node) for node in range(native.NumNodes())}
        self._can_reset = not operators & RESOURCE_OPERATORS
        self._has_state = not self._can_reset or bool(operators & RECURRENT_OPERATORS)
        describe = partial(_runtime, runtime, interpreter, threads, self._has_state)
        how = (runtime.__name__, threads)
        self.model = follower.model_for(self, file, how, describe, _bypass(interpreter))

    def invoke(self, interpreter: Any, real: Any) -> Any:
        interpreter._ensure_safe()
        return self.answer(_Invoke(self, interpreter, partial(real, interpreter)))

    def answer(self, call: _Invoke) -> Any:
        if not self._follower.is_running:
            self._follower.start()
        self.skipped_inputs = None
        return self._answer_in_sequence(call) if self._has_state else self.model.answer(call)

    def use_tensor(self, interpreter: Any, real: Any, *arguments: Any, **named: Any) -> Any:
        """For the methods whose first argument is a tensor's index."""
        index = arguments[0] if arguments else named.get("tensor_index")
        in_other_graph = real.__name__ == "get_tensor" and (arguments[1:] or [named.get("subgraph_index")])[0]
        try:
            is_port = index in self._port_indices
        except TypeError:  # an array, which the runtime takes if it holds one number
            is_port = False
        if in_other_graph or not is_port:
            with never_failing():
                self._return_to_own_model(interpreter._interpreter)
        return real(interpreter, *arguments, **named)

    def resize(self, interpreter: Any, real: Any, *arguments: Any, **named: Any) -> Any:
        self.is_allocated, self.skipped_inputs = False, None
        return real(interpreter, *arguments, **named)

    def allocate(self, interpreter: Any, real: Any) -> Any:
        result = real(interpreter)
        self.is_allocated = True
        return result

    def reset(self, interpreter: Any, real: Any) -> Any:
        if self._can_reset:
            self._sequence = None
        elif self._sequence and self._sequence.session:
            self._sequence.session.interpreter.reset_all_variables()
        return real(interpreter)

    def signature_runner(self, interpreter: Any, real: Any, *arguments: Any, **named: Any) -> Any:
        runner = real(interpreter, *arguments, **named)
        with never_failing():
            runner._interpreter_wrapper = _SignatureCalls(self, interpreter)
        return runner

    def _return_to_own_model(self, native: Any) -> None:
        """Its inner tensors are stale, so it runs the call that a rung took."""
        self.model.bypass("inner_tensor")
        if (skipped := self.skipped_inputs) is None:
            return
        self.skipped_inputs = None
        following = [native.GetTensor(index) for index in self.input_indices]  # they may be set already
        _write(native, self.input_indices, skipped)
        native.Invoke()
        _write(native, self.input_indices, following)

    def _answer_in_sequence(self, call: _Invoke) -> Any:
        """State cannot move between models, so a sequence stays on the one that it began on."""
        model = self.model
        model.keep_pace()
        self._sequence = sequence = self._sequence or _Sequence(model.rung)
        model.note("in_sequence" if model.rung and not sequence.rung else None)
        if sequence.rung and (inputs := call.inputs()) is not None:
            with never_failing():
                start_s, start_cpu_s = time.perf_counter(), sequence.rung.cpu_clock()
                call.deliver(sequence.run(inputs))
                model.count(sequence.rung, start_s, start_cpu_s)
                return None
            model.leave(sequence.rung)
            self._sequence = _Sequence(None)
        return model.run_own(call)


METHODS: dict[str, Callable[..., Any]] = {
    "invoke": _StandIn.invoke,
    "get_tensor": _StandIn.use_tensor,
    "set_tensor": _StandIn.use_tensor,
    "tensor": _StandIn.use_tensor,
    "resize_tensor_input": _StandIn.resize,
    "allocate_tensors": _StandIn.allocate,
    "reset_all_variables": _StandIn.reset,
    "get_signature_runner": _StandIn.signature_runner,
}


class _Invoke(Call):
    def __init__(self, stand_in: _StandIn, interpreter: Any, real: Callable[[], Any]) -> None:
        self._stand_in, self._interpreter, self._real = stand_in, interpreter, real
        self._inputs: Arrays | None = None

    def run_as_asked(self) -> Any:
        self._stand_in.skipped_inputs = None
        return self._real()

    def inputs(self) -> Arrays | None:
        if self._stand_in.is_allocated:
            self._inputs = self._read(self._stand_in.input_indices)
        return self._inputs

    def own_outputs(self, inputs: Arrays) -> Arrays:
        self._real()
        return self._read(self._stand_in.output_indices)

    def deliver(self, outputs: Arrays) -> None:
        _write(self._interpreter._interpreter, self._stand_in.output_indices, outputs)
        self._stand_in.skipped_inputs = self._inputs

    def _read(self, indices: list[int]) -> Arrays:
        return [self._interpreter._interpreter.GetTensor(index) for index in indices]


class _SignatureCalls:
    """A signature runner goes past `invoke`, straight to the native interpreter. This takes its place."""

    def __init__(self, stand_in: _StandIn, interpreter: Any) -> None:
        self._stand_in, self._interpreter, self._native = stand_in, interpreter, interpreter._interpreter

    def __getattr__(self, name: str) -> Any:
        return getattr(self._native, name)

    def Invoke(self, graph: int = 0) -> Any:
        stand_in = self._stand_in
        if graph == 0:
            stand_in.is_allocated = True  # the runner has just seen to that
            return stand_in.answer(_Invoke(stand_in, self._interpreter, partial(self._native.Invoke, graph)))
        stand_in.model.note("other_signature")
        return self._native.Invoke(graph)


class _Rung:
    """An interpreter takes one call at a time, so there are as many as threads that call at once."""

    holds_state = False

    def __init__(
        self, runtime: ModuleType, structure: Structure, threads: int, model: bytes, xnnpack: bool
    ) -> None:
        self.structure = structure
        self._runtime, self._threads, self._model, self._xnnpack = runtime, threads, model, xnnpack
        self._idle: list[Session] = []
        if not any(port.free_axes for port in structure.main.inputs):  # or the file's own sizes may not run
            self._idle.append(self._open([]))

    def take(self, inputs: Arrays) -> Session:
        try:
            return self._idle.pop()
        except IndexError:
            return self._open(inputs)

    def run(self, signature: str | None, inputs: Arrays) -> Arrays:
        session = self.take(inputs)
        outputs = session.run(inputs)
        self._idle.append(session)  # not after a failure, which may leave it half resized
        return outputs

    def reset(self) -> None:
        pass

    def _open(self, inputs: Arrays) -> Session:
        shapes = [array.shape for array in inputs]
        return Session(self._model, self._threads, self._xnnpack, shapes=shapes, runtime=self._runtime)


class _Sequence:
    """The calls of a model with state, on a rung's interpreter that nothing else uses, or on no rung."""

    def __init__(self, rung: Rung | None) -> None:
        self.rung = rung
        self.session: Session | None = None

    def run(self, inputs: Arrays) -> Arrays:
        assert self.rung and isinstance(self.rung.loaded, _Rung)
        self.session = self.session or self.rung.loaded.take(inputs)
        return self.session.run(inputs)


def _write(native: Any, indices: list[int], arrays: Arrays) -> None:
    """It raises for an array of another shape or type than the tensor's."""
    for index, values in zip(indices, arrays, strict=True):
        native.SetTensor(index, values)


def _bypass(interpreter: Any) -> str | None:
    if interpreter._delegates or interpreter._custom_op_registerers:
        return "delegate"
    ports = map(port_of, (*interpreter.get_input_details(), *interpreter.get_output_details()))
    return "ports" if any(port.dtype.kind not in "biuf" for port in ports) else None


def _runtime(runtime: ModuleType, interpreter: Any, threads: int, has_state: bool) -> ProgramRuntime:
    inputs = tuple(_with_free_axes(details) for details in interpreter.get_input_details())
    structure = Structure(
        EntryPoint(inputs, tuple(map(port_of, interpreter.get_output_details()))), {}, has_state
    )
    load = partial(_Rung, runtime, structure, threads)
    return ProgramRuntime(runtime.__name__, runtime_version(runtime), ".tflite", structure, threads, load)


def _with_free_axes(details: Mapping[str, Any]) -> Port:
    free_axes = tuple(axis for axis, size in enumerate(details["shape_signature"]) if size < 0 and axis)
    return replace(port_of(details), free_axes=free_axes)
