"""Power: meters, the power mode, and a sagging supply."""

from __future__ import annotations

import re
import time
from collections.abc import Callable
from dataclasses import dataclass

from edgeq.device.battery import plugged_in, system_supplies
from edgeq.device.board import UNDER_VOLTAGE
from edgeq.device.rails import find_supply_rails
from edgeq.device.snapshot import Power
from edgeq.device.sysroot import Sysroot, to_number, within

MAX_WATTS = 2000


@dataclass(frozen=True)
class Meter:
    name: str
    watts: Callable[[], float | None]


def find_meter(root: Sysroot) -> Meter | None:
    return _supply_rails(root) or _package_counter(root) or _battery_drain(root) or _pmic(root)


class PowerReader:
    """Keeps its meter, because a counter gives watts only from its second reading on."""

    def __init__(self, root: Sysroot) -> None:
        self._root = root
        self._meter: Meter | None = None

    def read(self, firmware_flags: int | None) -> Power:
        self._meter = self._meter or find_meter(self._root)
        watts = self._meter.watts() if self._meter else None
        return Power(
            watts=None if watts is None else round(watts, 3),
            meter=self._meter.name if self._meter else None,
            mode=_mode(self._root),
            under_voltage=_alarm(self._root)
            if firmware_flags is None
            else bool(firmware_flags & UNDER_VOLTAGE),
        )


def _product(root: Sysroot, volts: str, amps: str, divisor: float) -> float | None:
    voltage, current = root.number(volts), root.number(amps)
    return within(abs(voltage * current), 0.001, MAX_WATTS, divisor) if voltage and current else None


def _supply_rails(root: Sysroot) -> Meter | None:
    rails = find_supply_rails(root)

    def watts() -> float | None:
        readings = [rail.watts(root) for rail in rails]
        return None if None in readings else within(sum(filter(None, readings)), 0.001, MAX_WATTS)

    return Meter("+".join(rail.name for rail in rails), watts) if rails else None


def _package_counter(root: Sysroot) -> Meter | None:
    path = "sys/class/powercap/intel-rapl:0/energy_uj"
    if root.number(path) is None:
        return None
    last: list[tuple[float, float]] = []

    def watts() -> float | None:
        now, microjoules = time.monotonic(), root.number(path)
        if microjoules is None:
            return None
        then, before = last.pop() if last else (now, microjoules)
        last.append((now, microjoules))
        # When the counter wraps, the difference is negative and this reading is dropped.
        return within((microjoules - before) / (now - then), 0.001, MAX_WATTS, 1e6) if now > then else None

    return Meter("RAPL", watts)


def _battery_drain(root: Sysroot) -> Meter | None:
    def watts() -> float | None:
        for folder in system_supplies(root)[0]:
            if plugged_in(root, folder) is False:  # on a charger, the current is not the device's draw
                direct = within(abs(root.number(f"{folder}/power_now") or 0), 0.001, MAX_WATTS, 1e6)
                return direct or _product(root, f"{folder}/voltage_now", f"{folder}/current_now", 1e12)
        return None

    return Meter("battery", watts) if watts() else None


def _pmic(root: Sysroot) -> Meter | None:
    """A Raspberry Pi 5 lists amps and volts for each of its rails."""

    def watts() -> float | None:
        listing = root.command("vcgencmd", "pmic_read_adc", every_s=0.1) or ""
        readings = re.findall(r"^\s*(\w{1,40})_([AV]) \w+\(\d+\)=([\d.]+)", listing, re.MULTILINE)
        values = {(rail, kind): to_number(value) or 0 for rail, kind, value in readings}
        total = sum(amps * values.get((rail, "V"), 0) for (rail, kind), amps in values.items() if kind == "A")
        return within(total, 0.001, MAX_WATTS)

    return Meter("PMIC", watts) if watts() else None


def _mode(root: Sysroot) -> str | None:
    if jetson := re.search(r"pmode:0*(\d+)", root.text("var/lib/nvpmodel/status") or ""):
        return f"nvpmodel {jetson[1]}"
    return root.text("sys/firmware/acpi/platform_profile") or root.text(
        "sys/devices/system/cpu/cpufreq/policy0/scaling_governor"
    )


def _alarm(root: Sysroot) -> bool | None:
    for folder in root.find("sys/class/hwmon", "hwmon*"):
        if root.text(f"{folder}/name") == "rpi_volt":
            alarm = root.number(f"{folder}/in0_lcrit_alarm")
            return None if alarm is None else alarm > 0
    return None
