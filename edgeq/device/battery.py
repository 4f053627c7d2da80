"""The system's battery or UPS, never a mouse's."""

from __future__ import annotations

import json

from edgeq.device.snapshot import Battery
from edgeq.device.sysroot import Sysroot, to_number, within

SUPPLIES = "sys/class/power_supply"
# The sign of the current differs by driver, so only the status is trusted.
PLUGGED_IN = {"charging": True, "full": True, "not charging": True, "discharging": False}


def system_supplies(root: Sysroot) -> tuple[list[str], list[str]]:
    """The folders of the batteries, and of the chargers."""
    batteries: list[str] = []
    chargers: list[str] = []
    for folder in root.find(SUPPLIES, "*"):
        if folder.startswith(f"{SUPPLIES}/hid") or root.text(f"{folder}/scope") == "Device":
            continue
        kind = (root.text(f"{folder}/type") or "").lower()
        if kind not in ("battery", "ups"):
            chargers.append(folder)
        elif root.number(f"{folder}/present") != 0:
            batteries.append(folder)
    return batteries, chargers


def plugged_in(root: Sysroot, battery: str) -> bool | None:
    return PLUGGED_IN.get((root.text(f"{battery}/status") or "").lower())


def read_battery(root: Sysroot) -> Battery:
    batteries, chargers = system_supplies(root)
    percents = [percent for folder in batteries if (percent := _percent(root, folder)) is not None]
    if not percents and (answer := _ask_termux(root)):
        return answer
    if not batteries:
        return Battery()
    states = [state for folder in batteries if (state := plugged_in(root, folder)) is not None]
    online = [flag > 0 for folder in chargers if (flag := root.number(f"{folder}/online")) is not None]
    return Battery(
        percent=round(sum(percents) / len(percents), 1) if percents else None,
        # Of two batteries, one rests ("not charging") while the other drains.
        charging=all(states) if states else any(online) if online else None,
        celsius=within(root.number(f"{batteries[0]}/temp"), -39, 100, 10),
    )


def _percent(root: Sysroot, folder: str) -> float | None:
    if (capacity := within(root.number(f"{folder}/capacity"), 0, 100)) is not None:
        return capacity
    for kind in ("energy", "charge"):
        now, full = root.number(f"{folder}/{kind}_now"), root.number(f"{folder}/{kind}_full")
        if now is not None and full and 0 <= now <= 1.2 * full:  # a gauge may overshoot a little
            return min(100.0, 100 * now / full)
    return None


def _ask_termux(root: Sysroot) -> Battery | None:
    try:
        answer = json.loads(root.command("termux-battery-status") or "")
        status = str(answer.get("status")).lower().replace("_", " ")
    except (ValueError, AttributeError, RecursionError):
        return None
    return Battery(
        percent=within(to_number(str(answer.get("percentage"))), 0, 100),
        charging=False if answer.get("plugged") == "UNPLUGGED" else PLUGGED_IN.get(status),
        celsius=within(to_number(str(answer.get("temperature"))), -39, 100),
    )
