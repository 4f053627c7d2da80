"""What an operator may order: the table of commands, and the desired state."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from edgeq.fleet.actions import Document
from edgeq.fleet.sent_options import flags_beyond, options_from_json, options_to_json
from edgeq.fleet.wire import SHA256, Rejected, dig, is_name, need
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
class Probation:
    """What the applications must show after the switch, or the device goes back."""

    seconds: float = 60.0
    max_errors: float = 0.05  # the share of calls that may raise, on top of the share that did before


@dataclass(frozen=True)
class DesiredRelease:
    """A model with its samples and options."""

    id: str
    name: str
    model: Blob
    data: Blob | None
    gates: Gates
    label: str | None = None
    options: SampleOptions = field(default_factory=SampleOptions)
    eval: Blob | None = None
    also: dict[str, Blob] = field(default_factory=dict, hash=False)
    probation: Probation | None = None

    @property
    def blobs(self) -> list[Blob]:
        return list(dict.fromkeys(filter(None, (self.model, self.data, self.eval, *self.also.values()))))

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
        return asdict(self) | options_to_json(self.options)

    @classmethod
    def from_json(cls, document: object) -> DesiredRelease:
        def blob(key: str) -> Blob | None:
            found = dig(document, dict, key)
            return None if found is None else Blob.from_json(found)

        gates = Gates(
            need(document, float, "gates", "min_quality"),
            dig(document, float, "gates", "max_latency_ms"),
            dig(document, float, "gates", "max_slowdown"),
        )
        identity, name = need(document, str, "id"), need(document, str, "name")
        also = dig(document, dict, "also") or {}
        if (
            not is_name(identity)
            or not is_local_name(name)
            or len(also) > MAX_SMALLER_MODELS
            or not all(map(_RUNG_PREFIX.fullmatch, also))
        ):
            raise Rejected("malformed")
        probation = None
        if watch := dig(document, dict, "probation"):
            probation = Probation(need(watch, float, "seconds"), need(watch, float, "max_errors"))
        return cls(
            identity,
            name,
            Blob.from_json(dig(document, dict, "model")),
            blob("data"),
            gates,
            (dig(document, str, "label") or "")[:MAX_LABEL] or None,
            options_from_json(document),
            blob("eval"),
            {prefix: Blob.from_json(each) for prefix, each in also.items()},
            probation,
        )


@dataclass(frozen=True)
class Setting:
    """A pin, a removal, the profile or the strategy. A pin with no value lifts the pin."""

    id: str  # of the change that made it
    kind: str
    model: str | None = None
    value: str | None = None
    document: str | None = None  # of a profile that is not bundled

    @property
    def subject(self) -> tuple[str, str | None]:
        """A later setting of the same subject replaces this one."""
        return self.kind, self.model

    def unpinning(self) -> Setting:
        """One that lifts the pin of this one's model."""
        return Setting(f"{self.id}-unpin", PIN, self.model)

    @classmethod
    def from_json(cls, document: object) -> Setting:
        texts = (dig(document, str, key) for key in ("model", "value", "document"))
        setting = cls(need(document, str, "id"), need(document, str, "kind"), *texts)
        names: list[str | None] = [setting.kind]
        if setting.model is not None or setting.kind in (PIN, REMOVAL):
            names.append(setting.model)
        if setting.value is not None or setting.kind in (PROFILE, STRATEGY):
            names += names_in("variant" if setting.kind == PIN else "name", setting.value)
        if (
            not is_name(setting.id)
            or not all(map(is_local_name, names))
            or len(setting.document or "") > MAX_PROFILE_BYTES
        ):
            raise Rejected("malformed")
        return setting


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
    withdrawn: tuple[str, ...] = ()  # halted or rolled back: a device that took one goes back
    profile: str | None = None  # the first protocol's only setting
    settings: tuple[Setting, ...] = ()

    def pin_of(self, name: str) -> str | None:
        return next((each.value for each in self.settings if each.subject == (PIN, name)), None)

    def to_json(self) -> Document:
        return asdict(self) | {
            "releases": [release.to_json() for release in self.releases],
            "withdrawn": list(self.withdrawn),
            "settings": [asdict(setting) for setting in self.settings],
        }

    @classmethod
    def from_json(cls, document: object) -> Desired:
        releases, withdrawn = need(document, list, "releases"), need(document, list, "withdrawn")
        profile, settings = dig(document, str, "profile"), dig(document, list, "settings") or []
        if (
            len(releases) > MAX_MODELS
            or len(withdrawn) > MAX_WITHDRAWN
            or len(settings) > MAX_SETTINGS
            or not all(map(is_name, withdrawn))
            or not (profile is None or is_local_name(profile))
        ):
            raise Rejected("malformed")
        return cls(
            need(document, int, "revision"),
            tuple(map(DesiredRelease.from_json, releases)),
            tuple(withdrawn),
            profile,
            tuple(map(Setting.from_json, settings)),
        )
