"""The back ends worth trying on this device. Free of NumPy, so that the daemon can list them."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path

from edgeq.device.snapshot import Snapshot


@dataclass(frozen=True)
class Backend:
    name: str
    library: str | None = None  # an external delegate; only local configuration or the probe names one
    options: dict[str, str] = field(default_factory=dict)
    int8_only: bool = False


XNNPACK, BUILTIN, GPU = Backend("xnnpack"), Backend("builtin"), Backend("gpu")
HALF_PRECISION = Backend("half-precision")  # XNNPACK, computing in float16
HALF_PRECISION_FEATURES = {"asimdhp"}  # ARMv8.2
VULKAN_DRIVER_FOLDERS = ("/usr/share/vulkan/icd.d", "/etc/vulkan/icd.d")


def runtime_folder() -> Path | None:
    specs = (find_spec(package) for package in ("ai_edge_litert", "tflite_runtime"))
    return next((Path(spec.origin).parent for spec in specs if spec and spec.origin), None)


def _stamp(path: str | Path) -> str:
    try:
        status = os.stat(path)
    except OSError:
        return f"{path} absent"
    return f"{path} {status.st_size} {status.st_mtime_ns}"


def runtime_stamp() -> str:
    """Changes when the runtime is replaced, and is known without loading it."""
    folder = runtime_folder()
    return _stamp(folder / "interpreter.py") if folder else "none"


def backend_stamp(backend: Backend) -> str:
    """Changes when the back end's library or options do."""
    if backend.library:
        return f"{_stamp(backend.library)} {sorted(backend.options.items())}"
    if backend == HALF_PRECISION:
        return runtime_stamp()
    drivers = [os.environ.get(name, "") for name in ("VK_ICD_FILENAMES", "VK_DRIVER_FILES")]
    return " ".join([runtime_stamp(), *map(_stamp, filter(None, (*drivers, *VULKAN_DRIVER_FOLDERS)))])


def runtime_has_gpu() -> bool:
    folder = runtime_folder()
    return folder is not None and (folder / "compiled_model.py").exists()


def find_accelerators(snapshot: Snapshot, configured: Sequence[Backend], gpu: bool | None) -> list[Backend]:
    """`gpu` None tries the GPU where the probe found one."""
    found = list(configured)
    for npu in snapshot.npus:
        if npu.library and all(npu.library != backend.library for backend in found):
            name = re.sub(r"^lib|(tflite|_)?delegate$", "", Path(npu.library).stem.lower())
            found.append(Backend(name, npu.library, int8_only=True))
    if (snapshot.gpu is not None if gpu is None else gpu) and runtime_has_gpu():
        found.append(GPU)
    if HALF_PRECISION_FEATURES.intersection(snapshot.cpu.features or ()):
        found.append(HALF_PRECISION)
    return found
