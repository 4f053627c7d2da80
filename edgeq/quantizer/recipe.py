"""Recipes: how to quantize, as YAML that a user can edit and replay. Free of NumPy."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, TypedDict, cast

import yaml

from edgeq.card import PRECISIONS
from edgeq.documents import Section, read_document
from edgeq.errors import InputError, suggest
from edgeq.kernels.scheme import FEWEST_BITS, LEVEL_METHODS, MOST_BITS
from edgeq.options.groups import EFFORTS, PORT_TYPES
from edgeq.quantizer.layer import CHOICES, Layer, LayerInfo, Plan, Reason, Why
from edgeq.units import between, one_of, parse_flag, parse_fraction, parse_integer, parse_number, parse_scale

RECIPE_VERSION = 2
EQUALISED_ON_SAMPLES = ("int8", "int4")
EQUALISATIONS = ("none", "weights", *EQUALISED_ON_SAMPLES)
FOLDS = ("none", "convolutions", "all")
MAX_RULES = 20_000
MOST_WIDENING = 0.9
# What no runtime computes with, so that only weights with no graph can be stored this way.
WEIGHTS_ONLY = {
    "weights": tuple(f"int{bits}" for bits in range(FEWEST_BITS, MOST_BITS + 1) if bits not in (4, 8)),
    "granularity": ("block",),
    "method": LEVEL_METHODS,
}


@dataclass(frozen=True)
class Recipe:
    """Every decision of one build. With the same model and samples it gives the same bytes."""

    precision: str
    effort: str = "normal"
    equalise: str = "none"  # from the weights alone, or from samples for weights of this type
    correct_bias: bool = True
    pointwise_as_dense: bool = False
    fold: str = "none"  # which thin int8 layers run on several pixels at once
    signed_weights: bool = False  # in ONNX
    reduce_range: bool = False  # signed weights take 7 bits, so that no x86 CPU saturates on their sums
    leaky_as_sum: bool = False  # in ONNX, an int8 LeakyRelu is a share of its input plus a share of its ReLU
    ranges: str = "calibrated"  # or "source": an already quantized model's own
    io: str | None = None
    percentile: float = 99.99
    sensitive_kl: float = 0.1
    scale: float | None = None  # the inner resolution
    widen: float = 0.0  # the share of calibration that is altered or drawn
    plan: Plan = field(default_factory=dict)


class LayerSettings(TypedDict, total=False):
    """What a recipe's rules say of one layer."""

    weights: str
    activations: str
    scheme: str
    granularity: str
    group_size: int
    method: str
    calibrator: str
    why: Why


@dataclass(frozen=True)
class Rule:
    pattern: str
    operator: str | None
    settings: LayerSettings
    where: str = ""

    def matches(self, name: str, operator: str | None = None) -> bool:
        if self.operator is not None and self.operator.lower() != (operator or "").lower():
            return False
        return name == self.pattern or fnmatchcase(name, self.pattern)

    def is_exactly(self, name: str) -> bool:
        return self.pattern in (name, _literal(name))


@dataclass(frozen=True)
class RecipeFile:
    """Only what the file says; edgeq decides the rest."""

    settings: Mapping[str, Any] = field(default_factory=dict)
    rules: tuple[Rule, ...] = ()
    version: int = RECIPE_VERSION

    def layer_settings(self, name: str, operator: str | None = None) -> LayerSettings:
        """Later rules win."""
        settings: LayerSettings = {}
        for rule in self.rules:
            if rule.matches(name, operator):
                settings.update(rule.settings)
        return settings

    def require_matches(self, operators: Mapping[str, str | None]) -> None:
        """Every rule must match one of these layers, given as each name's operator."""
        for rule in self.rules:
            if not any(rule.matches(name, operator) for name, operator in operators.items()):
                known = sorted(set(filter(None, operators.values() if rule.operator else operators)))
                hint = suggest(rule.operator or rule.pattern, known)
                hint = hint if hint.endswith("?") else "'edgeq inspect --layers' lists them."
                raise InputError(f"{rule.where}: no layer matches '{rule.operator or rule.pattern}'. {hint}")


def _within(parse: Callable[[str], float], low: float, high: float) -> Callable[[str], float]:
    def checked(text: str) -> float:
        if not low <= (value := parse(text.removesuffix("%"))) <= high:
            raise InputError(f"{text} is out of range. Give a value from {low} to {high}.")
        return value

    return checked


def _word_or_off(*words: str) -> Callable[[str], str]:
    return lambda text: "none" if text.lower() in ("off", "false", "no") else one_of(*words)(text)


def _type_among(choices: tuple[str, ...]) -> Callable[[str], str]:
    other_names = {choice.removeprefix("int"): choice for choice in choices}
    other_names |= {"fp16": "float16", "fp32": "float32"}
    other_names |= {"float": "float32"} if "float32" in choices else {"float32": "float"}
    return lambda text: one_of(*choices)(other_names.get(text.lower(), text))


def _method(text: str) -> str:
    method = one_of(*CHOICES["method"], "linear", *WEIGHTS_ONLY["method"])(text)
    return "nearest" if method == "linear" else method


SETTINGS: dict[str, Callable[[str], Any]] = {
    "precision": one_of(*PRECISIONS),
    "effort": one_of(*EFFORTS),
    "equalise": _word_or_off(*EQUALISATIONS),
    "correct_bias": parse_flag,
    "shortcuts": parse_flag,  # of version 1. No back end follows it: the effort alone says what is spent
    "pointwise_as_dense": parse_flag,
    "fold": _word_or_off(*FOLDS),
    "signed_weights": parse_flag,
    "reduce_range": parse_flag,
    "leaky_as_sum": parse_flag,
    "ranges": one_of("calibrated", "source"),
    "io": one_of(*PORT_TYPES),
    "scale": parse_scale,
    "widen": between(0, MOST_WIDENING, parse_fraction),
    "percentile": _within(parse_number, 50, 100),
    "sensitive_kl": _within(parse_number, 0, 100),
}
LAYER_SETTINGS: dict[str, Callable[[str], Any]] = {key: one_of(*words) for key, words in CHOICES.items()} | {
    "weights": _type_among(CHOICES["weights"] + WEIGHTS_ONLY["weights"]),
    "granularity": one_of(*CHOICES["granularity"], *WEIGHTS_ONLY["granularity"]),
    "method": _method,
    "activations": _type_among(CHOICES["activations"]),
    "group_size": _within(parse_integer, 2, 65536),
    "why": lambda text: next((reason for reason in Reason if reason.value == text), text),
}


def _given(section: Section, parsers: Mapping[str, Callable[[str], Any]]) -> dict[str, Any]:
    return {key: section.require(key, parse) for key, parse in parsers.items() if key in section}


def _rule(section: Section, weights_only: bool) -> Rule:
    section.allow("name", "operator", *LAYER_SETTINGS)
    settings = cast(LayerSettings, _given(section, LAYER_SETTINGS))
    if not settings or ("name" not in section and "operator" not in section):
        raise section.error("name", "a rule needs a name or an operator, and a setting. Add them.")
    for key, words in WEIGHTS_ONLY.items():
        if settings.get(key) in words and not weights_only:
            raise section.error(
                key,
                f"{key}: {settings.get(key)} is for weights with no graph, as no runtime computes with it. "
                f"Choose from: {', '.join(CHOICES[key])}.",
            )
    return Rule(
        section.get("name", str, "*"), section.get("operator", str, None), settings, section.where("name")
    )


def read_recipe(path: Path, weights_only: bool = False) -> RecipeFile:
    document = read_document(path)
    version = document.require_version(RECIPE_VERSION)
    document.allow("version", "layers", *SETTINGS)
    sections = document.sections("layers")
    if len(sections) > MAX_RULES:
        raise document.error("layers", f"more rules than the limit of {MAX_RULES:,}. Use name patterns.")
    rules = tuple(_rule(each, weights_only) for each in sections)
    settings = _given(document, SETTINGS)
    if not settings and not rules:
        raise InputError(f"{path}: the recipe is empty. Save one with --save-recipe and edit that.")
    return RecipeFile(settings, rules, version if "version" in document else RECIPE_VERSION)


def _literal(name: str) -> str:
    return "".join(f"[{character}]" if character in "*?[" else character for character in name)


def _fields(layer: Layer, unlike: Layer | None = None) -> dict[str, object]:
    values = {key: getattr(layer, key) for key in LAYER_SETTINGS} | {"why": str(layer.why)}
    return {k: v for k, v in values.items() if v and (unlike is None or v != getattr(unlike, k))}


def unmet_settings(asked: Mapping[str, Any], layer: Layer, info: LayerInfo) -> list[str]:
    """The keys that bear on this layer, and whose value it did not get."""
    keys = ["granularity", "method"] if layer.has_integer_weights and info.channels else []
    return [key for key in keys if asked.get(key, "auto") not in ("auto", getattr(layer, key))]


def recipe_text(recipe: Recipe, keys: Collection[str], default: Layer, exceptions: Plan) -> str:
    rules = [{"name": "*"} | _fields(default)]
    rules += [{"name": _literal(name)} | _fields(layer, default) for name, layer in exceptions.items()]
    settings = {key: value for key in SETTINGS if key in keys and (value := getattr(recipe, key)) is not None}
    return _document_text(settings, rules)


def rules_text(settings: Mapping[str, Any], plan: Plan, keys: Collection[str]) -> str:
    """A recipe with one rule for each layer."""
    rules = [
        {"name": _literal(name)} | {key: value for key, value in _fields(layer).items() if key in keys}
        for name, layer in plan.items()
    ]
    return _document_text(settings, rules)


def _document_text(settings: Mapping[str, Any], rules: list[dict[str, object]]) -> str:
    document = {"version": RECIPE_VERSION, **settings, "layers": rules}
    return yaml.safe_dump(document, sort_keys=False, allow_unicode=True, width=200)
