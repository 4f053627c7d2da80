"""The options of `fleet deploy`."""

from __future__ import annotations

from dataclasses import dataclass

from edgeq.errors import InputError
from edgeq.fleet.orders import MAX_LABEL, Gates, Probation
from edgeq.options.declaring import option, switch
from edgeq.options.groups import SampleOptions
from edgeq.units import above_zero, parse_fraction, parse_milliseconds, parse_quantity, parse_seconds


def _parse_label(text: str) -> str:
    if not (0 < len(text) <= MAX_LABEL and text.isprintable()):
        raise InputError(f"A label is one line of 1 to {MAX_LABEL} characters. Give another.")
    return text


def _parse_waves(text: str) -> tuple[float, ...]:
    waves = tuple(parse_quantity(part, {"": 1.0, "%": 1.0}, "1,10,100") for part in text.split(","))
    if waves[0] <= 0 or waves[-1] != 100 or list(waves) != sorted(set(waves)):
        raise InputError(f"'{text[:40]}' must be percentages that rise to 100. Write it like 1,10,100.")
    return waves


def _parse_slowdown(text: str) -> float | None:
    if text.lower() == "off":
        return None
    if (factor := parse_quantity(text, {"": 1.0, "x": 1.0}, "1.5 or off")) <= 0:
        raise InputError(f"'{text}' is not above zero. Write it like 1.5 or off.")
    return factor


def _parse_probation(text: str) -> float:
    return 0.0 if text.lower() == "off" else parse_seconds(text)


@dataclass(frozen=True, kw_only=True)
class DeployOptions(SampleOptions):
    label: str | None = option(
        None, _parse_label, "TEXT", "what 'list' calls this release (default: the file's name)"
    )
    waves: tuple[float, ...] = option(
        (1, 10, 100),
        _parse_waves,
        "WAVES",
        "the percentage of devices reached after each wave (default: 1,10,100)",
    )
    min_quality: float = option(
        Gates.min_quality,
        parse_fraction,
        "Q",
        "what the quantized model must keep on each device (default: 0.95)",
    )
    max_latency: float | None = option(None, parse_milliseconds, "MS", "the most it may take")
    max_slowdown: float | None = option(
        Gates.max_slowdown,
        _parse_slowdown,
        "TIMES",
        "how much slower than the live model it may be, or 'off' (default: 2)",
    )
    probation: float = option(
        Probation.seconds,
        _parse_probation,
        "TIME",
        "how long each device watches its application after the switch, or 'off' (default: 1 min)",
    )
    max_errors: float = option(
        Probation.max_errors,
        parse_fraction,
        "SHARE",
        "of the application's calls in that time, beyond those that failed before (default: 5%)",
    )
    max_failures: float = option(
        0.05,
        parse_fraction,
        "SHARE",
        "halt when more of the devices reached so far fail (default: 5%)",
    )
    timeout: float = option(
        1800.0,
        above_zero(parse_seconds),
        "TIMEOUT",
        "for each wave; a device that is not done by then counts as failed (default: 30 min)",
    )
    profile: str | None = option(None, str, "NAME|FILE", "set it once every wave has passed")
    pause: bool = switch("stop after each wave, until 'edgeq fleet approve'")
    dry_run: bool = switch("check the files and show the waves; send nothing")
