"""Quantize models on the device, and keep an application on the best one for the moment."""

from __future__ import annotations

TYPE_CHECKING = False  # importing typing would slow every command's start
if TYPE_CHECKING:
    from edgeq.client import Model

__version__ = "0.1.0"
__all__ = ["Model", "__version__"]


def __getattr__(name: str) -> object:
    # Lazy, because the daemon imports this package and must not load NumPy.
    if name == "Model":
        from edgeq.client import Model

        return Model
    raise AttributeError(f"module 'edgeq' has no attribute {name!r}")
