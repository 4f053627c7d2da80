"""Memory: the lesser of what the machine has and what the container allows."""

from __future__ import annotations

import re

from edgeq.device.cgroup import group_folders
from edgeq.device.fallback import ask_psutil
from edgeq.device.snapshot import Memory
from edgeq.device.sysroot import Sysroot, to_number, within

MAX_BYTES = 2**50  # version 1 of cgroups writes "no limit" as a number far above this
GROUP_FILES = (
    ("memory.max", "memory.current", "inactive_file"),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
)


def read_memory(root: Sysroot) -> Memory:
    sizes = {name: kilobytes * 1024 for name, kilobytes in root.table("proc/meminfo").items()}
    if "MemAvailable" not in sizes and "MemFree" in sizes:  # kernels before 3.14
        sizes["MemAvailable"] = sizes["MemFree"] + sizes.get("Cached", 0)
    totals, available = [sizes.get("MemTotal") or None], [sizes.get("MemAvailable")]
    if not sizes:
        totals.append(ask_psutil(root, lambda psutil: psutil.virtual_memory().total))
        available.append(ask_psutil(root, lambda psutil: psutil.virtual_memory().available))
    stalls = root.text("proc/pressure/memory")
    for folder in group_folders(root, "memory"):
        for limit_file, used_file, reclaimable in GROUP_FILES:
            limit = within(root.number(f"{folder}/{limit_file}"), 1, MAX_BYTES)
            if limit is None:
                continue
            used = root.number(f"{folder}/{used_file}") or 0
            used -= root.table(f"{folder}/memory.stat").get(reclaimable, 0)
            totals.append(limit)
            available.append(min(limit, max(0, limit - used)))
            stalls = root.text(f"{folder}/memory.pressure") or stalls
    stalled = re.search(r"some avg10=(\S+)", stalls or "")
    return Memory(_least(totals), _least(available), within(to_number(stalled and stalled[1]), 0, 1, 100))


def _least(sizes: list[float | None]) -> int | None:
    return min((int(size) for size in sizes if size is not None and 0 <= size <= MAX_BYTES), default=None)
