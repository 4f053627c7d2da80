"""Errors that a user sees. Each message names the cause and the fix in a line or two."""

from __future__ import annotations


class EdgeqError(Exception):
    """The work failed."""

    exit_code = 1
    warnings: tuple[object, ...] = ()  # notes on the inputs that may explain it


class InputError(EdgeqError, ValueError):
    """A file, option or argument cannot be used as given."""

    exit_code = 2


class TargetError(EdgeqError):
    """The quality floor or the size limit cannot be met."""

    exit_code = 3


def error_for(exit_code: int, message: str) -> EdgeqError:
    """Rebuild an error that crossed a process boundary."""
    return {2: InputError, 3: TargetError}.get(exit_code, EdgeqError)(message)


def suggest(word: str, known: list[str] | tuple[str, ...]) -> str:
    """A sentence that names the nearest known word, or lists them all."""
    from difflib import get_close_matches

    spellings = {each.lower(): each for each in known}
    nearest = get_close_matches(word.lower(), spellings, n=1)
    return f"Did you mean '{spellings[nearest[0]]}'?" if nearest else f"Choose from: {', '.join(known)}."
