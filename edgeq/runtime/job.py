"""A job is a typed request with a typed result. This is the one place where they are serialised."""

from __future__ import annotations

import io
import pickle
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, TypeVar

Result = TypeVar("Result")
Emit = Callable[[object], None]  # sends an event, such as a Progress, to whoever started the job

LENGTH_BYTES = 8


class Job(Generic[Result]):
    """Subclass it as a frozen dataclass, in a module that needs no NumPy."""

    handler: ClassVar[str]  # "module:function", which the child calls as function(job, emit)


@dataclass(frozen=True)
class Finished:
    result: Any


@dataclass(frozen=True)
class Failed:
    message: str
    exit_code: int = 1
    traceback: str = ""


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """A NumPy number would make the daemon import NumPy."""
        if type(value).__module__ == "numpy" and getattr(value, "ndim", None) == 0:
            return type(value.item()), (value.item(),)
        return NotImplemented


def encode(message: object) -> bytes:
    _Pickler(buffer := io.BytesIO()).dump(message)
    return buffer.tell().to_bytes(LENGTH_BYTES, "big") + buffer.getvalue()


def decode(received: bytes) -> tuple[list[Any], bytes]:
    """The whole messages, and the start of the next one."""
    messages = []
    while len(received) >= (end := LENGTH_BYTES + int.from_bytes(received[:LENGTH_BYTES], "big")):
        messages.append(pickle.loads(received[LENGTH_BYTES:end]))
        received = received[end:]
    return messages, received
