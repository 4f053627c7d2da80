"""Ways to raise one layer, and the choice among them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Step:
    layer: str
    setting: str
    value: str
    gain: float  # the noise that it removes
    cost_bytes: int = 0
    time_in_bytes: float = 0  # its share of the model's time, priced as that share of the model's size

    @property
    def cost(self) -> float:
        return self.cost_bytes + self.time_in_bytes


def by_value(steps: Sequence[Step]) -> list[Step]:
    return sorted(steps, key=lambda step: -step.gain / step.cost)


def enough(steps: Sequence[Step], remaining: float) -> list[Step]:
    """The shortest run from the front that leaves no more than this much of the steps' noise."""
    left = sum(step.gain for step in steps)
    for count, step in enumerate(steps):
        if left <= remaining:
            return list(steps[:count])
        left -= step.gain
    return list(steps)


def fewest(steps: Sequence[Step], remaining: float) -> list[Step]:
    """As many steps as `enough` takes, with the dearest swapped for cheaper ones that also suffice."""
    chosen = enough(steps, remaining)
    others = list(steps[len(chosen) :])
    slack = remaining - sum(step.gain for step in others)
    for dear in sorted(chosen, key=lambda step: -step.cost):
        able = (step for step in others if dear.gain - step.gain <= slack)
        cheap = min((dear, *able), key=lambda step: step.cost)
        if cheap is not dear:
            chosen[chosen.index(dear)] = cheap
            others.remove(cheap)
            slack -= dear.gain - cheap.gain
    return chosen


def cheapest(steps: Sequence[Step], remaining: float) -> list[Step]:
    """As `enough`, but a large last layer often overshoots, so a cheaper ending is looked for."""
    run = enough(steps, remaining)
    if not run:
        return run
    needed = sum(step.gain for step in steps) - remaining
    options = [run]
    for last in steps[len(run) - 1 :]:
        option = [*run[:-1], last]
        slack = sum(step.gain for step in option) - needed
        if slack >= 0:
            for step in reversed(run[:-1]):
                if step.cost and step.gain <= slack:
                    option.remove(step)
                    slack -= step.gain
            options.append(option)
    return min(options, key=lambda option: sum(step.cost for step in option))


def within(steps: Sequence[Step], budget_bytes: float) -> list[Step]:
    chosen = []
    for step in steps:
        if step.cost_bytes <= budget_bytes:
            chosen.append(step)
            budget_bytes -= step.cost_bytes
    return chosen
