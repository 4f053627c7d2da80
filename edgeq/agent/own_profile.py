"""A profile of the operator's own, as data that can travel: its keys and values, and never a path."""

from __future__ import annotations

import json
import os
import tempfile
from pathlib import Path
from typing import Any

from edgeq.documents import Section, parse_document, read_document
from edgeq.files import write_atomically
from edgeq.policy.profile_file import FORMAT_VERSION, KEYS, OTHER_KEYS, bundled_profiles, load_profile
from edgeq.store.location import parse_local_name
from edgeq.units import one_of

BATTERY_GOALS = ("last_for", "last_until")
Values = dict[str, Any]


def bundled_name(reference: str) -> str | None:
    name = reference.strip().lower().replace("_", "-")
    return name if name in bundled_profiles() else None


def flattened(path: Path) -> str:
    """One document that means what this file and the files that it extends do."""
    load_profile(str(path.absolute()))  # refuses a bad value or a circle, by file and line
    return json.dumps(_with_parents(path), separators=(",", ":"))


def path_of(state_dir: Path, name: str) -> Path:
    return state_dir / "profiles" / f"{parse_local_name(name, 'name a profile')}.yaml"


def store_own_profile(state_dir: Path, name: str, text: str) -> None:
    """It is tried before it replaces one of the same name."""
    document = parse_document(text.encode(errors="replace"), f"the profile '{name}'")
    document.require_version(FORMAT_VERSION)
    document.get("extends", one_of(*bundled_profiles()), None)
    (path := path_of(state_dir, name)).parent.mkdir(exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=path.parent, suffix=".yaml", encoding="utf-8") as trial:
        trial.write(text)
        trial.flush()
        load_profile(trial.name)
    write_atomically(path, text.encode())


def _with_parents(path: Path) -> Values:
    document = read_document(path)
    values: Values = {"version": FORMAT_VERSION}
    if parent := document.get("extends", str, None):
        if name := bundled_name(parent):
            values["extends"] = name
        else:
            values = _with_parents(path.parent / os.path.expanduser(parent))
    for name in KEYS:
        own = _values_of(document.section(name) if name else document, name)
        target = values.setdefault(name, {}) if name and own else values
        if any(
            own.get(goal, "off").strip().lower() not in ("off", "no", "false", "none")
            for goal in BATTERY_GOALS
        ):
            for goal in BATTERY_GOALS:  # either one replaces the other
                target.pop(goal, None)
        target.update(own)
    return values


def _values_of(section: Section, name: str) -> Values:
    values: Values = {key: section.require(key, str) for key in KEYS[name] if key in section}
    if name:
        values |= {key: section.each(key, str) for key in OTHER_KEYS.get(name, ()) if key in section}
    return values
