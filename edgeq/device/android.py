"""Android 12 and later kill an app's background children that use much CPU, whatever memory is free."""

from __future__ import annotations

from edgeq.device.board import is_android
from edgeq.device.sysroot import Sysroot, to_number

ANDROID_12 = 31  # its API level
LIFT_THE_LIMIT = (
    "Turn on 'Disable child process restrictions' in the developer options, or run "
    "'adb shell settings put global settings_enable_monitor_phantom_procs false'."
)


def may_kill_children(root: Sysroot) -> bool:
    if not is_android(root):
        return False
    level = to_number(root.command("getprop", "ro.build.version.sdk"))
    if level is not None and level < ANDROID_12:
        return False
    return (
        root.command("getprop", "persist.sys.fflag.override.settings_enable_monitor_phantom_procs") != "false"
    )


def why_killed(root: Sysroot) -> str:
    """The likeliest cause of a SIGKILL that edgeq did not send, and the fix."""
    if may_kill_children(root):
        return f"most likely by Android, which ends busy background processes. {LIFT_THE_LIMIT}"
    return "most likely for lack of memory. Free some, or use less effort."
