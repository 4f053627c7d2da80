"""The graphs of a loaded model that can be called."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from edgeq.errors import InputError, suggest
from edgeq.formats.port import Port

Arrays = list[NDArray[Any]]


@dataclass(frozen=True)
class EntryPoint:
    """A graph that can be called. Each port's first alias is its name in the signature."""

    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    is_main: bool = True

    def real_values(self, outputs: Arrays) -> Arrays:
        return [port.decode(values) for port, values in zip(self.outputs, outputs, strict=True)]


@dataclass(frozen=True)
class Structure:
    main: EntryPoint
    signatures: dict[str, EntryPoint] = field(default_factory=dict)
    has_state: bool = False

    def entry_point(self, signature: str | None) -> EntryPoint:
        if signature is None:
            return self.main
        if signature not in self.signatures:
            known = list(self.signatures)
            hint = suggest(str(signature), known) if known else "It has none: name none."
            raise InputError(f"The model has no signature '{str(signature)[:40]}'. {hint}")
        return self.signatures[signature]


def carries_state(inputs: Sequence[Port] | Arrays, outputs: Sequence[Port] | Arrays) -> bool:
    """Whether an output looks like the next call's input, as a recurrent model's state does."""
    if len(inputs) < 2 or len(outputs) < 2:
        return False
    given = {(each.shape, each.dtype) for each in outputs}
    return any((each.shape, each.dtype) in given for each in inputs)
