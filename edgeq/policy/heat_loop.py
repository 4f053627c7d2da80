"""A feedback loop that holds one temperature by the share of their work that the applications may do.

It is a proportional-integral controller in velocity form. That starts to cut as soon as the temperature
would reach its aim within the integral time, so it needs no model of the board.
"""

from __future__ import annotations

INTEGRAL_S, INTEGRAL_POLLS = 12.0, 5.0  # the integral time is the longer, and grows with the noise
# The proportional band is the rise that takes the share from 1 to 0. It widens with the readings' steps,
# which keeps the loop stable on a board that heats quickly, and calm on a noisy sensor.
LEAST_BAND_CELSIUS, BAND_PER_STEP = 5.0, 6.0
REAL_CHANGE, CERTAIN_CHANGE = 3.0, 6.0  # noise levels from the mean
SMOOTHING_POLLS, MEAN_POLLS = 100, 10
FIRST_NOISE_CELSIUS = 1.0  # until it is measured
CLEAR_CELSIUS = 0.7  # a mean this far from the aim is clearly on its side
SETTLED_AFTER_S, SETTLED_CELSIUS = 30.0, 0.3
RELAXED_CELSIUS = 4.0


class HeatLoop:
    def __init__(self, aim_celsius: float, noise_margin: float = 0.0) -> None:
        """Sensor noise makes the real temperature ripple. The aim falls by `noise_margin` times the noise."""
        self.aim_celsius, self._noise_margin = aim_celsius, noise_margin
        self.share = 1.0
        self.settled_celsius: float | None = None  # where it stays, above the aim, at the least share
        self._celsius: float | None = None
        self._at_s = self._mean_celsius = 0.0
        self._last_step = self._usual_step = 0.0
        self._noise = FIRST_NOISE_CELSIUS
        self._polls = 0
        self._was_steady = True
        self._at_least_share: list[tuple[float, float]] = []  # (seconds, °C)
        self._earlier_mean: float | None = None

    @property
    def relaxed(self) -> bool:
        """Whether there is clearly room for more work. One low reading does not show that."""
        return self.share >= 1 and self._mean_celsius < self.aim_celsius - RELAXED_CELSIUS

    def rescale(self, factor: float) -> None:
        """The work that a share of 1 stands for has changed, and the work allowed must not."""
        if self.share < 1:
            self.share = min(1.0, self.share * factor)

    def update(self, celsius: float, now_s: float, least_share: float) -> None:
        if self._celsius is None:
            self._celsius, self._mean_celsius, self._at_s = celsius, celsius, now_s
        step, elapsed_s = celsius - self._celsius, now_s - self._at_s
        self._celsius, self._at_s = celsius, now_s
        self._measure_steps(step)
        band = max(LEAST_BAND_CELSIUS, BAND_PER_STEP * self._usual_step)
        aim = self.aim_celsius - self._noise_margin * self._noise
        error = aim - celsius
        integral_s = max(INTEGRAL_S, INTEGRAL_POLLS * elapsed_s) * max(1.0, self._noise)
        share = self.share + (error * elapsed_s / integral_s - step) / band
        # At either limit, noise can only push the share one way. It leaves a limit only for a real cause.
        self._mean_celsius += (celsius - self._mean_celsius) / MEAN_POLLS
        departure = abs(celsius - self._mean_celsius)
        is_steady = departure < REAL_CHANGE * self._noise
        # With clear room, one odd reading waits for the next to confirm it.
        # The first few readings may agree by chance, which makes the noise look small.
        noise = self._noise if self._polls > MEAN_POLLS else max(self._noise, FIRST_NOISE_CELSIUS)
        has_room = self.relaxed and celsius < aim
        is_lone_spike = has_room and self._was_steady and departure < CERTAIN_CHANGE * noise
        self._was_steady = is_steady
        is_far_below = celsius + 2 * max(0.0, step) < aim - LEAST_BAND_CELSIUS
        is_steadily_below = is_steady and self._mean_celsius < aim - CLEAR_CELSIUS
        if self.share >= 1 and (is_far_below or is_steadily_below or is_lone_spike):
            share = 1.0
        elif self.share <= least_share < 1 and is_steady and self._mean_celsius > aim + CLEAR_CELSIUS:
            share = least_share
        self.share = max(least_share, min(1.0, share))
        self._watch_least_share(celsius, now_s, self.share <= least_share)

    def _measure_steps(self, step: float) -> None:
        self._polls += 1
        weight = 1 / min(self._polls, SMOOTHING_POLLS)
        self._usual_step += weight * (abs(step) - self._usual_step)
        # Noise turns back at once, which a real rise does not.
        turned = min(abs(step), abs(self._last_step)) if step * self._last_step < 0 else 0.0
        self._noise += (3 * turned - self._noise) / min(self._polls + 3, SMOOTHING_POLLS)
        self._last_step = step

    def _watch_least_share(self, celsius: float, now_s: float, at_least_share: bool) -> None:
        """Compares the mean temperatures of one period and the next, to see whether it still falls."""
        readings = self._at_least_share
        if not at_least_share or celsius <= self.aim_celsius:
            readings.clear()
            self.settled_celsius = self._earlier_mean = None
            return
        readings.append((now_s, celsius))
        if now_s - readings[0][0] >= SETTLED_AFTER_S / 2:
            mean = sum(value for _, value in readings) / len(readings)
            has_settled = self._earlier_mean is not None and mean > self._earlier_mean - SETTLED_CELSIUS
            if has_settled or self.settled_celsius is not None:
                self.settled_celsius = mean
            self._earlier_mean = mean
            readings.clear()
