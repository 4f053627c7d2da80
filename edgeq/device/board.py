"""What kind of device this is, and what a Raspberry Pi's firmware reports."""

from __future__ import annotations

import os
import sys

from edgeq.device.sysroot import Sysroot

# The firmware's low four bits are the present; bits 16 to 19 only say that it happened since boot.
UNDER_VOLTAGE = 0b0001
SLOWED = 0b1110


def _device_tree(root: Sysroot, name: str) -> str | None:
    return root.text(f"proc/device-tree/{name}") or root.text(f"sys/firmware/devicetree/base/{name}")


def is_android(root: Sysroot) -> bool:
    if root.is_host and (hasattr(sys, "getandroidapilevel") or "TERMUX_VERSION" in os.environ):
        return True
    return bool(
        root.find("sys/class", "kgsl", "android_usb")
        or root.find("commands", "termux-*", "getprop*")
        or root.find("dev", "__properties__")
    )


def read_board(root: Sysroot) -> tuple[str | None, str]:
    """The board's name and its platform."""
    name = _device_tree(root, "model") or root.text("sys/class/dmi/id/product_name")
    if is_android(root):
        return root.command("getprop", "ro.product.model") or name, "android"
    family = f"{name} {_device_tree(root, 'compatible')}".lower()
    if "raspberry" in family:
        return name, "raspberry-pi"
    return name, "jetson" if "tegra" in family or "jetson" in family else "linux"


def read_firmware_flags(root: Sysroot) -> int | None:
    text = root.command("vcgencmd", "get_throttled", every_s=10)
    if text is None and root.is_copy:
        # Earlier captures hold this file. On a live kernel it is deprecated, and reading it logs a warning.
        buses = root.find("sys/devices/platform", "soc*")
        files = (f"{node}/get_throttled" for bus in buses for node in root.find(bus, "*firmware"))
        text = next(filter(None, map(root.text, files)), None)
    try:
        flags = int((text or "").rpartition("=")[2], 16)
    except ValueError:
        return None
    return flags if 0 <= flags < 1 << 32 else None
