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
        ("poll: 0", "out of range"),
        ("version: 2", "Upgrade"),
    ],
)
def test_a_bad_profile_names_the_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, text)
