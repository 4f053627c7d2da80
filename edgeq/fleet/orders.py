"""What an operator may order: the table of commands, and a release."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any

from edgeq.fleet.actions import Document
from edgeq.fleet.wire import SHA256, Rejected, dig, is_name, need
from edgeq.store.location import is_local_name

# Each command's arguments; '?' marks an optional one. Every argument is a name, never a path.
COMMANDS: dict[str, tuple[str, ...]] = {
    "probe": (),
    "diagnostics": (),
    "requantize": ("model", "precision?"),
    "benchmark": ("model",),
    "pin": ("model", "variant"),
    "unpin": ("model",),
    "set-profile": ("profile",),
    "set-strategy": ("strategy",),
    "rollback": ("model",),
    "remove": ("model",),
    "cancel": (),
}
SUFFIXES = (".tflite", ".npz", ".npy")
MAX_MODELS = 32
MAX_WITHDRAWN = 32


def usage(command: str) -> str:
    words = (f"[{name[:-1].upper()}]" if name.endswith("?") else name.upper() for name in COMMANDS[command])
    return " ".join((command, *words))


def names_in(kind: str, argument: object) -> list[Any]:
    """A rung joins two names, as in int8@gpu."""
    return argument.split("@", 1) if kind == "variant" and isinstance(argument, str) else [argument]


def takes(command: str, arguments: list[Any]) -> bool:
    names = COMMANDS[command]
    required = sum(not name.endswith("?") for name in names)
    parts = (part for pair in zip(names, arguments, strict=False) for part in names_in(*pair))
    return required <= len(arguments) <= len(names) and all(map(is_local_name, parts))


@dataclass(frozen=True)
class Blob:
    sha256: str
    bytes: int
    suffix: str

    @property
    def file_name(self) -> str:
        return self.sha256 + self.suffix

    @classmethod
    def from_json(cls, document: object) -> Blob:
        blob = cls(need(document, str, "sha256"), need(document, int, "bytes"), need(document, str, "suffix"))
        if not SHA256.fullmatch(blob.sha256) or blob.bytes <= 0 or blob.suffix not in SUFFIXES:
            raise Rejected("malformed")
        return blob


@dataclass(frozen=True)
class Gates:
    """What a device must measure for itself before it switches."""

    min_quality: float = 0.95
    max_latency_ms: float | None = None
    max_slowdown: float | None = 2.0  # against the model that is live


@dataclass(frozen=True)
class Release:
    id: str
    name: str
    model: Blob
    data: Blob | None
    gates: Gates

    @property
    def blobs(self) -> list[Blob]:
        return [self.model, self.data] if self.data else [self.model]

    def to_json(self) -> Document:
        return asdict(self)

    @classmethod
    def from_json(cls, document: object) -> Release:
        data = dig(document, dict, "data")
        gates = Gates(
            need(document, float, "gates", "min_quality"),
            dig(document, float, "gates", "max_latency_ms"),
            dig(document, float, "gates", "max_slowdown"),
        )
        identity, name = need(document, str, "id"), need(document, str, "name")
        if not is_name(identity) or not is_local_name(name):
            raise Rejected("malformed")
        model = Blob.from_json(dig(document, dict, "model"))
        return cls(identity, name, model, None if data is None else Blob.from_json(data), gates)


@dataclass(frozen=True)
class Desired:
    """Models that it does not name are left alone."""

    revision: int = 0
    releases: tuple[Release, ...] = ()
    withdrawn: tuple[str, ...] = ()  # halted releases: a device that took one goes back
    profile: str | None = None

    def to_json(self) -> Document:
        releases = [release.to_json() for release in self.releases]
        return {**asdict(self), "releases": releases, "withdrawn": list(self.withdrawn)}

    @classmethod
    def from_json(cls, document: object) -> Desired:
        releases, withdrawn = need(document, list, "releases"), need(document, list, "withdrawn")
        profile = dig(document, str, "profile")
        if (
            len(releases) > MAX_MODELS
            or len(withdrawn) > MAX_WITHDRAWN
            or not all(map(is_name, withdrawn))
            or not (profile is None or is_local_name(profile))
        ):
            raise Rejected("malformed")
        revision = need(document, int, "revision")
        return cls(revision, tuple(map(Release.from_json, releases)), tuple(withdrawn), profile)
