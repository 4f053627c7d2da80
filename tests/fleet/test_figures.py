import pytest

from edgeq.cli.fleet.outcomes import milliseconds


@pytest.mark.parametrize(
    ("value", "text"), [(0.02331, "0.0233"), (12.34, "12.3"), (2345.6, "2346"), (None, None)]
)
def test_a_latency_is_neither_rounded_to_zero_nor_given_an_exponent(value, text):
    assert milliseconds(value) == text
