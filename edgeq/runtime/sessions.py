"""Load a model on the runtime of its format."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from edgeq.formats.detect import is_onnx
from edgeq.runtime.interpreter import Session

if TYPE_CHECKING:
    from edgeq.runtime.onnx import OnnxSession


def open_session(
    model: bytes | Path, threads: int = 1, shapes: Sequence[tuple[int, ...]] = ()
) -> Session | OnnxSession:
    """`shapes` are those of the first inputs: where a size is open, the file's own may not run."""
    if not is_onnx(model):
        return Session(model, threads, shapes=shapes)
    from edgeq.runtime.onnx import OnnxSession

    return OnnxSession(model, threads)
