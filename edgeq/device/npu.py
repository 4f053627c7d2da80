"""Neural accelerators. Found is not usable, so each comes with the reason."""

from __future__ import annotations

import re
from dataclasses import dataclass

from edgeq.device.snapshot import Npu
from edgeq.device.sysroot import Sysroot, within

LIBRARY_FOLDERS = (
    "usr/lib",
    "usr/local/lib",
    "usr/lib64",
    "usr/lib/aarch64-linux-gnu",
    "usr/lib/arm-linux-gnueabihf",
    "usr/lib/x86_64-linux-gnu",
    "usr/lib/teflon",
    "vendor/lib64",
)
NO_DELEGATE = "it has no TFLite delegate"


@dataclass(frozen=True)
class _Kind:
    name: str
    signs: tuple[str, ...]  # paths whose last part is a pattern
    libraries: tuple[str, ...] = ()
    obstacle: str | None = None  # why it is of no use, whatever is installed
    usb_ids: tuple[str, ...] = ()
    drivers: tuple[str, ...] = ()  # of a mainline kernel's accel device


KINDS = (
    _Kind(
        "Coral Edge TPU",
        ("sys/class/apex/apex*", "dev/apex_*"),
        obstacle="it runs only models put through its compiler, which has no Arm build",
        usb_ids=("1a6e:089a", "18d1:9302"),
    ),
    # A vendor's delegate needs the vendor's driver, and Mesa's Teflon needs the mainline one.
    _Kind("VeriSilicon NPU", ("dev/galcore",), ("libvx_delegate.so",)),
    _Kind("VeriSilicon NPU", ("sys/bus/platform/drivers/etnaviv-gpu/*.npu",), ("libteflon.so",)),
    _Kind("Arm Ethos-U", ("dev/ethosu[0-9]*",), ("libethosu_delegate.so",)),
    _Kind("Arm Ethos-U", (), ("libteflon.so",), drivers=("ethosu",)),
    _Kind("Qualcomm Hexagon", ("dev/fastrpc-cdsp*", "dev/adsprpc-smd"), ("libQnnTFLiteDelegate.so",)),
    _Kind("Rockchip NPU", (), ("libteflon.so",), drivers=("rocket",)),
    _Kind(
        "Rockchip NPU",
        ("sys/class/devfreq/*.npu", "dev/rknpu"),
        obstacle="the vendor's driver has no TFLite delegate; a mainline kernel with Mesa's Teflon has",
    ),
    _Kind("Hailo", ("sys/class/hailo_chardev/hailo*", "dev/hailo[0-9]*"), obstacle=NO_DELEGATE),
    _Kind(
        "NVIDIA DLA",
        ("dev/*nvdla*", "sys/devices/platform/*nvdla*", "sys/bus/platform/devices/*nvdla*"),
        obstacle=NO_DELEGATE,
    ),
)


def find_npus(root: Sysroot) -> tuple[Npu, ...]:
    usb_ids = {
        f"{root.text(f'{device}/idVendor')}:{root.text(f'{device}/idProduct')}"
        for device in root.find("sys/bus/usb/devices", "*")
        if ":" not in device
    }
    drivers = {_driver(root, device) for device in root.find("sys/class/accel", "accel*")}
    found: dict[str, Npu] = {}
    for kind in KINDS:
        signed = any(root.find(*sign.rsplit("/", 1)) for sign in kind.signs)
        if signed or usb_ids.intersection(kind.usb_ids) or drivers.intersection(kind.drivers):
            found.setdefault(kind.name, _describe(root, kind))
            drivers -= set(kind.drivers)
    if found:
        drivers.discard("NPU")  # a nameless accel device is the one already found by another sign
    return (
        *found.values(),
        *(Npu(driver, False, "edgeq knows no delegate for it") for driver in sorted(drivers)),
    )


def _driver(root: Sysroot, device: str) -> str:
    match = re.search(r"^DRIVER=(.+)", root.text(f"{device}/device/uevent") or "", re.MULTILINE)
    return match[1] if match else "NPU"


def _describe(root: Sysroot, kind: _Kind) -> Npu:
    # Rockchip's devfreq load is always 100; the true one is in debugfs, which only root can read.
    loads = re.findall(r"(\d{1,3})%", root.text("sys/kernel/debug/rknpu/load") or "")
    load = within(max(map(float, loads), default=None), 0, 1, 100) if "Rockchip" in kind.name else None
    if kind.obstacle:
        return Npu(kind.name, False, kind.obstacle, load=load)
    for library in kind.libraries:
        for folder in LIBRARY_FOLDERS:
            for path in root.find(folder, library):
                return Npu(kind.name, True, f"{library} is installed", f"/{path}", load)
    return Npu(kind.name, False, f"its delegate is missing; install {' or '.join(kind.libraries)}", load=load)
