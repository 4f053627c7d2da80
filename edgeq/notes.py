"""What the user is told beside a result."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace


@dataclass(frozen=True)
class Note:
    """Programs read `kind` and `fields`. The sentence is for people, and may change."""

    kind: str
    text: str
    fields: Mapping[str, object] = field(default_factory=dict, compare=False)
    is_warning: bool = False

    def __str__(self) -> str:
        return f"Warning: {self.text}" if self.is_warning else self.text


def note(kind: str, template: str, **fields: object) -> Note:
    return Note(kind, template.format(**fields), fields)


def warning(kind: str, template: str, **fields: object) -> Note:
    return replace(note(kind, template, **fields), is_warning=True)
