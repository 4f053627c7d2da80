"""The control groups that limit this process, in a container or under systemd."""

from __future__ import annotations

from edgeq.device.sysroot import Sysroot


def group_folders(root: Sysroot, controller: str) -> list[str]:
    """Our own group and each one above it, since any of them may hold the tightest limit."""
    folders = ["sys/fs/cgroup", f"sys/fs/cgroup/{controller}"]
    for line in (root.text("proc/self/cgroup") or "").splitlines():
        controllers, _, path = line.partition(":")[2].partition(":")
        if controllers and controller not in controllers.split(","):
            continue
        folder = f"sys/fs/cgroup/{controller}" if controllers else "sys/fs/cgroup"
        for part in path.split("/")[:16]:
            if part not in ("", ".", ".."):
                folder += f"/{part}"
                folders.append(folder)
    return folders
