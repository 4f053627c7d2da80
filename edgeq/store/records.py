"""What the store knows about a model."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

from edgeq.card import KEPT_INPUTS, MADE_UP, Card, Quality
from edgeq.options.groups import BuildOptions
from edgeq.records import record_from_json, record_to_json
from edgeq.spec import SOURCE_SPEC, STRICT_INT8, Spec

EVICTED = "It was evicted to keep the store within its quota. Raise 'store_quota' and add the model again."
# These stand for a variant's name among a release's failures.
GATHERING, TOO_FEW_INPUTS = "building from the kept inputs", "gathering enough inputs"
PROVISIONAL_KEY = "is_draft"  # `is_provisional`, as every edgeq stores it
STORED_FILES = ("eval", "metric", "also")


@dataclass(frozen=True)
class Variant:
    """One verified file, with a card for each back end that is worth running it on."""

    file: str
    sha256: str
    cards: tuple[Card, ...]
    samples: str | None = None  # what it was built and judged on
    agreement_db: float | None = None  # with the source, when first measured; a new runtime must match it
    measured_on: str | None = None  # a digest of the runtime, CPU, power mode and back ends
    verified_with: dict[str, str] = field(default_factory=dict)  # accelerator: the stamp of its library
    spec: Spec = SOURCE_SPEC
    # Built at the lowest effort, or by an older method. The next build replaces it.
    is_provisional: bool = False
    runtime: str | None = None  # the package and version that measured it
    renewed_to: float | None = None  # its quality on kept inputs, after the last try to build a better one
    unknown: dict[str, object] = field(default_factory=dict, compare=False)

    def with_quality(self, quality: Quality) -> Variant:
        """Each back end's card keeps what it adds to the variant's own divergence."""
        added = (card.divergence - self.cards[0].divergence for card in self.cards)
        qualities = (replace(quality, divergence=quality.divergence + extra) for extra in added)
        return replace(self, cards=tuple(map(Card.with_quality, self.cards, qualities)))

    def with_kept_quality(self, figure: float) -> Variant:
        """Kept inputs are one more condition, and the cards show the worst."""
        if figure >= self.cards[0].worst_quality:
            return self
        cards = (replace(card, shifted_quality=figure, worst_condition=KEPT_INPUTS) for card in self.cards)
        return replace(self, cards=tuple(cards))

    def to_json(self) -> dict[str, object]:
        document = record_to_json(self)
        document[PROVISIONAL_KEY] = document.pop("is_provisional")
        return document

    @classmethod
    def from_json(cls, name: str, document: dict[str, Any]) -> Variant:
        document = dict(document)
        document["is_provisional"] = document.pop(PROVISIONAL_KEY, False)
        cards = tuple(Card.from_json(card | {"variant": name}) for card in document["cards"])
        # The first release stored no spec, and built only one strict variant.
        first_spec = STRICT_INT8 if name == STRICT_INT8.name else Spec(name)
        spec = record_from_json(Spec, document["spec"]) if "spec" in document else first_spec
        return record_from_json(cls, document, cards=cards, spec=spec)


@dataclass(frozen=True, kw_only=True)
class StoredOptions(BuildOptions):
    """With the files that came beside the model and its samples, as paths in the release's folder."""

    eval: str | None = None
    metric: str | None = None  # FILE:FUNCTION
    also: dict[str, str] = field(default_factory=dict)  # smaller models, by the name that their rungs take
    unknown: dict[str, object] = field(default_factory=dict)

    def to_json(self) -> dict[str, object]:
        files = {key: getattr(self, key) for key in STORED_FILES if getattr(self, key)}
        return self.unknown | self.given() | files

    @classmethod
    def from_json(cls, document: dict[str, Any]) -> StoredOptions:
        known, unknown = {}, {}
        for key, value in document.items():
            if key in cls.declared() or key in STORED_FILES:
                known[key] = tuple(value) if isinstance(value, list) else value
            else:
                unknown[key] = value
        return cls.stating(**known, unknown=unknown)


@dataclass(frozen=True)
class Release:
    """One source with its samples, and all that was built from them."""

    id: str
    sha256: str
    options: StoredOptions = field(default_factory=StoredOptions)
    samples: str | None = None  # a path in the release's folder
    samples_sha256: str | None = None
    variants: dict[str, Variant] = field(default_factory=dict)
    refused: dict[str, str] = field(default_factory=dict)  # precision: why
    refused_by: str | None = None  # the runtime; another may answer differently
    evicted: tuple[str, ...] = ()  # variants that gave way to the quota, and are not built again
    suffix: str = ".tflite"  # of every model file
    attachments: dict[str, str] = field(
        default_factory=dict
    )  # other paths that `options` name: their digests
    failed: dict[str, str] = field(default_factory=dict)  # what crashed and is tried again: why
    can_scale: bool = False  # the default ladder tries a smaller inner resolution
    kept: str | None = None  # real inputs that add to the samples: a path in the release's folder
    kept_sha256: str | None = None
    found_by: str | None = None  # the command that met the model in a program: "exec" or "serve"
    is_gathering: bool = False  # found, and its first ladder is not yet built from the program's inputs
    unknown: dict[str, object] = field(default_factory=dict, compare=False)

    @property
    def source_file(self) -> str:
        return f"source{self.suffix}"

    @property
    def cards(self) -> list[Card]:
        return [card for variant in self.variants.values() for card in variant.cards]

    @property
    def has_samples(self) -> bool:
        return bool(self.samples or self.kept)

    @property
    def has_replaced_samples(self) -> bool:
        """By kept inputs, as edgeq once did."""
        return bool(self.samples and self.samples.startswith("samples/seen-"))

    def is_current(self, variant: Variant) -> bool:
        """Whether it was built in full, on the samples that there are now."""
        lacked_samples = self.has_samples and variant.cards[0].quality_basis == MADE_UP
        return variant.samples == self.samples and not variant.is_provisional and not lacked_samples

    def with_old_builds_due(self) -> Release:
        """Variants from before samples were widened stay in use, but are to be built again."""
        old = {
            key: replace(variant, is_provisional=True)
            for key, variant in self.variants.items()
            if self.has_samples and variant.spec != SOURCE_SPEC and variant.cards[0].scenes is None
        }
        return replace(self, variants=self.variants | old)

    def refusals(self, runtime: str) -> dict[str, str]:
        """Those that hold under this runtime."""
        return self.refused if runtime == self.refused_by else {}

    @property
    def why_absent(self) -> dict[str, str]:
        """A sentence for each variant that was refused or evicted."""
        return self.refused | dict.fromkeys(self.evicted, EVICTED)

    def evicting(self, variant: str) -> Release:
        return replace(self, evicted=tuple(dict.fromkeys((*self.evicted, variant))))

    def card(self, name: str | None) -> Card | None:
        return next((card for card in self.cards if card.name == name), None)

    def to_json(self) -> dict[str, object]:
        variants = {name: variant.to_json() for name, variant in self.variants.items()}
        return record_to_json(self) | {"options": self.options.to_json(), "variants": variants}

    @classmethod
    def from_json(cls, document: dict[str, Any]) -> Release:
        variants = {name: Variant.from_json(name, entry) for name, entry in document["variants"].items()}
        options = StoredOptions.from_json(document.get("options", {}))
        # Up to 0.2.0 an eviction was stored as a refusal with this sentence, so its wording must stay.
        reasons = document.get("refused", {})
        refused = {key: why for key, why in reasons.items() if why != EVICTED}
        evicted = (*document.get("evicted", ()), *(key for key in reasons if key not in refused))
        parsed = {"variants": variants, "options": options, "refused": refused, "evicted": evicted}
        return record_from_json(cls, document, **parsed)


@dataclass(frozen=True)
class Active:
    """The decision in force: all that an application needs to load the rung."""

    rung: str
    file: str  # from the model's folder; the link `current` points to it
    sha256: str
    threads: int
    backend: dict[str, Any]
    reason: str
    variant: str | None = None  # the rung to fall back on, if its back end fails
    unknown: dict[str, object] = field(default_factory=dict, compare=False)

    def loads_like(self, other: Active | None) -> bool:
        return other is not None and self == replace(other, reason=self.reason, variant=self.variant)


@dataclass(frozen=True)
class Entry:
    """A model's name, and which releases stand behind it."""

    live: str | None = None
    previous: str | None = None  # kept for a rollback
    staged: str | None = None
    promote: bool = False  # the staged release goes live once built, even after a power cut
    pinned: str | None = None
    active: Active | None = None
    pinned_variant: str | None = None  # runs on the CPU while the pinned rung's back end is gone
    rolled_back: str | None = None  # the release that a rollback left, so that no fleet brings it back
    unknown: dict[str, object] = field(default_factory=dict, compare=False)

    def pinned_to(self, card: Card | None) -> Entry:
        return replace(
            self, pinned=card.name if card else None, pinned_variant=card.variant if card else None
        )

    @property
    def releases(self) -> list[str]:
        return list(dict.fromkeys(filter(None, (self.live, self.staged, self.previous))))

    @classmethod
    def from_json(cls, document: dict[str, Any]) -> Entry:
        active = document["active"] and record_from_json(Active, document["active"])
        entry = record_from_json(cls, document, active=active)
        if "pinned_variant" in document:
            return entry
        # The first release stored only rung names, and wrote them as VARIANT@BACK_END.
        return replace(
            entry,
            pinned_variant=entry.pinned and entry.pinned.partition("@")[0],
            active=active and replace(active, variant=active.rung.partition("@")[0]),
        )
