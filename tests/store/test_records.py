from pathlib import Path

import pytest

from edgeq.store import checksummed
from edgeq.store.checksummed import Damaged, NewerStore, read_checksummed, write_checksummed
from edgeq.store.records import Entry, Release
from edgeq.store.store import Store

EXAMPLES = Path(__file__).with_name("version-1")


def test_records_of_version_1_are_still_read():
    Store(EXAMPLES)
    entry = read_checksummed(EXAMPLES / "model.json", Entry.from_json)
    release = read_checksummed(EXAMPLES / "release.json", Release.from_json)
    assert entry.live == release.id and entry.active.sha256 == release.sha256
    assert [card.name for card in release.cards] == ["float", "int8"]


@pytest.mark.parametrize(
    "damage", [lambda text: text.replace("1.0", "0.0", 1), lambda text: text[:200], lambda _: "[]"]
)
def test_a_changed_figure_or_a_cut_file_is_never_believed(tmp_path, damage):
    (tmp_path / "release.json").write_text(damage((EXAMPLES / "release.json").read_text()))
    with pytest.raises(Damaged):
        read_checksummed(tmp_path / "release.json", Release.from_json)


def test_a_rotted_version_is_damage_and_a_later_edgeqs_record_is_not(tmp_path, monkeypatch):
    stored, path = (EXAMPLES / "model.json").read_text(), tmp_path / "model.json"
    for digit in "023456789":
        path.write_text(stored.replace('"version": 1', f'"version": {digit}'))
        with pytest.raises(Damaged):
            read_checksummed(path, dict)
    with monkeypatch.context() as later:
        later.setattr(checksummed, "FORMAT_VERSION", 2)
        write_checksummed(path, content := {"live": None})
        assert read_checksummed(path, dict) == content
    with pytest.raises(NewerStore):
        read_checksummed(path, dict)


def test_fields_that_a_later_release_added_are_kept():
    release = read_checksummed(EXAMPLES / "release.json", dict) | {"label": "v2"}
    release["variants"]["int8"] |= {"colour": "red"}
    release["variants"]["int8"]["cards"][0] |= {"watts": 2}
    written = Release.from_json(release).to_json()
    variant = written["variants"]["int8"]
    assert (written["label"], variant["colour"], variant["cards"][0]["watts"]) == ("v2", "red", 2)


def test_a_provisional_variant_keeps_the_key_that_earlier_releases_read():
    stored = read_checksummed(EXAMPLES / "release.json", dict)
    stored["variants"]["int8"]["is_draft"] = True
    release = Release.from_json(stored)
    assert [variant.is_provisional for variant in release.variants.values()] == [False, True]
    written = release.to_json()["variants"]["int8"]
    assert written["is_draft"] and "is_provisional" not in written
