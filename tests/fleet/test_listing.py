import pytest

from edgeq.api.tables import milliseconds
from edgeq.cli.fleet.listing import table_lines
from edgeq.fleet.operator.devices import Device
from edgeq.fleet.reports import State


@pytest.mark.parametrize(
    ("value", "text"), [(0.02331, "0.0233"), (12.34, "12.3"), (2345.6, "2346"), (None, None)]
)
def test_a_latency_is_neither_rounded_to_zero_nor_given_an_exponent(value, text):
    assert milliseconds(value) == text


def test_a_row_ends_with_a_goal_that_cannot_be_met():
    device = Device("pi-1", state=State(unmet_goals={"thermal.hold": "It stays at 75 °C."}))
    assert table_lines([device])[1].endswith("The goal 'thermal.hold' cannot be met. It stays at 75 °C.")
