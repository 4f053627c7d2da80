"""A process that runs one stored model for the server. If the runtime aborts, only this ends."""

from __future__ import annotations

import json
import math
import mmap
import os
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np

from edgeq.client.entry_point import Arrays, EntryPoint
from edgeq.client.model import Model
from edgeq.client.reuse import MAX_AGE_S, Reuse
from edgeq.errors import EdgeqError, InputError
from edgeq.runtime.debugging import unexpected
from edgeq.runtime.interpreter import ModelRefused
from edgeq.runtime.job import LENGTH_BYTES, Failed, decode, encode
from edgeq.serve import tensors
from edgeq.serve.detections import Detector
from edgeq.serve.orders import MOST_BODY_BYTES, Describe, Detect, Done, Infer, Order

MOST_REUSING_CLIENTS = 64

Parts = list[bytes | memoryview]


class ServedModel(Model):
    def __init__(self, name: str, state_dir: str, reuse: bool) -> None:
        super().__init__(name, state_dir)
        self.has_state = self._answerer.rung.loaded.structure.has_state
        self._reuses: dict[str, Reuse] | None = {} if reuse else None
        self._sequence: str | None = None
        self._detector: Detector | None = None

    def obey(self, order: Order, body: memoryview) -> tuple[Parts, float]:
        """The reply, and how long a goal held it back."""
        ports = self._entry_point(None)
        if isinstance(order, Describe):
            sides = {"inputs": ports.inputs, "outputs": ports.outputs}
            described = {side: list(map(tensors.describe, each)) for side, each in sides.items()}
            return [json.dumps(described).encode()], 0.0
        if isinstance(order, Detect):
            return self._detect(order, body, ports)
        assert isinstance(order, Infer)
        request = tensors.read_request(body, order.json_bytes, ports)
        self._enter_sequence(request)
        self._reuse = self._reuse_for(f"{order.client} {request.sequence}")
        outputs, waited_s = self._paced(request.inputs, order)
        return tensors.write_reply(self.name, request, outputs, ports), waited_s

    def _detect(self, order: Detect, body: memoryview, ports: EntryPoint) -> tuple[Parts, float]:
        if not self._detector or (self._detector.ports, self._detector.metadata) != (ports, order.metadata):
            self._detector = Detector(ports, order.metadata)
        if not order.shape:  # a handshake, which only asks whether the model can detect
            return [], 0.0
        if len(body) != math.prod(order.shape) * np.dtype(order.dtype).itemsize:
            raise InputError("The picture's bytes are not as many as its header's shape and dtype say.")
        picture = np.frombuffer(body, order.dtype).reshape(order.shape)
        outputs, waited_s = self._paced(self._detector.inputs_for(picture), order)
        return [self._detector.rows(outputs, order.first_class).tobytes()], waited_s

    def _paced(self, inputs: Arrays, order: Order) -> tuple[Arrays, float]:
        waited_s = self._pacer.wait_for_goal(order.deadline_s)
        try:
            outputs = self(*inputs)
        except ModelRefused as error:  # such as two inputs whose free sizes disagree
            raise InputError(f"The model does not run on these inputs: {error}") from None
        return outputs if len(self.outputs) > 1 else [outputs], waited_s

    def _enter_sequence(self, request: tensors.InferRequest) -> None:
        """State inside a model must not pass from one client to another."""
        if not self.has_state:
            return
        if request.sequence is None or request.starts_sequence:
            self.reset()
        elif request.sequence != self._sequence:
            raise InputError(
                "The model's state is another sequence's by now. Begin anew, with sequence_start."
            )
        self._sequence = request.sequence

    def _reuse_for(self, client: str) -> Reuse | None:
        if self._reuses is None:
            return None
        reuse = self._reuses.pop(client) if client in self._reuses else Reuse(MAX_AGE_S)
        self._reuses[client] = reuse  # the last to be dropped
        if len(self._reuses) > MOST_REUSING_CLIENTS:
            del self._reuses[next(iter(self._reuses))]
        return reuse


def _write(parts: Parts, shared: memoryview) -> tuple[int, ...]:
    if sum(map(len, parts)) > MOST_BODY_BYTES:
        raise InputError(
            f"The reply is over {MOST_BODY_BYTES:,} bytes. Ask for binary outputs, or for fewer."
        )
    start = 0
    for part in parts:
        shared[start : start + len(part)] = part
        start += len(part)
    return tuple(map(len, parts))


def _failure(error: Exception) -> Failed:
    return Failed(str(error), error.exit_code) if isinstance(error, EdgeqError) else Failed(unexpected(error))


def serve(name: str, state_dir: str, reuse: bool, memory: int) -> None:
    """Until the server closes this process's stdin."""
    # Native libraries print to stdout, so the answers get a descriptor of their own.
    answers, orders = os.fdopen(os.dup(1), "wb", buffering=0), sys.stdin.buffer
    os.dup2(2, 1)
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("500")  # when memory runs out, before the server
    shared = memoryview(mmap.mmap(memory, MOST_BODY_BYTES))
    try:
        model = ServedModel(name, state_dir, reuse)
    except Exception as error:
        answers.write(encode(_failure(error)))
        return
    with model, suppress(BrokenPipeError):
        answers.write(encode(Done(has_state=model.has_state)))
        while length := orders.read(LENGTH_BYTES):
            ((order, body_bytes),), _ = decode(length + orders.read(int.from_bytes(length, "big")))
            try:
                parts, waited_s = model.obey(order, shared[:body_bytes])
                answers.write(encode(Done(_write(parts, shared), waited_s)))
            except Exception as error:
                answers.write(encode(_failure(error)))
