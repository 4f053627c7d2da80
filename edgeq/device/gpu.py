"""The GPU, and its load where the driver publishes one."""

from __future__ import annotations

from edgeq.device.snapshot import Gpu
from edgeq.device.sysroot import Sysroot, within

ADRENO = "sys/class/kgsl/kgsl-3d0"
TEGRA_PARENTS = ("sys/devices", "sys/devices/platform", "sys/devices/platform/bus@0")


def read_gpu(root: Sysroot) -> Gpu | None:
    if root.find("sys/class/kgsl", "kgsl-3d0"):
        load = within(root.number(f"{ADRENO}/gpu_busy_percentage"), 0, 1, 100)
        return Gpu(root.text(f"{ADRENO}/gpu_model") or "Adreno", load)
    for parent in TEGRA_PARENTS:
        for folder in root.find(parent, "gpu.0", "*.gpu", "*.ga10b", "*.gv11b"):
            if (per_mille := root.number(f"{folder}/load")) is not None:
                return Gpu("NVIDIA Tegra", within(per_mille, 0, 1, 1000))
    for folder in root.find("sys/class/devfreq", "*gpu*", "*mali*"):
        return Gpu(folder.rpartition("/")[2], within(root.number(f"{folder}/load"), 0, 1, 100))
    for node in root.find("sys/class/drm", "renderD*"):
        lines = (root.text(f"{node}/device/uevent") or "").splitlines()
        driver = next((line.removeprefix("DRIVER=") for line in lines if line.startswith("DRIVER=")), "GPU")
        if driver.lower() != "rknpu":  # Rockchip's NPU poses as a render node
            return Gpu(driver, within(root.number(f"{node}/device/gpu_busy_percent"), 0, 1, 100))
    return Gpu("Mali") if root.find("dev", "mali*") else None
