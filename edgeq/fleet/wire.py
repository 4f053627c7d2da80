"""Topics, names, limits and the JSON envelope: what both ends agree on."""

from __future__ import annotations

import json
import math
import re
from dataclasses import dataclass, is_dataclass
from typing import Annotated, Any

from edgeq.errors import InputError
from edgeq.options.groups import SampleOptions

Document = dict[str, Any]  # JSON as it enters or leaves

VERSION = 1
# The options that an order may hold, each with the first protocol that has it.
OPTION_PROTOCOLS = {name: each.protocol for name, each in SampleOptions.declared().items() if each.protocol}
# Choices that came later than their option, as its name and the word, each with its first protocol.
WORD_PROTOCOLS = {
    (name, word): protocol
    for name, each in SampleOptions.declared().items()
    for word, protocol in each.later_words.items()
}
PICTURES_PROTOCOL = 5  # the first in which samples may travel as pictures
# What a device understands within this version; the first edgeq did not say, and counts as 1.
PROTOCOL = max(PICTURES_PROTOCOL, *OPTION_PROTOCOLS.values(), *WORD_PROTOCOLS.values())
MAX_MESSAGE_BYTES = 120_000  # hosted brokers stop near 128 KB
CHUNK_BYTES = 64 * 1024
WINDOW_CHUNKS = 8
MAX_TEXT = 500
SHARED_CHUNKS = "_shelf"  # where a device's id goes, for chunks that all devices share; no id starts with '_'

# No dots: NATS refuses them in a topic.
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}")
SHA256 = re.compile(r"[0-9a-f]{64}")


class Rejected(Exception):
    """A message that is not obeyed. `reason` names the counter that it adds to."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason


def require(condition: object) -> None:
    if not condition:
        raise Rejected("malformed")


def is_name(text: object) -> bool:
    """Whether this can name a fleet, a device, a tag or a change."""
    return isinstance(text, str) and _NAME.fullmatch(text) is not None


Name = Annotated[str, is_name]


@dataclass(frozen=True)
class Chunk:
    """A part of a file, or with `want` a device's request for those parts."""

    sha256: str
    index: int = -1
    data: str = ""
    want: tuple[int, ...] | None = None


def parse_name(text: str) -> str:
    if not is_name(text):
        raise InputError(
            f"'{text[:70]}' cannot be a name. Use up to 64 letters, digits, '-' and '_', "
            "starting with a letter or digit."
        )
    return text


def topic(fleet: str, device: str, kind: str) -> str:
    return f"edgeq/v{VERSION}/{fleet}/{device}/{kind}"


def split_topic(name: str) -> tuple[str, str]:
    """The device and the kind of message."""
    levels = name.split("/")
    return (levels[3], levels[4]) if len(levels) > 4 else ("", "")


def chunk_topic(fleet: str, sha256: str, index: int) -> str:
    return topic(fleet, SHARED_CHUNKS, f"blob/{sha256}/{index}")


def chunk_count(size_bytes: int) -> int:
    return -(-size_bytes // CHUNK_BYTES)


def as_json(value: Any) -> object:
    """For `json.dumps` to call on what is not JSON as it stands."""
    if is_dataclass(value):
        return value.to_json() if hasattr(value, "to_json") else vars(value)
    return sorted(value) if isinstance(value, frozenset) else str(value)


def given_fields(record: object) -> Document:
    return {name: value for name, value in vars(record).items() if value is not None}


def encode(document: Document) -> bytes:
    versioned = {"v": VERSION, **document}
    try:
        return json.dumps(versioned, separators=(",", ":"), allow_nan=False, default=as_json).encode()
    except ValueError:  # a sensor's NaN goes out as unknown
        return encode(json.loads(json.dumps(document, default=as_json), parse_constant=lambda name: None))


def _finite(text: str) -> float:
    value = float(text)
    if not math.isfinite(value):
        raise ValueError(text)
    return value


_DECODER = json.JSONDecoder(parse_float=_finite, parse_constant=_finite)


def decode(payload: bytes) -> Document:
    if len(payload) > MAX_MESSAGE_BYTES:
        raise Rejected("oversized")
    try:
        document: Document = _DECODER.decode(payload.decode())
    except (ValueError, RecursionError):
        raise Rejected("malformed") from None
    require(isinstance(document, dict) and document.get("v") == VERSION)
    return document
