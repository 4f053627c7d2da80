"""Energy per inference, net of what the device draws at rest."""

from __future__ import annotations

import time
from collections.abc import Callable
from statistics import fmean, pstdev

from edgeq.device.power import Meter

IDLE_S, LOADED_S = 0.6, 1.2
READ_EVERY_S = 0.05
SETTLING_SHARE = 0.3  # a meter averages, so its first readings still show what came before


def millijoules_per_call(meter: Meter, call: Callable[[], object]) -> float | None:
    """None where the load does not stand out from the meter's noise."""
    idle, _ = _watts_during(meter, lambda: time.sleep(READ_EVERY_S), IDLE_S)
    loaded, seconds_per_call = _watts_during(meter, call, LOADED_S)
    if not idle or not loaded:
        return None
    net_watts = fmean(loaded) - fmean(idle)
    if net_watts <= max(2 * pstdev(idle), 0.01 * fmean(idle)):
        return None
    return float(f"{net_watts * seconds_per_call * 1000:.4g}")


def _watts_during(meter: Meter, call: Callable[[], object], seconds: float) -> tuple[list[float], float]:
    readings, calls = [], 0
    meter.watts()  # a counter starts its interval here
    start = now = read_at = time.perf_counter()
    while now - start < seconds:
        call()
        calls += 1
        now = time.perf_counter()
        if now - read_at >= READ_EVERY_S:
            watts, read_at = meter.watts(), now
            if watts is not None and now - start >= SETTLING_SHARE * seconds:
                readings.append(watts)
    return readings, (now - start) / calls
