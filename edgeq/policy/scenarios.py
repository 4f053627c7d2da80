"""What a simulated device goes through: built-in days, a YAML file of moments, or a recorded trace."""

from __future__ import annotations

import json
from bisect import bisect_right
from dataclasses import dataclass, replace
from pathlib import Path

from edgeq.device.sysroot import to_number, within
from edgeq.documents import read_document
from edgeq.errors import InputError, suggest
from edgeq.files import require_file
from edgeq.units import between, parse_bytes, parse_celsius, parse_charge, parse_flag, parse_seconds

HOUR_S = 3600.0
MAX_DURATION_S = 14 * 24 * HOUR_S
MAX_TRACE_BYTES = 200_000_000
FIRST_READING_BYTES = 16_000
PLENTY_BYTES = 2e9
FORMAT_VERSION = 1
BUILT_IN = ("day", "hot-afternoon", "battery-day", "memory-squeeze", "long-night", "heatwave")
HEAVY_INT8_DUTY = 0.9


@dataclass(frozen=True)
class Moment:
    at_s: float
    ambient_celsius: float = 20.0
    free_bytes: float = PLENTY_BYTES  # what other programs leave for the model
    plugged_in: bool = True
    battery_percent: float | None = None  # sets the charge; otherwise it is simulated


@dataclass(frozen=True)
class Scenario:
    name: str
    moments: tuple[Moment, ...]
    starts_at_s: float = 0.0  # the time of day
    int8_duty: float | None = None  # frames come fast enough to keep int8 this busy; by default, see Plant

    @property
    def duration_s(self) -> float:
        return self.moments[-1].at_s

    def at(self, now_s: float) -> tuple[Moment, float, float]:
        """The last moment passed, and the ambient heat and free memory on the way to the next."""
        index = max(1, min(len(self.moments) - 1, bisect_right(self.moments, now_s, key=lambda m: m.at_s)))
        last, following = self.moments[index - 1 : index + 1]
        share = max(0.0, (now_s - last.at_s) / (following.at_s - last.at_s))
        ambient = last.ambient_celsius + share * (following.ambient_celsius - last.ambient_celsius)
        return last, ambient, last.free_bytes + share * (following.free_bytes - last.free_bytes)


def load_scenario(reference: str, float_bytes: int, float_warming_celsius: float) -> Scenario:
    """The two figures are the float rung's footprint, and how far it warms the device above the air."""
    name, path = reference.strip().lower().replace("_", "-").replace(" ", "-"), Path(reference)
    if name in BUILT_IN:
        return Scenario(
            name,
            _built_in(name, squeezed_bytes=0.8 * float_bytes),
            starts_at_s=12 * HOUR_S if name == "long-night" else 0.0,
            int8_duty=HEAVY_INT8_DUTY if name in ("long-night", "heatwave") else None,
        )
    if "/" not in reference and "." not in reference and not path.is_file():
        raise InputError(f"'{reference[:40]}' is not a scenario. {suggest(name[:40], BUILT_IN)}")
    require_file(path, MAX_TRACE_BYTES)
    with path.open("rb") as file:
        is_trace = b'"time_s"' in file.read(FIRST_READING_BYTES)
    moments = _read_trace(path, float_bytes, float_warming_celsius) if is_trace else _read_moments(path)
    if len(moments) < 2 or moments[-1].at_s > MAX_DURATION_S:
        raise InputError(f"{path}: needs at least two moments, within 14 days. Add some, or shorten it.")
    return Scenario(path.stem, moments)


def _built_in(name: str, squeezed_bytes: float) -> tuple[Moment, ...]:
    def hour(at: float, air: float = 20, free: float = PLENTY_BYTES, plugged_in: bool = True) -> Moment:
        return Moment(at * HOUR_S, air, free, plugged_in)

    def squeeze(start: float) -> tuple[Moment, ...]:
        tight = (hour(start + offset, free=squeezed_bytes) for offset in (0.5, 2.5))
        return (hour(start), *tight, hour(start + 3))

    return {
        "hot-afternoon": (hour(0), hour(1), hour(4, 50), hour(6, 50), hour(9), hour(10)),
        "battery-day": (hour(0), hour(1, plugged_in=False), hour(13), hour(16)),
        # From noon. The panel gives out at 22:30, after a dull day, and is back at 06:30.
        "long-night": (
            hour(0),
            Moment(10.5 * HOUR_S, plugged_in=False, battery_percent=80),
            hour(18.5),
            hour(24),
        ),
        "heatwave": (hour(0), hour(7), hour(13, 45), hour(17, 45), hour(23), hour(24)),
        "memory-squeeze": (hour(0), *squeeze(2), hour(7)),
        "day": (
            *(hour(0), hour(2), hour(4, 50), hour(6, 50), hour(8)),
            *(hour(9, plugged_in=False), hour(19), *squeeze(20), hour(24)),
        ),
    }[name]


def _read_moments(path: Path) -> tuple[Moment, ...]:
    """A key that a moment leaves out keeps its value."""
    document = read_document(path)
    document.require_version(FORMAT_VERSION)
    moments = [Moment(-1)]
    for section in document.allow("version", "moments").sections("moments"):
        section.allow("at", "ambient", "free_memory", "plugged_in", "battery")
        last = moments[-1]
        moment = Moment(
            section.require("at", parse_seconds),
            section.get("ambient", between(-60, 100, parse_celsius), last.ambient_celsius),
            section.get("free_memory", parse_bytes, last.free_bytes),
            section.get("plugged_in", parse_flag, last.plugged_in),
            section.get("battery", parse_charge, None),
        )
        if moment.at_s <= last.at_s:
            raise section.error("at", "this moment is not later than the one before. Put them in order.")
        moments.append(moment)
    return tuple(moments[1:])


def _read_trace(path: Path, float_bytes: int, float_warming_celsius: float) -> tuple[Moment, ...]:
    """Lines of `edgeq probe --watch --json`, taken to be recorded while the float rung ran."""
    moments = [Moment(-1)]
    with path.open(encoding="utf-8-sig", errors="replace") as lines:
        for number, line in enumerate(lines, 1):
            if not line.strip() or (moments[1:] and not line.endswith("\n") and not line.endswith("}")):
                continue  # a recording that was cut off ends in half a line
            try:
                reading = json.loads(line)
                at_s, celsius, available, percent = (
                    to_number(str(value))
                    for value in (
                        reading["time_s"],
                        reading["thermal"]["celsius"],
                        reading["memory"]["available_bytes"],
                        reading["battery"]["percent"],
                    )
                )
                plugged_in = percent is None or reading["battery"]["charging"] is True
            except (ValueError, LookupError, TypeError, RecursionError):
                at_s = None
            if at_s is None or at_s <= moments[-1].at_s:
                raise InputError(
                    f"{path}, line {number}: is not a later reading. Record with 'probe --watch --json'."
                )
            moment = replace(
                moments[-1], at_s=at_s, plugged_in=plugged_in, battery_percent=within(percent, 0, 100)
            )
            if (celsius := within(celsius, -40, 150)) is not None:
                moment = replace(moment, ambient_celsius=celsius - float_warming_celsius)
            moments.append(
                moment if available is None else replace(moment, free_bytes=available + float_bytes)
            )
    return tuple(moments[1:])
