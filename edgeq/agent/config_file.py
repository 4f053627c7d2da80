"""The configuration file's keys."""

from __future__ import annotations

import os
import re
import shlex
from dataclasses import replace
from pathlib import Path

from edgeq.agent.config import Config, ModelConfig
from edgeq.documents import Section, read_document
from edgeq.errors import InputError
from edgeq.fleet.settings import read_fleet_settings
from edgeq.runtime.backends import RESERVED_NAMES, Backend
from edgeq.store.consent import USUAL_COUNT
from edgeq.store.location import is_local_name
from edgeq.units import (
    between,
    parse_bytes,
    parse_flag,
    parse_hertz,
    parse_integer,
    parse_milliseconds,
    parse_seconds,
)

FORMAT_VERSION = 1
MIN_KEPT_INPUTS, MAX_KEPT_INPUTS = 16, 4096
KEYS = (
    *("version", "state_dir", "sysroot", "profile", "memory_budget", "store_quota", "jobs"),
    *("after_switch", "share_with_group", "gpu", "delegates", "models", "fleet"),
)


def read_config(path: Path | None, defaults: Config, broker: str | None) -> Config:
    document = read_document(path) if path else Section(None, "--broker")
    document.require_version(FORMAT_VERSION)
    document.allow(*KEYS)
    folder = path.absolute().parent if path else Path()

    def beside(text: str) -> Path:
        return folder / os.path.expanduser(_plain(text))

    jobs = document.section("jobs").allow("memory_limit", "time_limit", "trial_time_limit", "low_priority")
    time_limit = between(0.1, 1e7, parse_seconds)
    return replace(
        defaults,
        path=path,
        state_dir=document.get("state_dir", beside, defaults.state_dir),
        sysroot=document.get("sysroot", beside, None),
        profile=document.get("profile", _plain, None),
        memory_budget_bytes=document.get("memory_budget", parse_bytes, defaults.memory_budget_bytes),
        store_quota_bytes=document.get("store_quota", parse_bytes, defaults.store_quota_bytes),
        job_memory_bytes=jobs.get("memory_limit", parse_bytes, None),
        job_time_s=jobs.get("time_limit", time_limit, defaults.job_time_s),
        job_low_priority=jobs.get("low_priority", parse_flag, True),
        trial_time_s=jobs.get("trial_time_limit", time_limit, defaults.trial_time_s),
        after_switch=_command(document),
        share_with_group=document.get("share_with_group", parse_flag, False),
        gpu=document.get("gpu", lambda text: None if text.lower() == "auto" else parse_flag(text), None),
        delegates=_delegates(document.section("delegates"), folder),
        models=_models(document.section("models")),
        fleet=read_fleet_settings(document.section("fleet"), broker),
    )


def _plain(text: str) -> str:
    if "\0" in text or not text.isprintable():
        raise InputError("holds a control character. Remove it.")
    return text


def _command(document: Section) -> tuple[str, ...]:
    words = document.each("after_switch", _plain)
    try:
        return tuple(shlex.split(words[0]) if len(words) == 1 else words)
    except ValueError:
        raise document.error("after_switch", "after_switch: a quote is not closed. Close it.") from None


def _delegates(section: Section, folder: Path) -> tuple[Backend, ...]:
    delegates = []
    for name in section.names():
        if not re.fullmatch(r"[A-Za-z][\w-]{0,31}", name) or name in RESERVED_NAMES:
            raise section.error(name, f"'{name[:40]}' cannot name a delegate. Use a word of your own.")
        entry = section.section(name).allow("library", "options", "int8_only")
        library, options = entry.require("library", _plain), entry.section("options")
        delegates.append(
            Backend(
                name,
                str(folder / library) if "/" in library else library,  # a bare name is the linker's to find
                {key: options.get(key, _plain, "") for key in options.names()},
                entry.get("int8_only", parse_flag, False),
            )
        )
    return tuple(delegates)


def _kept_inputs(text: str) -> int:
    if text.strip().lower() in ("true", "yes", "on"):
        return USUAL_COUNT
    if text.strip().lower() in ("false", "no", "off", "0"):
        return 0
    return int(between(MIN_KEPT_INPUTS, MAX_KEPT_INPUTS, parse_integer)(text))


def _models(section: Section) -> dict[str, ModelConfig]:
    models = {}
    for name in section.names():
        if not is_local_name(name):
            raise section.error(
                name, f"'{name[:40]}' cannot name a model. Use the name given to 'edgeq add'."
            )
        entry = section.section(name).allow("latency_budget", "keep_inputs", "keep_every", "min_rate")
        models[name] = ModelConfig(
            entry.get("latency_budget", parse_milliseconds, None),
            entry.get("keep_inputs", _kept_inputs, None),
            entry.get("keep_every", parse_seconds, ModelConfig.keep_every_s),
            entry.get("min_rate", parse_hertz, 0.0),
        )
    return models
