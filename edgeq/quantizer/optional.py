"""Passes that only improve a result, and that a model can do without."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from edgeq.errors import EdgeqError
from edgeq.notes import Note, note
from edgeq.runtime.interpreter import ModelRefused

SKIPPED = "The optional pass '{name}' failed on this model ({cause}), and was skipped. Please report this."
SURVIVED: type[Exception] = Exception  # the tests narrow it, so that a mistake in a pass fails them


class OptionalPasses:
    def __init__(self) -> None:
        self.skipped: dict[str, Note] = {}

    @contextmanager
    def trying(self, name: str) -> Iterator[None]:
        """The result is verified all the same. Bad input and a lack of memory still end the job."""
        try:
            yield
        except SURVIVED as error:
            if isinstance(error, EdgeqError | MemoryError | OSError) and not isinstance(error, ModelRefused):
                raise
            cause = f"{type(error).__name__}: {str(error)[:120]}"
            self.skipped[name] = note("pass_skipped", SKIPPED, name=name, cause=cause)
