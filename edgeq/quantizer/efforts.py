"""What each --effort spends. No other code looks at an effort's name."""

from __future__ import annotations

from dataclasses import dataclass

GROUPED_ROWS_SHARE = 0.25  # of `patch_rows`: each group of a depthwise layer has only a few inputs to fit


@dataclass(frozen=True)
class Effort:
    """The defaults are those of `normal`."""

    calibration_samples: int = 512
    histogram_samples: int = 64
    rounding_samples: int = 256
    verification_samples: int = 1000
    condition_looks: tuple[int, ...] = (6, 24, 64)  # samples of each altered condition, until it is decided
    stops_early: bool = True  # calibrating, rounding, verifying and timing, once more would change little
    timing_s: float = 0.05  # at most, for each card
    calibrator: str = "peaks"
    few_bit_method: str = "gptq"
    # At 8 bits compensation matters where a sum has few terms, and its cost grows with their square.
    most_inputs_at_8_bits: int = 300
    patch_rows: int = 6000
    patch_rows_per_input: int = 3
    probe_inferences: int = 256  # shared among all layers, so that time grows only in step with depth
    trials: int = 1  # real builds that the search for mixed weights may try
    wide_trials: int = 3  # and for mixed activations, where a few fragile layers swamp the first
    is_hasty: bool = False  # it skips bias correction and the search for fragile layers
    is_thorough: bool = False  # it also compensates `dynamic`, and measures where 4 bits cost most


EFFORT = {
    "fast": Effort(
        calibration_samples=32,
        histogram_samples=32,
        rounding_samples=32,
        verification_samples=16,
        condition_looks=(4, 16),
        stops_early=False,
        timing_s=0.015,
        calibrator="minmax",
        few_bit_method="mse",
        most_inputs_at_8_bits=0,
        patch_rows=2048,
        patch_rows_per_input=1,
        probe_inferences=64,
        wide_trials=1,
        is_hasty=True,
    ),
    "normal": Effort(),
    "best": Effort(
        calibration_samples=2000,
        histogram_samples=512,
        rounding_samples=768,
        verification_samples=5000,
        condition_looks=(64, 256),
        stops_early=False,
        timing_s=0.5,
        few_bit_method="learned",
        most_inputs_at_8_bits=2500,
        patch_rows=40000,
        patch_rows_per_input=8,
        probe_inferences=1200,
        trials=3,
        wide_trials=5,
        is_thorough=True,
    ),
}
