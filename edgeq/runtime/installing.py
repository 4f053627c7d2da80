"""Which runtime a system can have, and how to get it. Free of NumPy."""

from __future__ import annotations

import platform
import shlex
import sys
from dataclasses import dataclass

from edgeq.device.board import is_android
from edgeq.device.sysroot import Sysroot

# Later wheels install on an older glibc, because their tag understates what they need, and then do not load.
LITERT_FOR_OLD_GLIBC = "ai-edge-litert==2.1.0"
LEAST_GLIBC = (2, 34)  # for today's LiteRT, and for the 32-bit wheel of tflite-runtime 2.14
LAST_PYTHON_ON_32_BITS = (3, 11)


@dataclass(frozen=True)
class System:
    machine: str
    bits: int  # of Python, which a 64-bit kernel does not tell
    python: tuple[int, ...]
    glibc: tuple[int, ...] | None = None
    android: bool = False


def this_system() -> System:
    library, version = platform.libc_ver()
    glibc = tuple(int(part) for part in version.split(".")[:2]) if library == "glibc" else None
    bits = 64 if sys.maxsize > 2**32 else 32
    return System(platform.machine(), bits, sys.version_info[:2], glibc, is_android(Sysroot()))


def runtime_advice(system: System) -> str:
    pip = f"{shlex.quote(sys.executable)} -m pip install"
    old_glibc = system.glibc is not None and system.glibc < LEAST_GLIBC
    if system.android:
        return "Run 'pkg install python-tflite-runtime'."
    if system.machine.startswith("armv6"):
        return "No runtime is built for ARMv6. Use a Raspberry Pi Zero 2 W, a Pi 3 or a later one."
    if system.bits == 32:
        if system.python > LAST_PYTHON_ON_32_BITS or old_glibc:
            return (
                "32-bit Arm has a runtime only for Python 3.11 at most and glibc 2.34 at least. "
                "Use a 64-bit system, or 32-bit Bookworm."
            )
        return f"Run: {pip} --upgrade pip && linux32 {pip} tflite-runtime 'numpy<2'"
    if old_glibc:
        return f"This glibc is too old for the newest LiteRT. Run: {pip} {LITERT_FOR_OLD_GLIBC}"
    return f"Run: {pip} --upgrade ai-edge-litert"
