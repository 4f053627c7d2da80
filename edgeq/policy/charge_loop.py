"""A feedback loop that makes a battery last, by the share of their work that the applications may do.

The charge is read in whole points, so its slope is mostly noise. This proportional-integral controller
steers by the charge that should be left by now, on a straight line to the reserve at the deadline.
"""

from __future__ import annotations

MARGIN_POINTS = 2.0  # the line ends this far above the reserve
# The gains are shares of the charge to spend and of the time to last, so that they suit minutes and days.
BAND_SHARE, LEAST_BAND_POINTS = 0.06, 3.0
INTEGRAL_SHARE, SMOOTHING_SHARE = 0.08, 0.01
MEASURABLE_POINTS = 3.0


class ChargeLoop:
    def __init__(self, percent: float, reserve_percent: float, now_s: float, deadline_s: float) -> None:
        self.share = 1.0  # 1 or more is no limit
        self.started_s, self.deadline_s = now_s, deadline_s
        self.runs_out_s: float | None = None  # when the reserve is reached, if that is too soon at any share
        self._start_percent, self._reserve_percent = percent, reserve_percent
        self._spendable = max(0.0, percent - reserve_percent - MARGIN_POINTS)
        self._band = max(LEAST_BAND_POINTS, BAND_SHARE * self._spendable)
        self._surplus = 0.0  # points above the line, smoothed
        self._integral = 1.0
        self._at_s = now_s
        self._least_share_since: tuple[float, float] | None = None  # (seconds, percent)

    @property
    def relaxed(self) -> bool:
        """Whether there is clearly room for more work."""
        return self._surplus > self._band

    def rescale(self, factor: float) -> None:
        """The work that a share of 1 stands for has changed, and the work allowed must not."""
        self._integral = min(1.0, self._integral * factor)

    def update(self, percent: float, now_s: float, least_share: float) -> None:
        span_s = max(1.0, self.deadline_s - self.started_s)
        elapsed, self._at_s = (now_s - self._at_s) / span_s, now_s
        on_line = self._start_percent - self._spendable * (now_s - self.started_s) / span_s
        self._surplus += min(1.0, elapsed / SMOOTHING_SHARE) * (percent - on_line - self._surplus)
        error = self._surplus / self._band
        self._integral = max(least_share, min(1.0, self._integral + error * elapsed / INTEGRAL_SHARE))
        # Half a point behind the line is only the reading's rounding.
        self.share = max(least_share, self._integral + error + 0.5 / self._band)
        # Near the deadline the line is close to the reserve, where one low reading would stop all work.
        smoothed_percent = on_line + self._surplus
        if smoothed_percent <= self._reserve_percent:
            self.share = least_share
        self._forecast(smoothed_percent, now_s, self.share <= least_share)

    def _forecast(self, smoothed_percent: float, now_s: float, at_least_share: bool) -> None:
        if not at_least_share:
            self._least_share_since = self.runs_out_s = None
            return
        self._least_share_since = self._least_share_since or (now_s, smoothed_percent)
        since_s, percent_then = self._least_share_since
        spent, left = percent_then - smoothed_percent, smoothed_percent - self._reserve_percent
        if left <= 0:
            self.runs_out_s = min(now_s, self.runs_out_s or now_s)
        elif spent >= MEASURABLE_POINTS:
            runs_out_s = now_s + left * (now_s - since_s) / spent
            self.runs_out_s = runs_out_s if runs_out_s < self.deadline_s else None
