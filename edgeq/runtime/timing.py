"""Latency, with the contenders taking turns so that the machine's noise falls on all alike."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import median_low

import numpy as np

TURN_S, SHORT_TURNS = 0.005, 10
STEADY = 0.03


@dataclass(frozen=True)
class Timing:
    latency_ms: float
    latency_p95_ms: float
    cpu_ms: float


def time_calls(
    calls: Sequence[Callable[[], object]], seconds_each: float, min_turns: int = 3, until_steady: bool = False
) -> list[Timing]:
    latencies: list[list[float]] = [[] for _ in calls]
    cpu_s = [0.0] * len(calls)
    for call in calls:
        call()  # the first call packs weights and faults pages in
    deadline = time.perf_counter() + seconds_each * len(calls)
    turns, turn_s = 0, min(TURN_S, seconds_each / SHORT_TURNS)
    while turns < min_turns or time.perf_counter() < deadline:
        if until_steady and turns >= min_turns and all(map(_is_steady, latencies)):
            break
        turns += 1
        for position, call in enumerate(calls):
            cpu_start = time.process_time()
            now = turn_start = time.perf_counter()
            while now - turn_start <= turn_s:
                start = time.perf_counter()
                call()
                now = time.perf_counter()
                latencies[position].append(now - start)
            cpu_s[position] += time.process_time() - cpu_start
    return [_summary(taken, cpu) for taken, cpu in zip(latencies, cpu_s, strict=True)]


def _is_steady(latencies_s: list[float]) -> bool:
    """Whether the earlier and the later half of the calls have nearly the same median."""
    half = len(latencies_s) // 2
    early, late = median_low(latencies_s[:half] or [0.0]), median_low(latencies_s[half:])
    return abs(early - late) < STEADY * late


def _summary(latencies_s: list[float], cpu_s: float) -> Timing:
    ordered_ms = np.sort(latencies_s) * 1000
    count = len(ordered_ms)
    median, p95 = ordered_ms[count // 2], ordered_ms[int(count * 0.95)]
    return Timing(round(float(median), 4), round(float(p95), 4), round(cpu_s * 1000 / count, 4))


def least_seconds(call: Callable[[], object], calls: int) -> float:
    """The CPU time of the quickest call, which other work on the device disturbs least."""
    taken = []
    for _ in range(calls):
        start = time.thread_time()
        call()
        taken.append(time.thread_time() - start)
    return min(taken)
