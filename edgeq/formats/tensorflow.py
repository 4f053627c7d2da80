"""SavedModel and Keras files, converted to float TFLite by TensorFlow's own converter."""

from __future__ import annotations

import importlib
import os
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from edgeq.errors import InputError
from edgeq.files import write_atomically
from edgeq.formats.detect import SAVED_MODEL, format_of
from edgeq.formats.extras import require_extra


def _load_keras(path: Path, folder: Path) -> Any:
    import keras

    # Keras goes by the suffix, and edgeq by the content.
    with path.open("rb") as file:
        link = folder / ("model.keras" if file.read(2) == b"PK" else "model.h5")
    link.symlink_to(path.resolve())
    return keras.saving.load_model(link, compile=False, safe_mode=True)


def _converted(path: Path, folder_for_scratch: Path) -> bytes:
    import tensorflow as tf

    if format_of(path) == SAVED_MODEL:
        with suppress(ImportError):
            importlib.import_module("tf_keras")  # registers the objects that Keras 2 saved
        folder = path if path.is_dir() else path.parent
        return bytes(tf.lite.TFLiteConverter.from_saved_model(str(folder)).convert())
    with tempfile.TemporaryDirectory(dir=folder_for_scratch) as scratch:
        return bytes(tf.lite.TFLiteConverter.from_keras_model(_load_keras(path, Path(scratch))).convert())


def convert(model: Path, output: Path) -> None:
    require_extra("tensorflow", "tensorflow")
    os.environ |= {"TF_CPP_MIN_LOG_LEVEL": "3", "KERAS_BACKEND": "tensorflow", "CUDA_VISIBLE_DEVICES": ""}
    try:
        content = _converted(model, output.parent)  # which the caller removes, even if this job is killed
    except (MemoryError, ImportError):
        raise
    except Exception as error:  # TensorFlow's errors have no common base
        cause = " ".join(str(error).split())[:200]
        raise InputError(
            f"{model}: TensorFlow cannot convert it to TFLite ({cause}). "
            "Export it again, with no Lambda layer and only operators that TFLite has."
        ) from None
    write_atomically(output, content)
