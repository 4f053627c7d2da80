"""Plan an ONNX model's layers, and raise the noisiest until a quality holds."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from edgeq.errors import InputError
from edgeq.quantizer.layer import Layer, Plan
from edgeq.quantizer.onnx.bench import Bench, Reference
from edgeq.quantizer.onnx.lower import supported
from edgeq.quantizer.recipe import RecipeFile

PROBE_SAMPLES = 4
MOST_PROBES = {"fast": 6, "normal": 16, "best": 200}  # neighbours share one when there are more layers
GROUP_SIZES = (16, 32, 64, 128, 256)

Raise = tuple[str, tuple[str, ...], str]  # a setting, the values that it is raised from, and its new value
TO_INT8: Raise = ("weights", ("int4",), "int8")
TO_FLOAT_ACTIVATIONS: Raise = ("activations", ("int8", "int16", "dynamic"), "float")
TO_FLOAT16: Raise = ("weights", ("int8",), "float16")
MIXES = {"mixed4_8": (TO_INT8,), "mixed8_16": (TO_FLOAT_ACTIVATIONS, TO_FLOAT16)}
TO_THE_FLOOR = (TO_INT8, TO_FLOAT_ACTIVATIONS, TO_FLOAT16)


@dataclass(frozen=True)
class Planner:
    bench: Bench
    recipe: RecipeFile
    progress: Callable[[str], None]

    def first_plan(self, precision: str) -> Plan:
        request, sites = self.bench.request, self.bench.sites
        self.recipe.require_matches({name: site.node.op_type for name, site in sites.items()})
        default = {
            "fp16": Layer("float16"),
            "dynamic": Layer("int8", "dynamic"),
            "int8": Layer("int8", "int8"),
            "int16": Layer("int8", "int16"),
            "mixed8_16": Layer("int8", "int8"),
        }.get(
            precision,
            Layer("int4", "dynamic", "group", method="learned" if request.effort == "best" else "mse"),
        )
        default = replace(default, calibrator=request.calibrator or "auto")
        plan = {name: supported(site, replace(default, **self._rules(name))) for name, site in sites.items()}
        if any(layer.weights == "int4" and layer.group_size not in GROUP_SIZES for layer in plan.values()):
            raise InputError(f"ONNX Runtime's group_size is one of {GROUP_SIZES}. Change the recipe.")
        return plan

    def raised(
        self, plan: Plan, raises: Sequence[Raise], holds: Callable[[Plan], bool], why: str
    ) -> tuple[Plan, Plan]:
        """The last plan for which `holds` is false, and the first for which it is true, or the widest."""
        for change in raises:
            steps = dict(self._steps(plan, change, why))
            if steps and holds(plan | steps):
                plans = [plan]
                for group in self._noisiest_first(plan, list(steps), by_bytes=change[0] == "weights"):
                    plans.append(plans[-1] | {name: steps[name] for name in group})
                first = bisect_left(plans, True, 1, len(plans) - 1, key=holds)
                return plans[first - 1], plans[first]
            plan = plan | steps
        return plan, plan

    def _rules(self, name: str) -> dict[str, Any]:
        return self.recipe.layer_settings(name, self.bench.sites[name].node.op_type)

    def _steps(self, plan: Plan, change: Raise, why: str) -> Iterator[tuple[str, Layer]]:
        setting, narrow, wide = change
        for name, layer in plan.items():
            if getattr(layer, setting) in narrow and setting not in self._rules(name):
                wider = (
                    replace(layer, weights=wide) if setting == "weights" else replace(layer, activations=wide)
                )
                yield name, supported(self.bench.sites[name], replace(wider, why=why))

    def _noisiest_first(self, plan: Plan, names: list[str], by_bytes: bool) -> list[list[str]]:
        """By the divergence on calibration samples when only that group is quantized."""
        bench = self.bench
        reference = Reference(bench, bench.split[0].first(PROBE_SAMPLES))
        size = -(-len(names) // MOST_PROBES[bench.request.effort])

        def noise(group: list[str]) -> float:
            self.progress(f"measuring {group[0]}")
            divergence = reference.quality_of(bench.built({name: plan[name] for name in group})).divergence
            return divergence / (sum(bench.sites[name].size for name in group) if by_bytes else 1)

        return sorted((names[n : n + size] for n in range(0, len(names), size)), key=noise, reverse=True)
