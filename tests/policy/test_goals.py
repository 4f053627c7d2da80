import math
import random
import re
from statistics import mean

import pytest

from edgeq.device.snapshot import Battery, Snapshot, Thermal
from edgeq.policy.charge_loop import ChargeLoop
from edgeq.policy.goals import Governor
from edgeq.policy.heat_loop import HeatLoop
from edgeq.policy.profile import Profile
from edgeq.policy.sharing import Demand, share_out
from tests.policy.boards import RUNG, play

HOUR_S = 3600


@pytest.mark.parametrize(
    ("poll_s", "time_constant_s", "full_rise"),
    [(1, tau, rise) for tau in (10, 40, 300) for rise in (35, 70)]
    + [(5, 10, 35), (5, 100, 70), (15, 300, 35)],
)
def test_a_temperature_is_held_with_little_room_unused(poll_s, time_constant_s, full_rise):
    rows = play(Profile(poll_s=poll_s, thermal_hold_celsius=70), 480, time_constant_s, full_rise)
    heat = [celsius for celsius, _, _ in rows]
    settled = heat[len(heat) // 2 :]
    assert max(heat) < 73 and max(settled) < 71 and mean(settled) > 67.5


@pytest.mark.parametrize("seed", range(10))
def test_a_noisy_reading_cuts_nothing_while_the_board_warms_to_far_under_its_goal(seed):
    noise, loop = random.Random(seed), HeatLoop(aim_celsius=69, noise_margin=0.6)
    for poll in range(500):
        loop.update(62 - 7 * math.exp(-poll / 60) + noise.gauss(0, 1.5), 5 * poll, least_share=0.01)
        assert loop.share == 1


def test_first_readings_that_agree_by_chance_do_not_make_the_next_an_alarm():
    loop = HeatLoop(aim_celsius=69, noise_margin=0.6)
    for poll, celsius in enumerate([53.5, 53.2, 54.9, 59.1, 57.4]):
        loop.update(celsius, 5 * poll, least_share=0.01)
        assert loop.share == 1


def test_with_no_goal_it_stays_just_short_of_throttling():
    heat = [celsius for celsius, _, _ in play(Profile(), 600)]
    assert max(heat) < 80 and mean(heat[-400:]) > 77.5


def test_noise_alone_slows_nothing():
    rows = play(Profile(), 3600, time_constant_s=300, full_rise=22, noise=2.5)
    assert not any(allowance.rate_scales for _, _, allowance in rows)


@pytest.mark.parametrize(
    ("joules", "busy_watts", "poll_s"), [(1120, 5, 1), (800, 5, 5), (1120, 15, 1), (3000, 15, 5)]
)
def test_a_battery_lasts_and_is_spent_evenly(joules, busy_watts, poll_s):
    rows = play(Profile(poll_s=poll_s, battery_last_for_s=300), 300, joules=joules, busy_watts=busy_watts)
    assert 50 < rows[len(rows) // 2][1] < 60 and 10 <= rows[-1][1] < 15


def test_one_low_reading_just_before_the_deadline_does_not_stop_the_work():
    loop = ChargeLoop(80, reserve_percent=10, now_s=0, deadline_s=8 * HOUR_S)
    for now_s in range(0, 8 * HOUR_S - 60, 15):
        loop.update(round(80 - 68 * now_s / (8 * HOUR_S)), now_s, least_share=0.01)
    before = loop.share
    loop.update(10, 8 * HOUR_S - 60, least_share=0.01)
    assert loop.share > 0.9 * before
    for now_s in range(8 * HOUR_S - 45, 8 * HOUR_S + 600, 15):
        loop.update(9, now_s, least_share=0.01)
    assert loop.share == 0.01


def test_a_battery_that_will_last_anyway_slows_nothing():
    rows = play(Profile(poll_s=1, battery_last_for_s=300), 300, joules=3000)
    assert not any(allowance.rate_scales for _, _, allowance in rows)


def test_a_temperature_that_cannot_be_held_is_reported_with_one_that_can():
    def last_allowance(hold):
        return play(Profile(poll_s=1, thermal_hold_celsius=hold), 400, least_hz=70)[-1][2]

    allowance = last_allowance(70)
    assert allowance.rate_scales == {"m": 0.7} and "'min_rate' of 'm'" in allowance.goals[0].unmet
    offered = int(re.search(r"thermal.hold: (\d+)", allowance.goals[0].unmet)[1])
    assert offered <= 81 and not last_allowance(offered).goals[0].unmet


def test_a_battery_life_that_cannot_be_reached_is_reported_with_one_that_can():
    unmet = play(Profile(poll_s=1, battery_last_for_s=300), 150, joules=600)[-1][2].goals[-1].unmet
    offered_s = 60 * float(re.search(r"last_for: ([\d.]+) min", unmet)[1])
    assert (
        offered_s > 200
        and play(Profile(poll_s=1, battery_last_for_s=offered_s), offered_s, joules=600)[-1][1] > 9
    )


def test_a_goal_with_no_sensor_is_reported():
    profile = Profile(thermal_hold_celsius=70, battery_last_for_s=HOUR_S)
    heat, charge = Governor().update(Snapshot(), profile, {}, 0, 0).goals
    assert "no temperature" in heat.unmet and "no battery" in charge.unmet


def test_a_time_of_day_is_reached_across_midnight_and_a_clock_that_is_set():
    governor, profile, percent = Governor(), Profile(battery_last_until_s=6.5 * HOUR_S), 90.0
    for now_s in range(0, int(8.5 * HOUR_S), 30):
        clock_s = 5 * HOUR_S + now_s if now_s < 600 else (22 * HOUR_S + now_s) % (24 * HOUR_S)
        reading = Snapshot(battery=Battery(round(percent), False))
        allowance = governor.update(reading, profile, {"m": Demand(RUNG, 10)}, now_s, clock_s)
        percent -= (4 + 12 * allowance.rate_scales.get("m", 1)) * 30 / HOUR_S
    assert 10 <= percent < 15
    plugged_in = Snapshot(thermal=Thermal(40), battery=Battery(12, True))
    assert not governor.update(plugged_in, profile, {"m": Demand(RUNG, 10)}, now_s, clock_s).rate_scales


def test_models_give_way_alike_until_one_reaches_its_least_rate():
    work = {"door": 10.0, "yard": 30.0}
    assert share_out(0.5, work, {"door": 0.1, "yard": 0.1}) == {"door": 0.5, "yard": 0.5}
    assert share_out(0.5, work, {"door": 0.8, "yard": 0.1}) == pytest.approx({"door": 0.8, "yard": 0.4})
    assert share_out(0.1, work, {"door": 0.8, "yard": 0.1}) == {"door": 0.8, "yard": 0.1}
