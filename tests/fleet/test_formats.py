"""The published schemas, and stored examples of each format that every later version must still read."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator

from edgeq.errors import EdgeqError, InputError
from edgeq.fleet.device.ledger import Ledger
from edgeq.fleet.operator.home import Home
from edgeq.fleet.orders import COMMANDS, Desired
from edgeq.fleet.parsing import parse
from edgeq.fleet.signing import Signer, open_order
from tests.fleet.pretend import write_model
from tests.fleet.schemas import SCHEMAS, validate

STORED = Path(__file__).parent / "stored_v1"  # its key was made for these files alone
FIRST_KEY = Signer(bytes(32)).public_key


def test_every_kind_of_payload_fits_its_schema(site, tmp_path):
    heard = site.broker.subscribe()
    site.device("pi-1")
    site.fleet("rotate-key")
    site.fleet("send", "requantize", "meter", "--all")
    for quality in (0.99, 0.5):
        site.fleet("deploy", "meter", write_model(tmp_path / "m", quality), "--no-check")
    heard.wait("event", lambda event: "rejected" in event["message"])
    assert validate(heard.messages) == set(SCHEMAS)
    for schema in SCHEMAS.values():
        Draft202012Validator.check_schema(schema)
    assert SCHEMAS["cmd"]["properties"]["order"]["contentSchema"]["properties"]["command"]["enum"] == [
        *COMMANDS
    ]


def test_stored_orders_ledger_journal_and_key_are_still_read(tmp_path):
    command, keys = open_order((STORED / "cmd.json").read_bytes(), {FIRST_KEY: FIRST_KEY}, "default")
    assert (command["command"], command["arguments"]) == ("pin", ["meter", "int8"])
    desired = parse(Desired, open_order((STORED / "desired.json").read_bytes(), keys, "default")[0])
    assert desired.releases[0].name == "meter"

    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)
    entries = Ledger(tmp_path).entries
    assert (entries.desired, entries.keys, entries.epoch) == (desired, keys, "")
    with closing(sqlite3.connect(tmp_path / "journal.sqlite")) as database:
        database.executescript((STORED / "journal.sql").read_text())
    with Home(tmp_path).journal("default") as journal:
        assert journal.table().share("pi-1").desired.releases == desired.releases
    (tmp_path / "signing.key").chmod(0o600)
    assert Home(tmp_path).read_signer().public_key == keys[FIRST_KEY]


def test_a_newer_or_damaged_journal_or_key_is_refused_untouched(tmp_path):
    home = Home(tmp_path)
    with closing(sqlite3.connect(home.journal_file)) as database:
        database.execute("PRAGMA user_version = 4")
    before = home.journal_file.read_bytes()
    with pytest.raises(InputError, match="newer"), home.journal("default"):
        pass
    assert home.journal_file.read_bytes() == before
    home.journal_file.write_text("rot" * 100)
    with pytest.raises(EdgeqError, match="backup"), home.journal("default"):
        pass
    home.key_file.touch(0o600)
    for content, complaint in (({"version": 2}, "newer"), ({"version": 1, "seed": "AA=="}, "backup")):
        home.key_file.write_text(json.dumps(content))
        with pytest.raises(InputError, match=complaint):
            home.read_signer()


def test_a_journal_of_version_3_and_its_orders_mean_the_same(tmp_path):
    stored = STORED.with_name("stored_third_journal")
    with closing(sqlite3.connect(Home(tmp_path).journal_file)) as database:
        database.executescript((stored / "journal.sql").read_text())
    with Home(tmp_path).journal("default") as journal:
        table, (paused,) = journal.table(), journal.unfinished_rollouts()
        assert sorted(each.status for each in journal.outcomes(paused).values()) == ["live", "not sent"]
    wanted = parse(dict[str, Desired], json.loads((stored / "desired.json").read_text()))
    assert {name: table.share(name).desired for name in table.members} == wanted
