from pathlib import Path

import pytest

from edgeq.store.records import Entry, Release
from edgeq.store.sealed import Damaged, read_sealed
from edgeq.store.store import Store

EXAMPLES = Path(__file__).with_name("version-1")


def test_records_of_version_1_are_still_read():
    Store(EXAMPLES)
    entry = read_sealed(EXAMPLES / "model.json", Entry.from_json)
    release = read_sealed(EXAMPLES / "release.json", Release.from_json)
    assert entry.live == release.id and entry.active.sha256 == release.sha256
    assert [card.name for card in release.cards] == ["float", "int8"]


@pytest.mark.parametrize(
    "damage", [lambda text: text.replace("1.0", "0.0", 1), lambda text: text[:200], lambda _: "[]"]
)
def test_a_changed_figure_or_a_cut_file_is_never_believed(tmp_path, damage):
    (tmp_path / "release.json").write_text(damage((EXAMPLES / "release.json").read_text()))
    with pytest.raises(Damaged):
        read_sealed(tmp_path / "release.json", Release.from_json)
