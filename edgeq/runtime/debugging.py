"""What is shown of a failure, with and without EDGEQ_DEBUG."""

from __future__ import annotations

import os


def debug_traceback() -> str:
    """Of the exception that is being handled. Empty unless the user asked for it."""
    if os.environ.get("EDGEQ_DEBUG", "0") in ("", "0"):
        return ""
    import traceback  # it would slow every command's start

    return traceback.format_exc()


def unexpected(error: Exception) -> str:
    return f"Unexpected failure: {repr(error)[:300]}. Please report it, with what EDGEQ_DEBUG=1 prints."
