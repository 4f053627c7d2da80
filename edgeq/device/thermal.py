"""Heat: which sensor governs throttling, and whether it is throttling now."""

from __future__ import annotations

import re
from dataclasses import dataclass

from edgeq.device.board import SLOWED
from edgeq.device.snapshot import Thermal
from edgeq.device.sysroot import Sysroot, within

THERMAL = "sys/class/thermal"
# Phones publish charge, volts and amps as zones. Jetson's PMIC has no sensor and always says 100 °C.
NOT_A_TEMPERATURE = re.compile(r"^socd?$|bcl|vbat|ibat|vph|-lvl\d|^pmic-die$")
PROCESSOR = re.compile(r"cpu|soc|pkg|core|^tj|k10temp|tsens|cluster")
SKIN = re.compile(r"skin|quiet|shell")
SLOWS_THE_CPU = re.compile(r"cpufreq|processor|powerclamp")
SLOWS_ANY_CORE = re.compile(r"cpu|gpu|devfreq|cluster|idle|balanced|throttl")
PI_THROTTLES_CELSIUS = 80  # the firmware's doing, so no trip says it


@dataclass(frozen=True)
class _Zone:
    name: str
    celsius: float
    limit: float | None = None


def read_thermal(root: Sysroot, firmware_flags: int | None, platform: str) -> Thermal:
    zones = [zone for folder in root.find(THERMAL, "thermal_zone*") if (zone := _read_zone(root, folder))]
    if not any(zone.limit or PROCESSOR.search(zone.name.lower()) for zone in zones):
        zones += _processor_monitors(root)
    governing = _governing(zones)
    if firmware_flags is not None:
        throttled: bool | None = bool(firmware_flags & SLOWED)
    elif platform == "raspberry-pi" and governing:
        throttled = _throttled(root, governing) or governing.celsius >= PI_THROTTLES_CELSIUS
    else:
        throttled = _throttled(root, governing)
    return Thermal(
        celsius=governing.celsius if governing else None,
        sensor=governing.name if governing else None,
        limit_celsius=governing.limit if governing else None,
        throttled=throttled,
        skin_celsius=max((zone.celsius for zone in zones if SKIN.search(zone.name.lower())), default=None),
    )


def _governing(zones: list[_Zone]) -> _Zone | None:
    """The zone nearest to its throttle point or, where none has one, the hottest on the processor."""
    if limited := [zone for zone in zones if zone.limit]:
        return max(limited, key=lambda zone: zone.celsius - (zone.limit or 0))
    on_processor = [zone for zone in zones if PROCESSOR.search(zone.name.lower())]
    return max(on_processor or zones, key=lambda zone: zone.celsius, default=None)


def _celsius(raw: float | None, in_millidegrees: bool = False) -> float | None:
    if not raw:  # exactly 0 is what a sensor that is switched off gives
        return None
    # Some Android kernels give degrees or tenths.
    divisor = 1000 if in_millidegrees or abs(raw) >= 1000 else 10 if abs(raw) > 150 else 1
    return within(raw, -39.9, 150, divisor)


def _read_zone(root: Sysroot, folder: str) -> _Zone | None:
    name = root.text(f"{folder}/type") or folder.rpartition("/")[2]
    if NOT_A_TEMPERATURE.search(name.lower()) or (raw := root.number(f"{folder}/temp")) is None:
        return None
    trips = {
        path.split("_")[-2]: (root.text(path), root.number(path.removesuffix("type") + "temp") or 0)
        for path in root.find(folder, "trip_point_*_type")
    }
    # The trips tell the unit, so that half a degree on a winter night is not taken for 50.
    celsius = _celsius(raw, in_millidegrees=any(trip >= 1000 for _, trip in trips.values()))
    if celsius is None:
        return None
    # Active trips start fans, and the critical one shuts down.
    passive = {
        number: limit
        for number, (kind, trip) in trips.items()
        if kind == "passive" and (limit := within(_celsius(trip), 30, 150))
    }
    return _Zone(name, celsius, _throttle_point(root, folder, passive) if passive else None)


def _throttle_point(root: Sysroot, folder: str, passive: dict[str, float]) -> float | None:
    """A passive trip may only raise an alert, as Jetson Orin's at 70 °C does. Its cooling devices tell."""
    bindings = [
        (root.text(path), device.lower())
        for path in root.find(folder, "cdev*_trip_point")
        if (device := root.text(f"{path.removesuffix('_trip_point')}/type"))
    ]
    if not bindings:
        return min(passive.values())
    for slows in (SLOWS_THE_CPU, SLOWS_ANY_CORE):
        if limits := [passive[trip] for trip, device in bindings if trip in passive and slows.search(device)]:
            return min(limits)
    return None


def _processor_monitors(root: Sysroot) -> list[_Zone]:
    zones = []
    for folder in root.find("sys/class/hwmon", "hwmon*"):
        name = root.text(f"{folder}/name") or ""
        if PROCESSOR.search(name) and (celsius := _celsius(root.number(f"{folder}/temp1_input"), True)):
            zones.append(_Zone(name, celsius))
    return zones


def _throttled(root: Sysroot, governing: _Zone | None) -> bool | None:
    signs = [governing.celsius >= governing.limit] if governing and governing.limit else []
    for folder in root.find(THERMAL, "cooling_device*"):
        if SLOWS_THE_CPU.search((root.text(f"{folder}/type") or "").lower()):
            state = root.number(f"{folder}/cur_state")
            signs += [] if state is None else [state > 0]
    return any(signs) if signs else None
