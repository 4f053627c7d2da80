"""Quantization on plain arrays. docs/toolbox.md describes the public names."""

from __future__ import annotations

TYPE_CHECKING = False  # importing typing would slow every command's start
if TYPE_CHECKING:
    from edgeq.kernels.activations import ActivationQuantizer
    from edgeq.kernels.calibrators import calibrate
    from edgeq.kernels.scheme import Scheme
    from edgeq.kernels.statistics import Statistics
    from edgeq.kernels.tensors import Quantized, dequantize, quantize, quantize_tensors
    from edgeq.kernels.training import FakeQuantizer

__all__ = [
    "ActivationQuantizer",
    "FakeQuantizer",
    "Quantized",
    "Scheme",
    "Statistics",
    "calibrate",
    "dequantize",
    "quantize",
    "quantize_tensors",
]
_MODULES = {
    "ActivationQuantizer": "activations",
    "FakeQuantizer": "training",
    "Scheme": "scheme",
    "Statistics": "statistics",
    "calibrate": "calibrators",
} | dict.fromkeys(("Quantized", "dequantize", "quantize", "quantize_tensors"), "tensors")


def __getattr__(name: str) -> object:
    # Lazy, so that importing one kernel does not load them all.
    if name not in _MODULES:
        raise AttributeError(f"module 'edgeq.kernels' has no attribute {name!r}")
    from importlib import import_module

    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
