"""Profiles as YAML files, which may extend each other."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from edgeq.bundled import bundled_folder
from edgeq.card import PRECISIONS
from edgeq.device.snapshot import Snapshot
from edgeq.documents import read_document
from edgeq.errors import InputError, suggest
from edgeq.options.groups import EFFORTS
from edgeq.policy.profile import PREFERENCES, STRATEGIES, Profile
from edgeq.units import (
    between,
    one_of,
    parse_bytes,
    parse_celsius,
    parse_charge,
    parse_fraction,
    parse_integer,
    parse_milliseconds,
    parse_seconds,
    parse_time_of_day,
)

FORMAT_VERSION = 1
MAX_EXTENDS = 8
PLATFORM_PROFILES = {"android": "termux", "jetson": "jetson", "raspberry-pi": "raspberry-pi"}


def _or_off(parse: Callable[[str], float]) -> Callable[[str], float | None]:
    """`off` takes away a goal of the profile that this one extends."""
    return lambda text: None if text.strip().lower() in ("off", "no", "false", "none") else parse(text)


def _parse_battery_life(text: str) -> float:
    if not 60 <= (seconds := parse_seconds(text)) <= 366 * 86400:
        raise InputError(f"'{text}' is not between a minute and a year. Write it with its unit, like 8h.")
    return seconds


# Section ("" is the top level) -> key -> the profile's field and its parser.
KEYS: dict[str, dict[str, tuple[str, Callable[[str], Any]]]] = {
    "": {
        "strategy": ("strategy", one_of(*STRATEGIES)),
        "prefer": ("prefer", one_of(*PREFERENCES)),
        "poll": ("poll_s", between(0.001, 3600, parse_seconds)),
        "min_quality": ("min_quality", parse_fraction),
        "target_quality": ("target_quality", parse_fraction),
        "latency_budget": ("latency_budget_ms", parse_milliseconds),
        "dwell": ("dwell_s", parse_seconds),
        "switches_per_hour": ("switches_per_hour", between(1, 1e9, parse_integer)),
        "hysteresis": ("hysteresis", parse_fraction),
    },
    "thermal": {
        "limit": ("thermal_limit_celsius", between(20, 150, parse_celsius)),
        "hold": ("thermal_hold_celsius", _or_off(between(20, 150, parse_celsius))),
        "margin": ("thermal_margin_celsius", between(1, 60, parse_celsius)),
        "lookahead": ("thermal_lookahead_s", between(0, 3600, parse_seconds)),
        "skin_limit": ("skin_limit_celsius", between(20, 150, parse_celsius)),
    },
    "battery": {
        "low": ("battery_low_percent", parse_charge),
        "critical": ("battery_critical_percent", parse_charge),
        "last_for": ("battery_last_for_s", _or_off(_parse_battery_life)),
        "last_until": ("battery_last_until_s", _or_off(parse_time_of_day)),
    },
    "memory": {"low": ("memory_low_bytes", parse_bytes), "critical": ("memory_critical_bytes", parse_bytes)},
    "build": {
        "effort": ("build_effort", one_of(*EFFORTS)),
        "min_battery": ("build_battery_percent", parse_charge),
    },
}
OTHER_KEYS = {"": ("version", "extends", *filter(None, KEYS)), "build": ("precisions",)}


def bundled_profiles() -> list[str]:
    return sorted(path.stem for path in bundled_folder("profiles").glob("*.yaml"))


def profile_for(snapshot: Snapshot) -> str:
    """The bundled profile that suits a device whose owner named none."""
    on_arm = (snapshot.cpu.model or "").lower().startswith("arm")
    if snapshot.platform != "android" and on_arm and snapshot.battery.percent is not None:
        return "solar"
    return PLATFORM_PROFILES.get(snapshot.platform, "adaptive")


def load_profile(reference: str, folder: Path = Path()) -> Profile:
    """A bundled profile by name, or a file by its path from `folder`."""
    return _load(_locate(reference, folder), ())


def _locate(reference: str, folder: Path) -> Path:
    names = bundled_profiles()
    if (name := reference.strip().lower().replace("_", "-")) in names:
        return bundled_folder("profiles") / f"{name}.yaml"
    path = folder / os.path.expanduser(reference)
    if "/" not in reference and "." not in reference and not os.path.isfile(path):
        raise InputError(f"'{reference[:40]}' is not a profile. {suggest(reference[:40], names)}")
    return path


def _load(path: Path, extended_by: tuple[Path, ...]) -> Profile:
    document = read_document(path)
    document.require_version(FORMAT_VERSION)
    changes: dict[str, Any] = {"name": path.stem}
    for name, keys in KEYS.items():
        section = (document.section(name) if name else document).allow(*keys, *OTHER_KEYS.get(name, ()))
        changes |= {
            field: section.require(key, parse) for key, (field, parse) in keys.items() if key in section
        }
    if "precisions" in (build := document.section("build")):
        changes["build_precisions"] = tuple(build.each("precisions", one_of(*PRECISIONS)))
    goals = [key for key in ("battery_last_for_s", "battery_last_until_s") if changes.get(key) is not None]
    if len(goals) == 2:
        raise document.error("battery", "battery: 'last_for' and 'last_until' are both set. Keep one.")
    if goals:  # either one replaces the other in the profile that is extended
        changes = {"battery_last_for_s": None, "battery_last_until_s": None} | changes
    base = Profile()
    if parent := document.get("extends", lambda text: _locate(text, path.parent), None):
        chain = (*extended_by, path.resolve())
        if parent.resolve() in chain or len(chain) > MAX_EXTENDS:
            raise document.error(
                "extends", f"profiles extend in a circle, or over {MAX_EXTENDS} deep. Cut it."
            )
        base = _load(parent, chain)
    profile = replace(base, **changes)
    for name, low, critical in (
        ("battery", profile.battery_low_percent, profile.battery_critical_percent),
        ("memory", profile.memory_low_bytes, profile.memory_critical_bytes),
    ):
        if critical >= low:
            raise document.error(name, f"{name}: 'critical' must be below 'low'. Set both.")
    return profile
