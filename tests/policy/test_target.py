from dataclasses import replace

import pytest

from edgeq.device.snapshot import Battery, Memory, Snapshot, Thermal
from edgeq.policy.decide import Constraints, decide
from edgeq.policy.pressure import assess
from edgeq.policy.profile import Profile
from tests.policy.measured import ladder, rung

CALM = Snapshot()


def choice(cards, snapshot=CALM, constraints=None, **settings):
    profile = Profile(**settings)
    return decide(cards, assess(snapshot, profile), profile, constraints)


def test_with_no_pressure_the_cheapest_rung_that_holds_the_target_runs():
    decision = choice(cards := ladder("efficientnet-lite0"))
    assert decision.card.name == "int8" and "57% of the CPU time of float" in decision.reason
    assert choice(cards, prefer="quality").card.name == "float"
    assert choice(cards, target_quality=0.9999).card.precision in ("float", "fp16")


def test_a_good_int8_is_not_refused_for_having_few_samples():
    cards = ladder("efficientnet-lite0-few-samples")
    assert rung(cards, "int8").quality_low < 0.7 and choice(cards).card.name == "int8"


def test_a_lucky_few_samples_promote_no_bad_rung():
    cards = ladder("efficientnet-lite0-few-samples")
    lucky = replace(rung(cards, "int4"), quality=1.0, cpu_ms=1.0)
    assert choice([rung(cards, "float"), lucky]).card.name == "float"


def test_made_up_inputs_promote_no_rung():
    decision = choice(ladder("efficientnet-lite0-no-samples"))
    assert decision.card.name == "float" and "--data" in decision.reason


def test_the_choice_does_not_depend_on_names():
    cards = ladder("efficientnet-lite0")
    renamed = [
        replace(card, name=f"r{n}", variant=card.variant[::-1], precision="?") for n, card in enumerate(cards)
    ]
    assert renamed.index(choice(renamed).card) == cards.index(choice(cards).card)


@pytest.mark.parametrize(
    "snapshot",
    [
        Snapshot(thermal=Thermal(75)),
        Snapshot(battery=Battery(8, False)),
        Snapshot(memory=Memory(4 * 10**9, 50 * 10**6)),
    ],
)
@pytest.mark.parametrize("model", ["resnet18", "efficientnet-lite0"], ids=["saves half", "saves less"])
def test_pressure_never_undoes_what_the_usual_rung_saves(snapshot, model):
    cards = ladder(model)
    decision = choice(cards, snapshot)
    assert decision.card.cpu_ms <= choice(cards).card.cpu_ms and decision.rate_scale is None


def test_a_goal_trades_quality_before_frames_but_not_below_the_floor():
    cards = ladder("efficientnet-lite0")
    smaller = replace(
        rung(cards, "int8"), name="small", variant="small", quality=0.95, divergence=0.3, cpu_ms=6
    )

    def under(share, **settings):
        constraints = Constraints("int8", affordable_share=share, goal="hold 70 °C")
        return choice([*cards, smaller], constraints=constraints, **settings).card.name

    assert [under(1.2), under(0.98), under(0.7), under(0.7, min_quality=0.96)] == [
        "int8",
        "int8",
        "small",
        "int8",
    ]
