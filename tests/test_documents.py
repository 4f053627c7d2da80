"""Files as people save them, and files past a limit."""

import json

import pytest
import yaml

from edgeq import documents
from edgeq.agent.config import Config
from edgeq.agent.config_file import read_config
from edgeq.errors import InputError
from edgeq.policy.profile_file import load_profile
from edgeq.policy.scenarios import load_scenario
from edgeq.quantizer.recipe import read_recipe

FILES = {
    "profile": ("strategy: thermal\nbattery:\n  low: 40\n", lambda path: load_profile(str(path))),
    "recipe": ("precision: int8\ncorrect_bias: false\n", read_recipe),
    "config": ("store_quota: 1GB\njobs:\n  low_priority: false\n", lambda p: read_config(p, Config(p), None)),
}
SAVED = {
    "BOM": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "UTF-16": lambda text: text.encode("utf-16"),
    "UTF-16 with no BOM": lambda text: text.encode("utf-16-be"),
    "capitals": lambda text: text.upper().encode(),
    "hyphens": lambda text: text.replace("_", "-").encode(),
    "no-break spaces": lambda text: text.replace(" ", "\xa0").encode(),
    "off": lambda text: text.replace("false", "off").encode(),
    "JSON with tabs": lambda text: json.dumps(yaml.safe_load(text), indent="\t").encode("utf-8-sig"),
}


def read(folder, kind, content):
    (path := folder / "file.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return FILES[kind][1](path)


@pytest.mark.parametrize("way", SAVED)
def test_a_file_as_people_save_it_reads_the_same(tmp_path, way):
    for kind, (text, _) in FILES.items():
        assert read(tmp_path, kind, SAVED[way](text)) == read(tmp_path, kind, text)


@pytest.mark.parametrize(
    ("line", "field", "value"),
    [
        ("memory: {low: 512 MB}", "memory_low_bytes", 512_000_000),
        ("memory: {low: 512MiB}", "memory_low_bytes", 512 << 20),
        ("min_quality: 80%", "min_quality", 0.8),
        ("min_quality: 0,85", "min_quality", 0.85),
        ("battery: {last_for: 8h30m}", "battery_last_for_s", 30_600),
        ("battery: {last_for: 8H 30M}", "battery_last_for_s", 30_600),
        ("battery: {last_for: '1 day, 2 hrs 1 minute'}", "battery_last_for_s", 93_660),
        ("dwell: 1m1,5s", "dwell_s", 61.5),
        ("dwell: 1e2s", "dwell_s", 100),
    ],
)
def test_a_value_as_people_type_it_is_understood(tmp_path, line, field, value):
    assert getattr(read(tmp_path, "profile", line), field) == value


def test_a_trace_is_known_whatever_the_order_of_its_keys(tmp_path):
    reading = {"thermal": {"celsius": 50}, "memory": {"available_bytes": 9}, "battery": {"percent": None}}
    (path := tmp_path / "t.jsonl").write_text(
        "".join(json.dumps(reading | {"time_s": s}) + "\n" for s in (0, 9))
    )
    assert load_scenario(str(path), 1, 1).duration_s == 9


ALIAS_BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        pytest.param(
            "poll: 1s\nstratgy: thermal", "line 2: unknown key 'stratgy'. Did you mean 'strategy'", id="typo"
        ),
        pytest.param("extends: *base*", "Put quotes around", id="unquoted pattern"),
        pytest.param("dwell: 1,500", "ambiguous. Write 1500 or 1.500", id="comma"),
        pytest.param("dwell: 8h30", "'8h30' is not understood.* 8h30m", id="a part with no unit"),
        pytest.param("dwell: 8h 9h", "not understood", id="a unit twice"),
        pytest.param("dwell: 8h -30m", "not understood", id="a negative part"),
        pytest.param('extends: "~\\0"', "no text", id="NUL in a path"),
        pytest.param('extends: "/\\ud800"', "no text", id="half a character in a path"),
        pytest.param("#" * (documents.MAX_DOCUMENT_BYTES + 1), "limit of 2,000,000", id="size"),
        pytest.param("[" * 100_000, "limit of 32", id="nesting"),
        pytest.param(ALIAS_BOMB, "limit of 250,000", id="aliases"),
        pytest.param(f"poll: {'.' * 5000}x1", "limit of 4,096", id="long value"),
    ],
)
def test_what_is_ambiguous_or_past_a_limit_is_named(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, "profile", text)


def test_json_escapes_read_as_json_reads_them():
    text = "a 😀 and a literal \\ud83d\\ude00"
    content = json.dumps({"name": text}, indent="\t").encode()
    assert documents.parse_document(content, "file").require("name", str) == text
