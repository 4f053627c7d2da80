import pytest

from edgeq.fleet.orders import Command
from edgeq.fleet.parsing import parse
from edgeq.fleet.wire import Rejected


def pin(words):
    return parse(Command, {"id": "c", "counter": 1, "command": "pin", "arguments": words})


@pytest.mark.parametrize("rung", ["int8", "int8@gpu", "int8@4-threads"])
def test_a_rung_on_any_back_end_can_be_pinned(rung):
    assert pin(["meter", rung]).arguments == ("meter", rung)


@pytest.mark.parametrize("words", [["m@x", "int8"], ["m", "int8@../x"], ["m", "a@b@c"], ["m", "@"], ["m", 8]])
def test_nothing_else_gets_in_with_it(words):
    with pytest.raises(Rejected):
        pin(words)
