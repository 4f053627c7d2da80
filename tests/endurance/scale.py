"""One switch sizes every endurance test. `scripts/endure` sets it to 100,000."""

import os

FUZZ_INPUTS = int(os.getenv("EDGEQ_FUZZ_INPUTS", "0"))


def rounds(quick, share=1.0):
    """`quick` without the switch; with it, this share of its number."""
    return max(quick, round(FUZZ_INPUTS * share))
