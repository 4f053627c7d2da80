"""What the server and a worker say to each other. The bodies go through memory that both have mapped."""

from __future__ import annotations

from dataclasses import dataclass, field

MOST_BODY_BYTES = 64_000_000


@dataclass(frozen=True)
class Order:
    deadline_s: float = 0.0  # by time.monotonic, until which a goal may hold it back


@dataclass(frozen=True)
class Describe(Order):
    """The model's ports, as JSON."""


@dataclass(frozen=True)
class Infer(Order):
    json_bytes: int = 0
    client: str = ""


@dataclass(frozen=True)
class Detect(Order):
    shape: tuple[int, ...] = ()
    dtype: str = ""
    first_class: int = 0
    metadata: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Done:
    part_bytes: tuple[int, ...] = ()  # of the reply's parts, which follow each other in the shared memory
    waited_s: float = 0.0
    has_state: bool = False
