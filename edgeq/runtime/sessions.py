"""Load a model on the runtime of its format."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from edgeq.formats.detect import is_onnx
from edgeq.runtime.interpreter import Session
from edgeq.runtime.onnx import OnnxSession


def open_session(
    model: bytes | Path, threads: int = 1, shapes: Sequence[tuple[int, ...]] = ()
) -> Session | OnnxSession:
    """`shapes` are those of the first inputs: where a size is open, the file's own may not run."""
    return OnnxSession(model, threads) if is_onnx(model) else Session(model, threads, shapes=shapes)
