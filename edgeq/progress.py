"""How far long work has come."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Progress:
    stage: str
    done: int = 0
    total: int = 0  # 0 where the stage's length is not known
    paused: bool = False  # the stage then says why
