"""Packages that only some formats need."""

from __future__ import annotations

import os
from importlib.util import find_spec

from edgeq.errors import InputError


def require_extra(extra: str, *modules: str) -> None:
    """Call it before importing them."""
    if "onnxruntime" in modules:
        # It reads this as it is imported, and would otherwise upload events and keep a device id.
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    if missing := [module for module in modules if find_spec(module) is None]:
        raise InputError(f"This model's format needs {missing[0]}. Run: pip install 'edgeq[{extra}]'")
