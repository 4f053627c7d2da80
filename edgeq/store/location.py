"""Where the store is, and which names may go in it."""

from __future__ import annotations

import os
import re
from pathlib import Path

from edgeq.errors import InputError

SYSTEM_STATE_DIR = Path("/var/lib/edgeq")
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")


def default_state_dir() -> Path:
    if chosen := os.environ.get("EDGEQ_STATE_DIR"):
        return Path(chosen)
    if SYSTEM_STATE_DIR.is_dir():
        return SYSTEM_STATE_DIR
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "edgeq"


def is_local_name(text: object) -> bool:
    """Whether this can name a model, a variant or a profile, and so cannot be a path."""
    return isinstance(text, str) and _NAME.fullmatch(text) is not None


def parse_local_name(text: str, role: str = "name a model") -> str:
    if not is_local_name(text):
        raise InputError(
            f"'{text[:70]}' cannot {role}. Use up to 64 letters, digits, '.', '-' and '_', "
            "starting with a letter or digit."
        )
    return text
