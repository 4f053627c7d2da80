"""edgeq.Model: what an application imports."""

from __future__ import annotations

import os
import threading
import time
import weakref
from pathlib import Path
from typing import Any

from edgeq.client.answering import Answerer
from edgeq.client.decided import Rung
from edgeq.client.entry_point import EntryPoint, carries_state
from edgeq.client.inputs import fit_inputs
from edgeq.client.loaded import LoadedModel
from edgeq.client.reuse import MAX_AGE_S, Reuse
from edgeq.client.rungs import StoredRungs
from edgeq.errors import InputError
from edgeq.files import PathName, require_file
from edgeq.formats.detect import ONNX, TFLITE, format_of
from edgeq.formats.port import Port
from edgeq.runtime.interpreter import ModelRefused
from edgeq.store.location import default_state_dir, is_local_name
from edgeq.store.store import Store

FOLLOW_EVERY_S = 0.1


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
        self._closed, self._per_thread = threading.Event(), threading.local()
        store = Store(Path(state_dir) if state_dir else default_state_dir())
        stored = None if _is_a_file(self.name, store) else StoredRungs(store, self.name, preload)
        rung = stored.first() if stored else _load_file(Path(self.name))
        structure = rung.loaded.structure
        structure.entry_point(signature)
        self._answerer = answerer = Answerer(rung)
        self._pacer = answerer.pacer
        # This also runs when the program ends, or when a dropped Model's thread lets go of `_closed`.
        self._last_report = weakref.finalize(self._closed, answerer.close)
        if stored:
            main = structure.main
            answerer.ring.any_shape = any(port.free_axes for port in main.inputs)
            answerer.ring.in_order = structure.has_state or carries_state(main.inputs, main.outputs)
            answerer.follow(stored, rung)
            arguments = (weakref.ref(self), self._closed)
            threading.Thread(target=_follow, args=arguments, name=f"edgeq {self.name}", daemon=True).start()

    @property
    def variant(self) -> str:
        """The rung that answers the next call."""
        return self._answerer.variant

    @property
    def inputs(self) -> tuple[Port, ...]:
        return self._entry_point(self._signature).inputs

    @property
    def outputs(self) -> tuple[Port, ...]:
        return self._entry_point(self._signature).outputs

    @property
    def signatures(self) -> tuple[str, ...]:
        return tuple(self._answerer.rung.loaded.structure.signatures)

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
        answerer, signature = self._answerer, signature or self._signature
        self._per_thread.reused = False
        with answerer.lock:
            self._pacer.calls += 1
            try:
                arrays = fit_inputs(inputs, named, self._entry_point(signature).inputs)
                outputs, self._per_thread.reused = answerer.answer(signature, arrays, self._reuse)
            except Exception:
                answerer.reporter.count_error(answerer.rung.key)
                raise
        return outputs[0] if len(outputs) == 1 else outputs

    def wait(self) -> float:
        """Sleep as long as the profile's goals need before the next call. Returns the seconds slept."""
        return self._pacer.wait()

    def reset(self) -> None:
        """Start a new sequence: forget the model's state and any answer kept for reuse."""
        with self._answerer.lock:
            self._answerer.reset()
            if self._reuse:
                self._reuse.forget()

    def close(self) -> None:
        """Send the last report and stop following switches. Dropping the last reference does the same."""
        self._closed.set()
        self._last_report()

    def __enter__(self) -> Model:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _entry_point(self, signature: str | None) -> EntryPoint:
        return self._answerer.rung.loaded.structure.entry_point(signature)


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
        model._answerer.tend()
        del model
