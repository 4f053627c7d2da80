"""edgeq.Model: what an application imports."""

from __future__ import annotations

import hashlib
import logging
import math
import os
import threading
import time
import weakref
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edgeq.errors import EdgeqError, InputError
from edgeq.formats.port import Port
from edgeq.runtime.backends import BUILTIN, XNNPACK, Backend
from edgeq.runtime.interpreter import ModelRefused
from edgeq.runtime.runner import Runner, open_runner
from edgeq.store.checksummed import Damaged
from edgeq.store.control import ask_daemon
from edgeq.store.input_ring import InputRing
from edgeq.store.location import default_state_dir
from edgeq.store.records import Active
from edgeq.store.store import CAPTURED, CURRENT, Store
from edgeq.units import format_shape

FOLLOW_EVERY_S = 0.1
REPORT_EVERY_S = 2.0
RETRY_AFTER_S = 5.0
GAP_WAIT_S, GAP_POLL_S = 0.5, 0.002
KEPT_LATENCIES = 1024

log = logging.getLogger("edgeq")


@dataclass(frozen=True)
class _Rung:
    name: str
    runner: Runner
    model: bytes
    accelerated: bool = False
    variant: str | None = None  # its name on the CPU
    latencies_s: deque[float] = field(default_factory=lambda: deque(maxlen=KEPT_LATENCIES))


class Model:
    """A stored model that follows the daemon's switches, and needs no daemon to work.

        model = edgeq.Model("meter")
        scores = model(image)

    Calls from several threads take turns. Make the Model after a fork, not before.

    The runtime stops all Python threads while it prepares a rung. That is timed to fall just after a
    call; `preload` prepares every rung on the CPU at the start instead, at the price of their memory.
    """

    def __init__(
        self, name: str, state_dir: str | os.PathLike[str] | None = None, preload: bool = False
    ) -> None:
        self.name = name
        self.rate_scale = 1.0  # below 1 when no rung is enough: the advised share of the inference rate
        self._store = Store(Path(state_dir) if state_dir else default_state_dir())
        self._ring = InputRing(self._store.folder(name) / CAPTURED)
        self._lock, self._closed = threading.Lock(), threading.Event()
        self._calls, self._reported = 0, (0, time.monotonic())
        self._seen_version, self._retry_at = self._entry_version(), math.inf
        self._ready = self._preload() if preload else {}
        self._active, self._rung = self._load_first()
        threading.Thread(
            target=_follow, args=(weakref.ref(self), self._closed), name=f"edgeq {name}", daemon=True
        ).start()

    @property
    def variant(self) -> str:
        """The rung that the next call runs."""
        return self._rung.name

    @property
    def inputs(self) -> tuple[Port, ...]:
        return self._rung.runner.inputs

    @property
    def outputs(self) -> tuple[Port, ...]:
        return self._rung.runner.outputs

    def __call__(self, *inputs: ArrayLike) -> Any:
        """One array for each input, in order. Returns the output, or a list where there are several."""
        with self._lock:
            rung = self._rung
            arrays = _fitted(inputs, rung.runner.inputs)
            start = time.perf_counter()
            try:
                outputs = rung.runner.run(arrays)
            except ModelRefused as error:
                if not rung.accelerated:
                    raise
                log.warning("%s: %s failed (%s); using the CPU", self.name, rung.name, error)
                self._rung = rung = _open(rung.variant or rung.name, rung.model)
                outputs = rung.runner.run(arrays)
            rung.latencies_s.append(time.perf_counter() - start)
            self._calls += 1
            if start >= self._ring.wants_at:
                self._ring.offer(arrays, start)
        return outputs[0] if len(outputs) == 1 else outputs

    def close(self) -> None:
        """Stop following switches. Dropping the last reference does the same."""
        self._closed.set()

    def __enter__(self) -> Model:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _entry_version(self) -> tuple[int, int] | None:
        with suppress(OSError):
            status = os.stat(self._store.entry_path(self.name))
            return status.st_ino, status.st_mtime_ns
        return None

    def _load_first(self) -> tuple[Active | None, _Rung]:
        """With the active rung or its record damaged and no daemon to mend it, any whole file will do."""
        folder = self._store.folder(self.name)
        try:
            entry, release = self._store.live(self.name)
        except Damaged:
            try:
                return None, _open(CURRENT, (folder / CURRENT).read_bytes())
            except (OSError, ModelRefused):
                raise Damaged(folder / CURRENT) from None
        with suppress(EdgeqError, OSError):
            if entry.active:
                return entry.active, self._load(entry.active)
        for name, variant in release.variants.items():
            with suppress(EdgeqError, OSError):
                path = self._store.release_folder(self.name, release.id) / variant.file
                return None, _open(name, _read_verified(path, variant.sha256))
        raise Damaged(folder / CURRENT)

    def _preload(self) -> dict[tuple[str, str], _Rung]:
        ready, backends = {}, {backend.name: backend for backend in (XNNPACK, BUILTIN)}
        with suppress(EdgeqError, OSError):  # whatever is left out is loaded when it is needed
            release = self._store.live(self.name)[1]
            for variant in release.variants.values():
                path = self._store.release_folder(self.name, release.id) / variant.file
                model = _read_verified(path, variant.sha256)
                for card in variant.cards:
                    if backend := backends.get(card.backend):
                        ready[variant.sha256, card.name] = _open(
                            card.name, model, backend, card.threads, card.variant
                        )
        return ready

    def _await_gap(self) -> None:
        """Just after a call ends, the next is furthest away."""
        calls, deadline = self._calls, time.monotonic() + GAP_WAIT_S
        while calls and calls == self._calls and time.monotonic() < deadline:
            time.sleep(GAP_POLL_S)

    def _load(self, active: Active) -> _Rung:
        if ready := self._ready.get((active.sha256, active.rung)):
            return ready
        model = _read_verified(self._store.folder(self.name) / active.file, active.sha256)
        self._await_gap()
        try:
            return _open(active.rung, model, Backend(**active.backend), active.threads, active.variant)
        except ModelRefused as error:
            log.warning("%s: %s does not load (%s); using the CPU", self.name, active.rung, error)
            return _open(active.variant or active.rung, model)

    def _take_up_switch(self) -> None:
        version = self._entry_version()
        if version == self._seen_version and time.monotonic() < self._retry_at:
            return
        self._seen_version, self._retry_at = version, time.monotonic() + RETRY_AFTER_S
        active = self._store.entry(self.name).active
        if active and not active.loads_like(self._active):
            # One assignment: a call in progress ends on the old rung, and the next starts on the new.
            self._active, self._rung = active, self._load(active)
        self._retry_at = math.inf

    def _report(self) -> None:
        (calls_then, then), now = self._reported, time.monotonic()
        rung, calls = self._rung, self._calls
        if now - then < REPORT_EVERY_S or not rung.latencies_s:
            return
        taken = sorted(rung.latencies_s.popleft() for _ in range(len(rung.latencies_s)))
        self._reported = (calls, now)
        figures = {
            "latency_ms": round(taken[len(taken) // 2] * 1000, 4),
            "latency_p95_ms": round(taken[int(len(taken) * 0.95)] * 1000, 4),
            "rate_hz": float(f"{(calls - calls_then) / (now - then):.4g}"),
        }
        answer = ask_daemon(self._store.root, "report", 0.5, model=self.name, rung=rung.name, **figures)
        self.rate_scale = (answer or {}).get("rate_scale") or 1.0


def _follow(reference: weakref.ref[Model], closed: threading.Event) -> None:
    """All that touches the disk or the daemon happens here, off the application's threads."""
    while True:
        time.sleep(FOLLOW_EVERY_S)  # before Python 3.11, an event's time-out follows the wall clock
        if closed.is_set() or (model := reference()) is None:
            return
        for step in (model._take_up_switch, model._report, model._ring.save):
            try:
                step()
            except (EdgeqError, OSError) as error:
                log.info("%s: staying on %s: %s", model.name, model.variant, error)
        del model, step


def _read_verified(path: Path, sha256: str) -> bytes:
    """Into memory, where a card that rots or is pulled cannot reach a running model."""
    model = path.read_bytes()
    if hashlib.sha256(model).hexdigest() != sha256:
        raise Damaged(path)
    return model


def _open(
    name: str, model: bytes, backend: Backend = XNNPACK, threads: int = 1, variant: str | None = None
) -> _Rung:
    runner = open_runner(model, backend, threads)
    with suppress(ModelRefused):  # the first call is slow, so it is made here; a model may refuse zeros
        runner.run([np.zeros(port.shape, port.dtype) for port in runner.inputs])
        if interpreter := getattr(runner, "interpreter", None):
            interpreter.reset_all_variables()
    return _Rung(name, runner, model, accelerated=backend != XNNPACK, variant=variant)


def _fitted(inputs: Sequence[ArrayLike], ports: Sequence[Port]) -> list[NDArray[Any]]:
    if len(inputs) != len(ports):
        names = ", ".join(port.name for port in ports)
        raise InputError(f"The model takes {len(ports)} input(s) ({names}) and got {len(inputs)}.")
    arrays = []
    for values, port in zip(inputs, ports, strict=True):
        array = np.asarray(values)
        if array.shape != port.shape:
            if (1, *array.shape) != port.shape:
                wanted, got = format_shape(port.shape), format_shape(array.shape)
                raise InputError(f"'{port.name}' takes {wanted} and got {got}. Resize it.")
            array = array[None]
        if array.dtype != port.dtype:
            array = port.encode(array) if array.dtype.kind == "f" else array.astype(port.dtype)
        arrays.append(array)
    return arrays
