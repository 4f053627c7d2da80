"""Load a model on the runtime of its format."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from edgeq.formats.detect import is_onnx
from edgeq.runtime.interpreter import Session

if TYPE_CHECKING:
    from edgeq.runtime.onnx import OnnxSession


def open_session(model: bytes | Path, threads: int = 1) -> Session | OnnxSession:
    if not is_onnx(model):
        return Session(model, threads)
    from edgeq.runtime.onnx import OnnxSession

    return OnnxSession(model, threads)
