"""Numbers and words as people type them, and as they like to read them."""

from __future__ import annotations

import math
import re
from collections.abc import Callable

from edgeq.errors import InputError, suggest

_QUANTITY = re.compile(r"([+-]?[\d.,_]+(?:e[+-]?\d+)?)\s*(\D*)", re.ASCII)
_BYTES = {"": 1.0, "b": 1.0, "bytes": 1.0} | {
    prefix + suffix: float(base**power)
    for power, prefix in enumerate("kmgt", start=1)
    for suffix, base in (("", 1000), ("b", 1000), ("ib", 1024))
}
_SECONDS = {
    unit: seconds
    for seconds, units in (
        (0.001, ("ms",)),
        (1.0, ("", "s", "sec", "secs", "second", "seconds")),
        (60.0, ("m", "min", "mins", "minute", "minutes")),
        (3600.0, ("h", "hr", "hrs", "hour", "hours")),
        (86400.0, ("d", "day", "days")),
    )
    for unit in units
}
_DURATION_PART = re.compile(r"(\d[\d.,]*) ?([a-z]+),? ?", re.ASCII)
_DURATION_EXAMPLE = "30s, 5 min or 8h30m"
_HERTZ = {"": 1.0, "hz": 1.0, "fps": 1.0, "/s": 1.0, "/min": 1 / 60, "/h": 1 / 3600}
_TIME_OF_DAY = re.compile(r"(\d{1,2})[:.]([0-5]\d)(?::([0-5]\d))? ?(am|pm)?", re.ASCII)
# A comma needs its space, as 2,560 is one number.
_IMAGE_SIZE = re.compile(r"(\d{1,12})(?:(?: ?[x×*] ?|,? )(\d{1,12}))?", re.ASCII)
_FLAGS = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)

MAX_INPUT_PIXELS = 4096 * 4096

Parse = Callable[[str], float]


def parse_quantity(text: str, units: dict[str, float], example: str) -> float:
    """A number with a decimal point or comma, times the factor of its (lower-case) unit."""
    match = _QUANTITY.fullmatch(" ".join(text.lower().split()))
    if match and match[2] in units:
        digits = match[1]
        if re.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}", digits):
            raise InputError(
                f"'{text}' is ambiguous. Write {digits.replace(',', '')} or {digits.replace(',', '.')}."
            )
        try:
            value = float(digits.replace(",", ".")) * units[match[2]]
        except ValueError:
            value = math.nan
        if math.isfinite(value):
            return value
    raise InputError(f"'{text[:40]}' is not understood. Write it like {example}.")


def parse_number(text: str) -> float:
    return parse_quantity(text, {"": 1.0}, "12 or 0.5")


def parse_integer(text: str) -> int:
    value = parse_quantity(text, {"": 1.0}, "12")
    if not value.is_integer():
        raise InputError(f"'{text}' is not a whole number. Write it like 12.")
    return int(value)


def parse_fraction(text: str) -> float:
    value = parse_quantity(text, {"": 1.0, "%": 0.01}, "0.9 or 90%")
    if not 0 <= value <= 1:
        raise InputError(f"'{text}' is not between 0 and 1. Write it like 0.9 or 90%.")
    return round(value, 12)


def parse_scale(text: str) -> float:
    return between(0.25, 1, parse_fraction)(text)


def parse_image_size(text: str) -> tuple[int, int]:
    """The width and the height. One number is a square."""
    match = _IMAGE_SIZE.fullmatch(" ".join(text.lower().split()))
    if not match:
        raise InputError(f"'{text[:40]}' is not a width and a height. Write it like 640x480.")
    width, height = int(match[1]), int(match[2] or match[1])
    if min(width, height) < 2 or width * height > MAX_INPUT_PIXELS:
        raise InputError(
            f"{width}x{height} is out of range. Give 2 or more a side, and up to {MAX_INPUT_PIXELS:,} pixels."
        )
    return width, height


def parse_bytes(text: str) -> int:
    value = round(parse_quantity(text, _BYTES, "2MB, 512 MiB or 40000"))
    if value <= 0:
        raise InputError(f"'{text}' is not a size above zero. Write it like 2MB.")
    return value


def _duration_parts(text: str) -> list[str]:
    """'8h 30m' has two. They count only if each has a unit, and one smaller than the last."""
    rest, parts, last_unit_s = " ".join(text.lower().split()), [], math.inf
    while (match := _DURATION_PART.match(rest)) and _SECONDS.get(match[2], math.inf) < last_unit_s:
        parts.append(match[1] + match[2])
        rest, last_unit_s = rest[match.end() :], _SECONDS[match[2]]
    return parts if len(parts) > 1 and not rest else [text]


def parse_seconds(text: str) -> float:
    value = sum(parse_quantity(part, _SECONDS, _DURATION_EXAMPLE) for part in _duration_parts(text))
    if value < 0:
        raise InputError(f"'{text}' is negative. Write it like 30s.")
    return value


def parse_hertz(text: str) -> float:
    return between(0, 1e6, lambda text: parse_quantity(text, _HERTZ, "2/s, 2 Hz or 6/min"))(text)


def parse_time_of_day(text: str) -> float:
    """Seconds from midnight."""
    if match := _TIME_OF_DAY.fullmatch(" ".join(text.lower().split())):
        hour, minute, second, half = int(match[1]), int(match[2]), int(match[3] or 0), match[4]
        if half and 1 <= hour <= 12:
            return (hour % 12 + (12 if half == "pm" else 0)) * 3600.0 + minute * 60 + second
        if not half and (hour < 24 or (hour, minute, second) == (24, 0, 0)):
            return hour % 24 * 3600.0 + minute * 60 + second
    raise InputError(f"'{text[:40]}' is not a time of day. Write it like 06:30 or 18:00.")


def above_zero(parse: Parse) -> Parse:
    def checked(text: str) -> float:
        if (value := parse(text)) <= 0:
            raise InputError(f"'{text}' is not above zero. Give a larger value.")
        return value

    return checked


def between(low: float, high: float, parse: Parse) -> Parse:
    def checked(text: str) -> float:
        if not low <= (value := parse(text)) <= high:
            raise InputError(f"'{text}' is out of range. Choose from {low:g} to {high:g}.")
        return value

    return checked


def spelling(key: str) -> str:
    return key.strip().lower().replace("-", "_").replace(" ", "_")


def one_of(*choices: str) -> Callable[[str], str]:
    """A parser for a word from a fixed list, in any letter case."""
    by_spelling = {spelling(choice): choice for choice in choices}

    def parse(text: str) -> str:
        if spelling(text) not in by_spelling:
            raise InputError(f"'{text[:40]}' is not known. {suggest(text[:40], choices)}")
        return by_spelling[spelling(text)]

    return parse


def parse_celsius(text: str) -> float:
    return parse_quantity(text, dict.fromkeys(("", "c", "°c", "° c", "°"), 1.0), "75 or 75 °C")


def parse_milliseconds(text: str) -> float:
    return between(1e-6, 1e7, lambda text: parse_quantity(text, {"": 1, "ms": 1, "s": 1000}, "30 ms"))(text)


def parse_charge(text: str) -> float:
    percent = between(0, 100, lambda text: parse_quantity(text, {"": 1.0, "%": 1.0}, "20%"))(text)
    if 0 < percent < 1 and "%" not in text:
        raise InputError(f"'{text}' is ambiguous. Write {percent * 100:g}% or {percent:g}%.")
    return percent


def parse_flag(text: str) -> bool:
    try:
        return _FLAGS[text.strip().lower()]
    except KeyError:
        raise InputError(f"'{text[:40]}' is neither on nor off. Write true or false.") from None


def format_bytes(count: float) -> str:
    for unit, size in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if abs(count) >= size * 0.9995:
            return f"{count / size:.3g} {unit}"
    return f"{count:.0f} B"


def format_duration(seconds: float) -> str:
    """As a profile takes it."""
    for unit, size in (("h", 3600), ("min", 60), ("s", 1)):
        if abs(seconds) >= size:
            return f"{round(seconds / size, 1):g} {unit}"
    return f"{seconds * 1000:.0f} ms"


def format_time_of_day(seconds: float) -> str:
    return f"{seconds // 3600 % 24:02.0f}:{seconds % 3600 // 60:02.0f}"


def format_shape(shape: tuple[int, ...], free_axes: tuple[int, ...] = ()) -> str:
    return "×".join("?" if axis in free_axes else str(size) for axis, size in enumerate(shape)) or "a scalar"


def parse_address(text: str) -> tuple[str, int]:
    """A host and a port to listen on. With no host it is loopback."""
    match = re.fullmatch(r"(?:([^/]*):)?([0-9]{1,5})", text)
    if not match or int(match[2]) > 65535:
        raise InputError(f"'{text[:40]}' is not an address. Write PORT or HOST:PORT.")
    return (match[1] or "127.0.0.1").strip("[]"), int(match[2])
