import pytest

from edgeq.device.snapshot import Battery, Cpu, Snapshot
from edgeq.errors import InputError
from edgeq.policy.profile import STRATEGIES, Profile
from edgeq.policy.profile_file import bundled_profiles, load_profile, profile_for


def load(tmp_path, text, encoding="utf-8"):
    (tmp_path / "mine.yaml").write_text(text, encoding)
    return load_profile("mine.yaml", tmp_path)


def test_each_strategy_has_a_profile_under_its_name():
    assert [load_profile(name).strategy for name in STRATEGIES] == list(STRATEGIES)
    assert [load_profile(name).name for name in bundled_profiles()] == bundled_profiles()


def test_the_adaptive_profile_states_the_defaults():
    assert load_profile("adaptive") == Profile()


def test_the_probe_chooses_the_profile():
    snapshots = [Snapshot(platform=name) for name in ("linux", "raspberry-pi", "jetson", "android")]
    snapshots.append(Snapshot(platform="raspberry-pi", cpu=Cpu("Arm 0xd08"), battery=Battery(70, False)))
    assert list(map(profile_for, snapshots)) == ["adaptive", "raspberry-pi", "jetson", "termux", "solar"]


def test_a_profile_extends_a_file_that_extends_a_bundled_one(tmp_path):
    (tmp_path / "site.yaml").write_text("extends: battery\ndwell: 1 min")
    profile = load(tmp_path, "Extends: site.yaml\r\nMin-Quality: 0,95\r\nBattery: {Low: 80 %}", "utf-16")
    assert (profile.strategy, profile.dwell_s, profile.min_quality) == ("battery", 60, 0.95)
    assert (profile.battery_low_percent, profile.battery_critical_percent) == (80, 15)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("poll: 5s\nstratgy: battery", "line 2: unknown key 'stratgy'. Did you mean 'strategy'"),
        ("thermal:\n  margn: 3", "line 2.*'margin'"),
        ("extends: mine.yaml", "circle"),
        ("extends: batery", "Did you mean 'battery'"),
        ("battery: {low: 0.4}", "ambiguous"),
        ("battery: {low: 5%}", "below"),
        ("battery: {last_for: 8}", "unit"),
        ("battery: {last_until: 25:00}", "time of day"),
        ("battery: {last_for: 8h, last_until: 6:30}", "Keep one"),
        ("prefer: efficency", "Did you mean 'efficiency'"),
        ("poll: 0", "out of range"),
        ("version: 2", "Upgrade"),
    ],
)
def test_a_bad_profile_names_the_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, text)


@pytest.mark.parametrize("written", ["06:30", '"06:30"', "6:30", "6.30", "06:30:00", "6:30 AM"])
def test_a_time_of_day_reads_as_people_write_it(tmp_path, written):
    assert load(tmp_path, f"battery:\n  last_until: {written}").battery_last_until_s == 6.5 * 3600


def test_a_profile_replaces_or_drops_the_goals_of_the_one_that_it_extends(tmp_path):
    (tmp_path / "site.yaml").write_text("thermal: {hold: 70 °C}\nbattery: {last_until: 06:30}", "utf-8")
    profile = load(tmp_path, "extends: site.yaml\nthermal: {hold: off}\nbattery: {last_for: 8 hours}")
    assert (profile.thermal_hold_celsius, profile.battery_last_until_s) == (None, None)
    assert profile.battery_last_for_s == 8 * 3600
