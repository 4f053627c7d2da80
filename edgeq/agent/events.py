"""What the agent tells the log and the fleet."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

Event = dict[str, object]
Report = Callable[[Event], None]


def event(kind: str, model: str | None, message: object, **details: Any) -> Event:
    return {"kind": kind, "message": str(message)} | ({"model": model} if model else {}) | details
