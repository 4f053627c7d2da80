import pytest

from edgeq.errors import InputError
from edgeq.fleet.device import ledger
from edgeq.fleet.device.ledger import Ledger


def write(folder):
    with Ledger(folder).change() as entries:
        entries.counter = 5
    return folder / "ledger.json"


def test_a_rotted_version_starts_a_new_epoch(tmp_path):
    path = write(tmp_path)
    path.write_text(path.read_text().replace('"version": 1', '"version": 3'))
    assert Ledger(tmp_path).entries.epoch


def test_what_a_later_edgeq_seals_is_refused_untouched(tmp_path, monkeypatch):
    with monkeypatch.context() as later:
        later.setattr(ledger, "VERSION", 2)
        content = (path := write(tmp_path)).read_text()
    with pytest.raises(InputError, match="newer edgeq"):
        Ledger(tmp_path)
    assert path.read_text() == content
