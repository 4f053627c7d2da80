"""What applications found when they checked a release's rungs on real inputs. It holds no input."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any

from edgeq.card import Card
from edgeq.errors import EdgeqError, InputError
from edgeq.runtime.backends import ON_THE_CPU
from edgeq.store.checksummed import read_checksummed, write_checksummed
from edgeq.store.disk import write_using_reserve
from edgeq.store.records import Release
from edgeq.store.store import Store

FILE = "checks.json"
LARGEST_FIGURE = 1e6

# Why a program's own model answers it, whichever rung is decided on, by kind.
BYPASSES = {
    "delegate": "The program brings a delegate or operators of its own, so its own model runs.",
    "provider": "The program asks for a provider other than the CPU's, so its own model runs.",
    "options": "The program replaces weights, adds operators or profiles its session, so its own model runs.",
    "inner_tensor": "The program uses an inner tensor, which a rung does not have, so its own model runs.",
    "other_calls": "The program binds buffers or calls in another way than run(), so its own model runs.",
    "other_signature": "The program calls another signature than the first, so its own model runs.",
    "ports": "Its inputs or outputs are not all arrays of numbers, so the program's own model runs.",
    "not_one_file": "It is not one .onnx file with its weights inside, so the program's own model runs.",
    "in_sequence": "It keeps state inside, so the program's own model runs until a reset or a new load.",
    "refused": "The rung does not load or run on the program's runtime, so its own model runs.",
}
# Why an application's checks fall short, by kind.
LIMITS = BYPASSES | {
    "state": "Not checked on real inputs: it keeps state inside, which the source cannot be given.",
    "carried_state": "Real inputs are checked call by call, so errors that add up in its state are not seen.",
    "signature": "Only its first signature is checked on real inputs.",
    "metric": "Not checked on real inputs: the application cannot load its --metric.",
    "memory_budget": "Unfamiliar inputs went unchecked: the source did not fit in 'memory_budget' beside it.",
    "memory": "Unfamiliar inputs went unchecked: too little memory was free to load the source beside it.",
    "failure": "A check on real inputs failed. The application's log tells why.",
    "doubt": "The source stood in where the rung fell short, on too few scenes to rule the rung out.",
}


@dataclass(frozen=True)
class WrongRung:
    """A rung that was wrong on real inputs."""

    rung: str
    sha256: str  # of its file, so that a rebuild starts afresh
    quality: float
    needed: float
    divergence_ratio: float  # to the one on its card
    scenes: int

    @classmethod
    def from_json(cls, document: Any) -> WrongRung:
        try:
            finding = cls(**{field.name: document[field.name] for field in fields(cls)})
            figures = (finding.quality, finding.needed, finding.divergence_ratio, finding.scenes)
            if all(0 <= figure <= LARGEST_FIGURE for figure in figures):
                return replace(finding, rung=str(finding.rung), sha256=str(finding.sha256))
        except (LookupError, TypeError):
            pass
        raise InputError(f"Each of 'wrong' needs {', '.join(field.name for field in fields(cls))}.")

    @property
    def text(self) -> str:
        scenes = "1 scene" if self.scenes == 1 else f"{self.scenes} scenes"
        return (
            f"{self.rung} was wrong on real inputs: on {scenes} it kept quality {self.quality:.3f}, "
            f"under the {self.needed:g} that it had to keep, "
            f"with {self.divergence_ratio:,.0f} times the divergence on its card."
        )

    def rules_out(self, release: Release, card: Card) -> bool:
        """An accelerator may be at fault itself, so what it got wrong is not held against the file."""
        found_on = release.card(self.rung)
        if release.variants[card.variant].sha256 != self.sha256 or is_the_source(release, card):
            return False
        return card.name == self.rung or (found_on is not None and _is_on_the_cpu(found_on))


@dataclass(frozen=True)
class Checks:
    wrong: tuple[WrongRung, ...] = ()
    announced: int = 0  # how many of those a daemon has reported as events
    limit: str | None = None  # a key of LIMITS

    def against(self, release: Release, card: Card | None) -> WrongRung | None:
        return next((each for each in self.wrong if card and each.rules_out(release, card)), None)

    def in_force(self, release: Release) -> list[WrongRung]:
        """Without those of files that were rebuilt since."""
        return [each for each in self.wrong if any(each.rules_out(release, card) for card in release.cards)]

    def with_findings(self, findings: Iterable[WrongRung]) -> Checks:
        known = {(each.rung, each.sha256) for each in self.wrong}
        new = {(each.rung, each.sha256): each for each in findings}
        return replace(self, wrong=(*self.wrong, *(each for key, each in new.items() if key not in known)))

    @classmethod
    def from_json(cls, document: dict[str, Any]) -> Checks:
        return cls(
            tuple(map(WrongRung.from_json, document["wrong"])), document["announced"], document["limit"]
        )


def _is_on_the_cpu(card: Card) -> bool:
    return any(card.backend == backend.name for backend in ON_THE_CPU)


def is_the_source(release: Release, card: Card) -> bool:
    return release.variants[card.variant].sha256 == release.sha256 and _is_on_the_cpu(card)


def _path(store: Store, name: str, release_id: str) -> Path:
    return store.release_folder(name, release_id) / FILE


def read_checks(store: Store, name: str, release_id: str) -> Checks:
    try:
        return read_checksummed(_path(store, name, release_id), Checks.from_json)
    except EdgeqError:
        return Checks()  # a rung that is wrong is found again


def write_checks(store: Store, name: str, release_id: str, checks: Checks) -> None:
    """Call it with the store locked."""
    path = _path(store, name, release_id)
    write_using_reserve(store.root, lambda: write_checksummed(path, asdict(checks)))
