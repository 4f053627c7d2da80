"""psutil, for hosts whose /proc says nothing. It may be missing, and on Android it raises."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from edgeq.device.sysroot import Sysroot


def ask_psutil(root: Sysroot, question: Callable[[Any], float | None]) -> float | None:
    if not root.is_host:
        return None
    try:
        import psutil

        return question(psutil)
    except Exception:  # its errors share no base class, and some come while importing
        return None
