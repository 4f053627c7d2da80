"""Tell a model's format from its content. Free of NumPy, so that the CLI can choose the job."""

from __future__ import annotations

from pathlib import Path

from edgeq.files import require_file

TFLITE, ONNX, SAVED_MODEL, KERAS = "tflite", "onnx", "savedmodel", "keras"
WEIGHTS = "weights"  # tensors with no graph; also whatever only a registered reader might know

ONNX_VERSIONS = range(3, 64)
ONNX_FIELD_TAGS = b"\x12\x1a\x22\x28\x32\x3a\x42\x72"  # what may follow a ModelProto's version


def is_onnx(model: bytes | Path) -> bool:
    if isinstance(model, Path):
        return format_of(model) == ONNX
    is_proto = len(model) > 2 and model[0] == 8 and model[1] in ONNX_VERSIONS and model[2] in ONNX_FIELD_TAGS
    return is_proto and model[4:8] != b"TFL3"


def format_of(path: Path) -> str:
    if path.is_dir():
        return SAVED_MODEL if (path / "saved_model.pb").is_file() else WEIGHTS
    require_file(path)
    with path.open("rb") as file:
        head = file.read(9)
    if head[4:8] == b"TFL3":
        return TFLITE
    if head[5:] == b"\0\0\0{":  # a safetensors header's length can look like anything below
        return WEIGHTS
    if head.startswith(b"\x08\x01\x12") and path.with_name("saved_model.pb") == path:
        return SAVED_MODEL
    if is_onnx(head):
        return ONNX
    if head.startswith(b"\x89HDF") or (head.startswith(b"PK") and _holds_keras(path)):
        return KERAS
    return WEIGHTS


def _holds_keras(path: Path) -> bool:
    import zipfile

    try:
        with zipfile.ZipFile(path) as archive:
            return {"config.json", "metadata.json"} <= set(archive.namelist())
    except (zipfile.BadZipFile, OSError, ValueError, NotImplementedError):
        return False
