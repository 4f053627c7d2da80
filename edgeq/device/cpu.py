"""The processor: what it is, and how busy."""

from __future__ import annotations

import math
import os
import re
from dataclasses import replace

from edgeq.device.cgroup import group_folders
from edgeq.device.fallback import ask_psutil
from edgeq.device.snapshot import Cpu
from edgeq.device.sysroot import Sysroot, to_number, within

CPUS = "sys/devices/system/cpu"
FAST_SHARE = 0.7  # of the fastest core's capacity; phones have one prime core above their big ones


def identify_cpu(root: Sysroot) -> Cpu:
    """The fields that stay the same from one reading to the next."""
    facts: dict[str, list[str]] = {}
    for line in (root.text("proc/cpuinfo") or "").splitlines():
        key, _, value = line.partition(":")
        facts.setdefault(key.strip(), []).append(value.strip())
    cores = _count(root.text(f"{CPUS}/online")) or len(facts.get("processor", ()))
    cores = cores or (os.cpu_count() if root.is_host else None) or 0
    parts = "+".join(dict.fromkeys(facts.get("CPU part", ())))
    features = facts.get("Features") or facts.get("flags")
    return Cpu(
        model=f"Arm {parts}" if parts else facts.get("model name", [""])[0] or None,
        cores=cores or None,
        fast_cores=min(cores, _big_cores(root) or cores, _allowed_cores(root) or cores) or None,
        features=tuple(features[0].split()) if features else None,
    )


def _count(ranges: str | None) -> int | None:
    spans = re.findall(r"(\d{1,5})(?:-(\d{1,5}))?", ranges or "")
    count = sum(int(last or first) - int(first) + 1 for first, last in spans)
    return count if 0 < count <= 4096 else None


def _big_cores(root: Sysroot) -> int | None:
    for measure in ("cpu_capacity", "cpufreq/cpuinfo_max_freq"):
        speeds = [speed for cpu in root.find(CPUS, "cpu[0-9]*") if (speed := root.number(f"{cpu}/{measure}"))]
        if speeds:
            return sum(speed >= FAST_SHARE * max(speeds) for speed in speeds)
    return None


def _allowed_cores(root: Sysroot) -> int | None:
    limits = [len(os.sched_getaffinity(0))] if root.is_host and hasattr(os, "sched_getaffinity") else []
    for folder in group_folders(root, "cpu"):
        words = (root.text(f"{folder}/cpu.max") or "").partition(" ")
        quota = to_number(words[0]) or root.number(f"{folder}/cpu.cfs_quota_us")
        period = to_number(words[2]) or root.number(f"{folder}/cpu.cfs_period_us")
        if quota and period and quota > 0 and period >= 1:
            limits.append(math.ceil(quota / period))
    return min(limits, default=None)


class CpuReader:
    """Load is the difference between two readings, so this remembers the last."""

    def __init__(self, root: Sysroot) -> None:
        self._root = root
        self._identity: Cpu | None = None
        self._ticks: tuple[float, float] | None = None

    def read(self) -> Cpu:
        self._identity = self._identity or identify_cpu(self._root)
        return replace(
            self._identity,
            load=self._load(self._identity.cores),
            frequency_mhz=self._highest_mhz("scaling_cur_freq"),
            max_frequency_mhz=self._highest_mhz("cpuinfo_max_freq"),
        )

    def _highest_mhz(self, name: str) -> float | None:
        folders = self._root.find(f"{CPUS}/cpufreq", "policy*")[:16] or [f"{CPUS}/cpu0/cpufreq"]
        readings = (within(self._root.number(f"{folder}/{name}"), 10, 20_000, 1000) for folder in folders)
        return max(filter(None, readings), default=None)

    def _load(self, cores: int | None) -> float | None:
        ticks = [to_number(word) or 0 for word in (self._root.text("proc/stat") or "").split(None, 9)[1:9]]
        if len(ticks) == 8:
            # Niced time is left out: it yields to the application, and edgeq's own jobs are in it.
            _user, nice, _system, idle, waiting, *_ = ticks
            before, self._ticks = self._ticks, (sum(ticks) - nice - idle - waiting, sum(ticks))
            if before and self._ticks[1] > before[1]:
                return within(round((self._ticks[0] - before[0]) / (self._ticks[1] - before[1]), 3), 0, 1)
        queue = self._root.number("proc/loadavg")
        if queue is None:
            queue = ask_psutil(self._root, lambda psutil: psutil.getloadavg()[0])
        return round(min(1.0, queue / cores), 3) if queue is not None and queue >= 0 and cores else None
