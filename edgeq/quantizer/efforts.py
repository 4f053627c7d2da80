"""What each --effort spends."""

from __future__ import annotations

from dataclasses import dataclass, replace

from edgeq.quantizer.request import Request


@dataclass(frozen=True)
class Effort:
    calibration_samples: int
    histogram_samples: int
    rounding_samples: int
    verification_samples: int
    patch_rows: int
    patch_rows_per_input: int
    probe_inferences: int  # shared among all layers, so that time grows only in step with depth
    trials: int  # real builds that the mixed-precision search may try
    timing_s: float  # at most, for each model
    condition_looks: tuple[int, ...] = (6, 24, 64)  # samples of each altered condition, until it is decided
    stops_early: bool = False  # calibrating, rounding, verifying and timing, once more would change little
    mirrors_pictures: bool = False  # the last layers of a network see few positions in each
    learning_flops: float = 1e12  # for one layer's learned rounding
    damps_firmly: bool = True


EFFORT = {
    "fast": Effort(32, 32, 32, 16, 2048, 1, 64, 1, 0.015, (4, 16)),
    "normal": Effort(512, 64, 256, 1000, 6000, 3, 256, 1, 0.2, stops_early=True),
    "best": Effort(
        2000, 512, 768, 5000, 40000, 8, 1200, 3, 0.5, (64, 256), mirrors_pictures=True, learning_flops=2e11
    ),
}


def effort_of(request: Request) -> Effort:
    effort = EFFORT[request.effort]
    if request.shortcuts:
        return effort
    return replace(
        effort,
        stops_early=False,
        mirrors_pictures=False,
        learning_flops=Effort.learning_flops,
        damps_firmly=False,
    )
