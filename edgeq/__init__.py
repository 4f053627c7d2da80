"""Quantize models on the device, and keep an application on the best one for the moment."""

from __future__ import annotations

TYPE_CHECKING = False  # importing typing would slow every command's start
if TYPE_CHECKING:
    from edgeq.api.device import probe, status
    from edgeq.api.examining import compare, inspect
    from edgeq.api.models import add
    from edgeq.api.quantizing import quantize
    from edgeq.client.model import Model

__version__ = "0.3.0"
__all__ = ["Model", "__version__", "add", "compare", "inspect", "probe", "quantize", "status"]

_MODULES = {
    "Model": "client.model",
    "add": "api.models",
    "compare": "api.examining",
    "inspect": "api.examining",
    "probe": "api.device",
    "quantize": "api.quantizing",
    "status": "api.device",
}


def __getattr__(name: str) -> object:
    # Lazy, because the daemon imports this package and must not load NumPy.
    if name not in _MODULES:
        raise AttributeError(f"module 'edgeq' has no attribute {name!r}")
    from importlib import import_module

    return getattr(import_module(f"edgeq.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
