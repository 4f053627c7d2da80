"""Latency, with the contenders taking turns so that the machine's noise falls on all alike."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import median, median_low

import numpy as np

TURN_S, SHORT_TURNS = 0.005, 10
STEADY = 0.03
# Past their time, contenders go on while their ratio has a standard error above this, within these limits.
SURE_RATIO, FEWEST_SURE_TURNS, MOST_TURNS, MOST_S = 0.02, 5, 24, 8.0


@dataclass(frozen=True)
class Timing:
    latency_ms: float
    latency_p95_ms: float
    cpu_ms: float


def time_calls(
    calls: Sequence[Callable[[], object]], seconds_each: float, min_turns: int = 3, until_steady: bool = False
) -> list[Timing]:
    latencies: list[list[float]] = [[] for _ in calls]
    cpu_s: list[list[float]] = [[] for _ in calls]  # of one call, in each turn
    for call in calls:
        call()  # the first call packs weights and faults pages in
    started = time.perf_counter()
    turns, turn_s = 0, min(TURN_S, seconds_each / SHORT_TURNS)

    def is_enough() -> bool:
        elapsed_s = time.perf_counter() - started
        if (
            turns < MOST_TURNS
            and elapsed_s < MOST_S
            and not all(_is_sure(own, cpu_s[0]) for own in cpu_s[1:])
        ):
            return False
        return elapsed_s >= seconds_each * len(calls) or (until_steady and all(map(_is_steady, latencies)))

    while turns < min_turns or not is_enough():
        turns += 1
        for position, call in enumerate(calls):
            cpu_start, earlier_calls = time.process_time(), len(latencies[position])
            now = turn_start = time.perf_counter()
            while now - turn_start <= turn_s:
                start = time.perf_counter()
                call()
                now = time.perf_counter()
                latencies[position].append(now - start)
            cpu_s[position].append(
                (time.process_time() - cpu_start) / (len(latencies[position]) - earlier_calls)
            )
    return [_summary(taken, median(cpu)) for taken, cpu in zip(latencies, cpu_s, strict=True)]


def _is_sure(own_s: list[float], first_s: list[float]) -> bool:
    """Whether the turns agree on how one contender's time stands to the first one's."""
    if len(own_s) < FEWEST_SURE_TURNS or not all(first_s):
        return False
    ratios = [own / first for own, first in zip(own_s, first_s, strict=True)]
    middle = median(ratios)
    deviation = median(abs(ratio - middle) for ratio in ratios)
    # For normal noise, a median's standard error is about twice that over the root of the count.
    return bool(2 * deviation / len(ratios) ** 0.5 <= SURE_RATIO * middle)


def _is_steady(latencies_s: list[float]) -> bool:
    """Whether the earlier and the later half of the calls have nearly the same median."""
    half = len(latencies_s) // 2
    early, late = median_low(latencies_s[:half] or [0.0]), median_low(latencies_s[half:])
    return abs(early - late) < STEADY * late


def _summary(latencies_s: list[float], cpu_s: float) -> Timing:
    ordered_ms = np.sort(latencies_s) * 1000
    count = len(ordered_ms)
    middle, p95 = ordered_ms[count // 2], ordered_ms[int(count * 0.95)]
    return Timing(round(float(middle), 4), round(float(p95), 4), round(cpu_s * 1000, 4))


def least_seconds(call: Callable[[], object], calls: int) -> float:
    """The CPU time of the quickest call, which other work on the device disturbs least."""
    taken = []
    for _ in range(calls):
        start = time.thread_time()
        call()
        taken.append(time.thread_time() - start)
    return min(taken)
