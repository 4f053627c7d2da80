"""A device's desired state, from the table and its tags alone."""

import random
from dataclasses import replace

from edgeq.fleet.operator.home import Home
from edgeq.fleet.operator.targets import Member, Table, Target, audience
from edgeq.fleet.orders import MAX_SETTINGS, Blob, DesiredRelease, Setting

MEMBERS = {"n": Member(("north",), 5), "s": Member(("south",), 5), "old": Member(("north",), 1)}


def deploy(number, *tags, suffix=".tflite"):
    return Target(audience(tags), "m", DesiredRelease(f"r{number}", "m", Blob(f"{number}" * 64, 1, suffix)))


def runs(table, name, member=None):
    desired = table.share(name, member).desired
    return [release.id for release in (*desired.releases, *desired.fallbacks)]


def test_the_latest_target_that_a_device_can_take_is_desired_and_the_one_before_is_its_fallback():
    table = Table([deploy(1), deploy(2), deploy(3, "north", suffix=".onnx")], MEMBERS)
    assert [runs(table, name) for name in MEMBERS] == [["r3", "r2"], ["r2", "r1"], ["r2", "r1"]]


def test_a_rollback_of_all_takes_one_step_for_each_device_and_for_later_ones_like_it():
    members = MEMBERS | {"absent": Member(("east",), 5)}
    first = deploy(1).without(["absent"])
    table = Table([first, deploy(2), deploy(3, "north")], members)
    table = Table([*table.targets, *table.rollback("m", ["n", "s"], ())], members)
    assert [runs(table, name) for name in ("n", "s", "absent")] == [["r2"], ["r1"], ["r2"]]
    assert [runs(table, "later", MEMBERS[name]) for name in ("n", "s")] == [["r2"], ["r1"]]
    assert not table.share("n").has_way_back("m")


def test_only_a_desired_state_that_changes_gets_a_new_revision():
    table = Table([], {}).revised([deploy(1, "north")], MEMBERS, 7)
    assert table.revisions() == {"n": 7, "old": 7}
    table = table.revised(table.targets, {"s": MEMBERS["n"], "n": Member(("north", "roof"), 5)}, 8)
    assert table.revisions() == {"n": 7, "old": 7, "s": 8}


def test_a_target_stays_while_a_later_device_would_need_it():
    targets = [deploy(1, "west"), deploy(2, "north"), deploy(3, "north"), deploy(4, "north")]
    assert Table(targets, {"n": MEMBERS["n"]}).in_use() == set(targets) - {targets[1]}


def test_past_the_limit_a_lifted_pin_gives_way_before_one_that_holds():
    pins = [Setting(f"c{number}", "pin", f"m{number}", "int8") for number in range(MAX_SETTINGS + 1)]
    pins[5] = replace(pins[5], value=None)
    table = Table([Target(audience(()), each.model, setting=each) for each in pins], MEMBERS)
    assert list(table.share("n").desired.settings) == pins[:5] + pins[6:]


def random_change(chance, table, number):
    model, names = chance.choice("mk"), chance.sample(sorted(MEMBERS), chance.randint(1, 3))
    tags = chance.choice((None, None, (), ("north",)))
    to, kind = (
        audience(tags) or frozenset(names),
        chance.choice(("deploy", "deploy", "halt", "rollback", "removal", "pin")),
    )
    if kind == "rollback":
        return table.rollback(model, [name for name in names if table.share(name).has_way_back(model)], tags)
    if kind in ("removal", "pin"):
        return [Target(to, model, setting=Setting(f"c{number}", kind, model, None))]
    blob = Blob(chance.choice("012") * 64, 1, ".tflite")
    deployed = Target(to, model, DesiredRelease(f"r{number}", model, blob))
    return [deployed, Target(to, model, withdrawn=deployed.id)] if kind == "halt" else [deployed]


def test_pruning_changes_no_desired_state(tmp_path):
    """Nothing is published after it, so a device would never hear of a change."""
    for seed in range(40):
        chance = random.Random(seed)
        with Home(tmp_path).journal(f"fleet-{seed}") as journal, journal.transaction():
            journal.enrol(MEMBERS)
            for number in range(25):
                table = journal.table()
                journal.revise(table, [*table.targets, *random_change(chance, table, number)])
                before = journal.table()
                journal.prune()
                for name in MEMBERS:
                    assert journal.table().share(name).desired == before.share(name).desired, (seed, number)
