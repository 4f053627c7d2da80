"""The back ends worth trying on this device. Free of NumPy, so that the daemon can list them."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path

TYPE_CHECKING = False  # a program under `exec` comes through here, and must start fast
if TYPE_CHECKING:
    from edgeq.device.snapshot import Snapshot


@dataclass(frozen=True)
class Backend:
    name: str
    library: str | None = None  # an external delegate; only local configuration or the probe names one
    options: dict[str, str] = field(default_factory=dict)
    int8_only: bool = False
    provider: str | None = None  # ONNX Runtime's name for it; the others run TFLite


XNNPACK, BUILTIN, GPU = Backend("xnnpack"), Backend("builtin"), Backend("gpu")
HALF_PRECISION = Backend("half-precision")  # XNNPACK, computing in float16
HALF_PRECISION_FEATURES = {"asimdhp"}  # ARMv8.2
ONNX_RUNTIME = Backend("onnxruntime", provider="CPUExecutionProvider")
ON_THE_CPU = (XNNPACK, BUILTIN, ONNX_RUNTIME)
RESERVED_NAMES = (XNNPACK.name, BUILTIN.name, GPU.name, ONNX_RUNTIME.name)
# By the end of the name of the library that a build of ONNX Runtime has for each.
PROVIDERS = {"cuda": "CUDA", "tensorrt": "Tensorrt", "openvino": "OpenVINO", "qnn": "QNN", "rocm": "ROCM"}
VULKAN_DRIVER_FOLDERS = ("/usr/share/vulkan/icd.d", "/etc/vulkan/icd.d")


def runtime_folder() -> Path | None:
    specs = (find_spec(package) for package in ("ai_edge_litert", "tflite_runtime"))
    return next((Path(spec.origin).parent for spec in specs if spec and spec.origin), None)


def _provider_folder() -> Path | None:
    spec = find_spec("onnxruntime")
    return Path(spec.origin).with_name("capi") if spec and spec.origin else None


def _providers() -> list[Backend]:
    folder = _provider_folder()
    return [
        Backend(f"onnx-{name}", provider=f"{provider}ExecutionProvider")
        for name, provider in PROVIDERS.items()
        if folder and (folder / f"libonnxruntime_providers_{name}.so").exists()
    ]


def _stamp(path: str | Path) -> str:
    try:
        status = os.stat(path)
    except OSError:
        return f"{path} absent"
    return f"{path} {status.st_size} {status.st_mtime_ns}"


def runtime_stamp() -> str:
    """Changes when the runtime is replaced, and is known without loading it."""
    folder = runtime_folder()
    stamp = _stamp(folder / "interpreter.py") if folder else "none"
    return f"{stamp} {_stamp(onnx / '__init__.py')}" if (onnx := _provider_folder()) else stamp


def backend_stamp(backend: Backend) -> str:
    """Changes when the back end's library or options do."""
    if backend.library:
        return f"{_stamp(backend.library)} {sorted(backend.options.items())}"
    if backend == HALF_PRECISION or backend.provider:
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
    found += [] if gpu is False else _providers()
    if HALF_PRECISION_FEATURES.intersection(snapshot.cpu.features or ()):
        found.append(HALF_PRECISION)
    return found
