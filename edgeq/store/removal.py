"""A model may be removed or replaced while another process works on it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from edgeq.errors import EdgeqError
from edgeq.store.checksummed import Damaged
from edgeq.store.store import Store


class Removed(EdgeqError):
    def __init__(self, name: str) -> None:
        super().__init__(f"'{name}' was removed or replaced while it was being built. See 'edgeq status'.")


@contextmanager
def noticing_removal(store: Store, name: str) -> Iterator[None]:
    """Say so, in place of a complaint about whichever of its files was missed first."""
    try:
        yield
    except FileNotFoundError as error:
        paths = filter(None, (error.filename, error.filename2))
        if any(Path(str(path)).is_relative_to(store.folder(name)) for path in paths):
            raise Removed(name) from None
        raise
    except Damaged as error:
        if error.path.parent.exists():
            raise
        raise Removed(name) from None
