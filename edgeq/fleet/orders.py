"""What an operator may order: the table of commands, and the desired state."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated

from edgeq.fleet.sent_options import flags_beyond, options_from_json, options_to_json
from edgeq.fleet.wire import PICTURES_PROTOCOL, SHA256, Document, Name, require
from edgeq.options.groups import SampleOptions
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
SUFFIXES = (".tflite", ".onnx", ".npz", ".npy")
MAX_MODELS = 32
MAX_WITHDRAWN = 32
MAX_SETTINGS = 96
MAX_SMALLER_MODELS = 4
MAX_LABEL = 80
MAX_PROFILE_BYTES = 8000
PIN, REMOVAL, PROFILE, STRATEGY = "pin", "removal", "profile", "strategy"  # the kinds of setting
# A release's statuses on a device.
PASSED = ("ready", "switching")  # its gates
RUNNING = ("probation", "live")
GIVEN_UP = ("rejected", "failed", "reverted", "stuck")  # only a new release takes its place

_RUNG_PREFIX = re.compile(r"[a-z0-9_]{1,24}")

LocalName = Annotated[str, is_local_name]


def usage(command: str) -> str:
    words = (f"[{name[:-1].upper()}]" if name.endswith("?") else name.upper() for name in COMMANDS[command])
    return " ".join((command, *words))


def names_in(kind: str, argument: str) -> list[str]:
    """A rung joins two names, as in int8@gpu."""
    return argument.split("@", 1) if kind == "variant" else [argument]


def takes(command: str, arguments: Sequence[str]) -> bool:
    names = COMMANDS[command]
    required = sum(not name.endswith("?") for name in names)
    parts = (part for pair in zip(names, arguments, strict=False) for part in names_in(*pair))
    return required <= len(arguments) <= len(names) and all(map(is_local_name, parts))


@dataclass(frozen=True)
class Command:
    id: Name
    counter: int
    command: str
    arguments: tuple[str, ...]
    epoch: str = ""

    def __post_init__(self) -> None:
        require(self.command not in COMMANDS or takes(self.command, self.arguments))


@dataclass(frozen=True)
class Blob:
    sha256: Annotated[str, SHA256.fullmatch]
    bytes: int
    suffix: str

    def __post_init__(self) -> None:
        require(self.bytes > 0 and self.suffix in SUFFIXES)

    @property
    def file_name(self) -> str:
        return self.sha256 + self.suffix


@dataclass(frozen=True)
class Gates:
    """What a device must measure for itself before it switches."""

    min_quality: float = 0.95
    max_latency_ms: float | None = None
    max_slowdown: float | None = 2.0  # against the model that is live


@dataclass(frozen=True)
class Probation:
    """What the applications must show after the switch, or the device goes back."""

    seconds: float = 60.0
    max_errors: float = 0.05  # the share of calls that may raise, on top of the share that did before


@dataclass(frozen=True)
class DesiredRelease:
    """A model with its samples and options."""

    id: Name
    name: LocalName
    model: Blob
    data: Blob | None = None
    gates: Gates = Gates()
    label: str | None = None
    options: SampleOptions = field(default_factory=SampleOptions, metadata={"read": options_from_json})
    eval: Blob | None = None
    also: dict[str, Blob] = field(default_factory=dict, hash=False)
    probation: Probation | None = None
    # The same samples as `data` and `eval`, in far fewer bytes, for a device that can read them.
    data_pictures: Blob | None = None
    eval_pictures: Blob | None = None

    def __post_init__(self) -> None:
        require(len(self.also) <= MAX_SMALLER_MODELS and all(map(_RUNG_PREFIX.fullmatch, self.also)))
        require(len(self.label or "") <= MAX_LABEL)

    @property
    def content(self) -> object:
        """Releases that are alike in this are one and the same in a device's store."""
        return self.name, self.model, self.data, self.eval, self.also, self.options

    @property
    def blobs(self) -> list[Blob]:
        samples = (self.data, self.eval, self.data_pictures, self.eval_pictures)
        return list(dict.fromkeys(filter(None, (self.model, *samples, *self.also.values()))))

    def as_fetched(self, protocol: int) -> DesiredRelease:
        """With only the form of its samples that a device of this protocol takes."""
        plain = replace(self, data_pictures=None, eval_pictures=None)
        if protocol < PICTURES_PROTOCOL:
            return plain
        return replace(plain, data=self.data_pictures or self.data, eval=self.eval_pictures or self.eval)

    def beyond(self, protocol: int) -> str | None:
        """What a device of this protocol would refuse, or would leave out in silence."""
        since_second = {
            "ONNX": self.model.suffix == ".onnx",
            "--also": self.also,
            "samples that are split for validation": self.eval,
        }
        features = [feature for feature, is_used in since_second.items() if is_used and protocol < 2]
        return next(iter(features + flags_beyond(protocol, self.options)), None)

    def to_json(self) -> Document:
        return vars(self) | options_to_json(self.options)


@dataclass(frozen=True)
class Setting:
    """A pin, a removal, the profile or the strategy. A pin with no value lifts the pin."""

    id: Name  # of the change that made it
    kind: LocalName
    model: LocalName | None = None
    value: str | None = None
    document: str | None = None  # of a profile that is not bundled

    def __post_init__(self) -> None:
        require(self.model or self.kind not in (PIN, REMOVAL))
        if self.value is not None or self.kind in (PROFILE, STRATEGY):
            names = names_in("variant" if self.kind == PIN else "name", self.value or "")
            require(all(map(is_local_name, names)))
        require(len(self.document or "") <= MAX_PROFILE_BYTES)

    @property
    def subject(self) -> tuple[str, str | None]:
        """A later setting of the same subject replaces this one."""
        return self.kind, self.model

    def unpinning(self) -> Setting:
        """One that lifts the pin of this one's model."""
        return Setting(f"{self.id}-unpin", PIN, self.model)


def setting_for(
    identity: str, command: str, words: Sequence[str], document: str | None = None
) -> Setting | None:
    """The setting that a command stands for, if it stands for one."""
    if command in ("pin", "unpin"):
        return Setting(identity, PIN, *words)
    if command == "remove":
        return Setting(identity, REMOVAL, words[0])
    kind = {"set-profile": PROFILE, "set-strategy": STRATEGY}.get(command)
    return Setting(identity, kind, None, words[0], document) if kind else None


@dataclass(frozen=True)
class Desired:
    """Models that it does not name are left alone."""

    revision: int = 0
    releases: tuple[DesiredRelease, ...] = ()
    withdrawn: tuple[Name, ...] = ()  # halted or rolled back: a device that took one goes back
    profile: LocalName | None = None  # the first protocol's only setting
    settings: tuple[Setting, ...] = ()
    fallbacks: tuple[DesiredRelease, ...] = ()  # for a device that gives a release up and has no model

    def __post_init__(self) -> None:
        require(len(self.releases) <= MAX_MODELS and len(self.fallbacks) <= MAX_MODELS)
        require(len(self.withdrawn) <= MAX_WITHDRAWN and len(self.settings) <= MAX_SETTINGS)

    def pin_of(self, name: str) -> str | None:
        return next((each.value for each in self.settings if each.subject == (PIN, name)), None)
