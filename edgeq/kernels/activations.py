"""Quantize the activations of a user's own pipeline, by layer name."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, replace
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edgeq.documents import MAX_DOCUMENT_BYTES, Section, parse_document
from edgeq.errors import InputError, suggest
from edgeq.kernels.calibrators import CALIBRATORS, Range, Target, calibrate, expected_error
from edgeq.kernels.linear import LARGEST
from edgeq.kernels.scheme import Scheme
from edgeq.kernels.statistics import Statistics
from edgeq.kernels.tensors import Quantized, quantize
from edgeq.units import one_of, parse_flag, parse_integer, parse_number

CALIBRATION_VERSION = 1
ADAPTIVE_BITS = (2, 3, 4, 5, 6, 7, 8, 10, 12, 16)
MODE_BITS = {"int8": (8,), "int16": (16,), "adaptive": ADAPTIVE_BITS, "dynamic": (), "off": ()}

_MODE, _CALIBRATOR = one_of(*MODE_BITS), one_of("auto", *CALIBRATORS)


@dataclass(frozen=True)
class _Rule:
    name: str  # a pattern
    mode: str
    calibrator: str
    symmetric: bool
    target_db: float


@dataclass(frozen=True)
class TensorCalibration:
    scheme: Scheme
    clip: Range


@dataclass(frozen=True)
class Savings:
    source_bytes: int = 0
    stored_bytes: int = 0  # packed codes, scales and zero points

    @property
    def saved_bytes(self) -> int:
        return self.source_bytes - self.stored_bytes


def _calibrated(statistics: Statistics, rule: _Rule) -> TensorCalibration:
    """With the fewest of the mode's bits that keep the signal `target_db` above the noise."""
    for bits in MODE_BITS[rule.mode]:
        clip = calibrate(statistics, rule.calibrator, bits, rule.symmetric)
        noise = expected_error(statistics, clip, Target(bits, rule.symmetric))
        if noise <= (statistics.variance or statistics.mean**2) * 10 ** (-rule.target_db / 10):
            break
    return TensorCalibration(
        Scheme(bits, symmetric=rule.symmetric), (max(clip[0], -LARGEST), min(clip[1], LARGEST))
    )


class ActivationQuantizer:
    """Observe, freeze, then quantize. Modes are int8, int16, dynamic, adaptive and off."""

    def __init__(
        self, mode: str = "int8", calibrator: str = "auto", symmetric: bool = False, target_db: float = 30.0
    ) -> None:
        self._rules = [_Rule("*", _MODE(mode), _CALIBRATOR(calibrator), symmetric, target_db)]
        self.statistics: dict[str, Statistics] = {}
        self.calibrations: dict[str, TensorCalibration] = {}
        self.savings = Savings()
        self.frozen = False

    def configure(
        self,
        name: str,
        mode: str | None = None,
        calibrator: str | None = None,
        symmetric: bool | None = None,
        target_db: float | None = None,
    ) -> None:
        """For a layer or a pattern with * and ?. The latest match wins; the rest is as first given."""
        first = self._rules[0]
        rule = _Rule(
            name,
            _MODE(mode or first.mode),
            _CALIBRATOR(calibrator or first.calibrator),
            first.symmetric if symmetric is None else symmetric,
            first.target_db if target_db is None else target_db,
        )
        if self.frozen and MODE_BITS[rule.mode]:
            raise InputError("Once frozen, a layer can only be made dynamic or off. Configure it earlier.")
        self._rules.append(rule)

    def observe(self, name: str, values: ArrayLike, weight: float = 1.0) -> None:
        if self.frozen:
            raise InputError("The calibration is frozen. Observe before freeze(), or start a new quantizer.")
        if name not in self.statistics:
            self.statistics[name] = Statistics()
        self.statistics[name].update(np.asarray(values), weight)

    def freeze(self) -> None:
        if not self.statistics and not self.frozen and MODE_BITS[self._rules[0].mode]:
            raise InputError("Nothing has been observed. Call observe() on at least one sample first.")
        for name, statistics in self.statistics.items():
            if MODE_BITS[(rule := self._rule(name)).mode]:
                if not statistics.weight:
                    raise InputError(f"Layer '{name}' has seen no finite value. Observe it on real samples.")
                self.calibrations[name] = _calibrated(statistics, rule)
        self.frozen = True

    def quantize(self, name: str, values: ArrayLike) -> Quantized | NDArray[Any]:
        """A layer that is off gives its array back. NaN becomes zero, and infinity the range's end."""
        rule, array = self._rule(name), np.asarray(values)
        result: Quantized | NDArray[Any] = array
        if rule.mode != "off":
            finite = np.isfinite(array)
            if rule.mode == "dynamic":
                clip = float(array.min(initial=0, where=finite)), float(array.max(initial=0, where=finite))
                chosen = TensorCalibration(Scheme(symmetric=rule.symmetric), clip)
            else:
                chosen = self._calibration(name)
            low, high = chosen.clip
            real = array if finite.all() else np.nan_to_num(array, neginf=low, posinf=high)
            result = quantize(real, chosen.scheme, chosen.clip)
        before = self.savings
        self.savings = Savings(before.source_bytes + array.nbytes, before.stored_bytes + result.nbytes)
        return result

    def to_json(self) -> str:
        if not self.frozen:
            raise InputError("Only a frozen calibration can be saved. Call freeze() first.")
        layers = [
            {"name": name, "bits": each.scheme.bits, "symmetric": each.scheme.symmetric}
            | {"low": each.clip[0], "high": each.clip[1]}
            for name, each in self.calibrations.items()
        ]
        rules = [asdict(rule) for rule in self._rules]
        document = {"version": CALIBRATION_VERSION, "rules": rules, "layers": layers}
        return json.dumps(document, indent=1, ensure_ascii=False)

    @classmethod
    def from_json(cls, content: str | bytes, origin: str = "calibration") -> ActivationQuantizer:
        """A frozen quantizer. `origin` names the file in errors."""
        if len(content) > MAX_DOCUMENT_BYTES:
            raise InputError(
                f"{origin}: is over the limit of {MAX_DOCUMENT_BYTES:,} bytes. Save fewer layers."
            )
        document = parse_document(content.encode() if isinstance(content, str) else content, origin)
        document.require_version(CALIBRATION_VERSION)
        document.allow("version", "rules", "layers")
        quantizer = cls()
        quantizer._rules = [_read_rule(section) for section in document.sections("rules")]
        if not quantizer._rules:
            raise document.error("rules", "'rules' is missing. Save the calibration again with to_json().")
        for section in document.sections("layers"):
            if (name := section.require("name", str)) in quantizer.calibrations:
                raise section.error("name", f"layer '{name[:40]}' is given twice. Keep one.")
            quantizer.calibrations[name] = _read_calibration(section)
        quantizer.frozen = True
        return quantizer

    def _rule(self, name: str) -> _Rule:
        matching = (r for r in reversed(self._rules) if name == r.name or fnmatchcase(name, r.name))
        return next(matching, self._rules[0])

    def _calibration(self, name: str) -> TensorCalibration:
        if not self.frozen:
            raise InputError("The calibration is not frozen. Call freeze() before quantize().")
        if name not in self.calibrations:
            hint = suggest(name, list(self.calibrations))
            hint = hint if hint.endswith("?") else "Observe it, or configure it as dynamic or off."
            raise InputError(f"Layer '{name}' was not calibrated. {hint}")
        return self.calibrations[name]


def _read_rule(section: Section) -> _Rule:
    section.allow("name", "mode", "calibrator", "symmetric", "target_db")
    return _Rule(
        section.require("name", str),
        section.require("mode", _MODE),
        section.require("calibrator", _CALIBRATOR),
        section.require("symmetric", parse_flag),
        section.require("target_db", parse_number),
    )


def _read_calibration(section: Section) -> TensorCalibration:
    section.allow("name", "bits", "symmetric", "low", "high")
    scheme = section.require("bits", lambda text: Scheme(parse_integer(text)))
    low, high = section.require("low", parse_number), section.require("high", parse_number)
    if not -LARGEST <= low <= high <= LARGEST:
        raise section.error("low", "'low' to 'high' is not a range of float32 values. Correct them.")
    return TensorCalibration(replace(scheme, symmetric=section.require("symmetric", parse_flag)), (low, high))
