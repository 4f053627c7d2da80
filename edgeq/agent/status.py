"""The store as the JSON of `edgeq status`."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

from edgeq import __version__
from edgeq.agent.waiting import waiting_reason
from edgeq.errors import EdgeqError, suggest
from edgeq.policy.ladder import ladder_of
from edgeq.store.checks import BYPASSES, LIMITS, WrongRung, read_checks
from edgeq.store.checksummed import NewerStore
from edgeq.store.control import ask_daemon
from edgeq.store.disk import disk_problem, free_bytes
from edgeq.store.locks import is_held
from edgeq.store.records import Entry, Release
from edgeq.store.savings import read_totals
from edgeq.store.set_aside import read_set_aside
from edgeq.store.store import Store

Document = dict[str, Any]


def describe_model(entry: Entry, release: Release) -> Document:
    active = entry.active
    return {
        "active": active and active.rung,
        "reason": active and active.reason,
        "backend": active and active.backend["name"],
        "threads": active and active.threads,
        "pinned": entry.pinned,
        "sha256": release.sha256,
        "variants": [card.to_json() for card in release.cards],
        "ladder": [card.name for card in ladder_of(release.cards)],
        "refused": release.why_absent,
        "failed": release.failed,
    }


def describe_checks(wrong: Iterable[WrongRung], limit: str | None) -> Document:
    return {
        "wrong": [asdict(finding) | {"message": finding.text} for finding in wrong],
        "check_limit": {"kind": limit, "message": LIMITS[limit]} if limit in LIMITS else None,
    }


def unknown_models(store: Store, configured: Iterable[str]) -> dict[str, str]:
    """The configuration's models that are not in the store, each with a hint. One may be yet to come."""
    names = store.names()
    return {
        name: suggest(name, names) if names else "Add it with 'edgeq add'."
        for name in sorted(set(configured) - set(names))
    }


def unknown_model_note(name: str, hint: str) -> str:
    return f"The configuration's 'models' names '{name}', which is not in the store. {hint}"


def describe(store: Store, live: Document | None = None, configured: Iterable[str] = ()) -> Document:
    """`live` is what only the process that decides knows; without it, a running daemon is asked."""
    live = live or ask_daemon(store.root, "status", timeout_s=2) or {}
    models, unfinished, problems = {}, [], dict(live.get("problems", {}))
    for name in store.names():
        try:
            entry = store.entry(name)
            unfinished += [name] if entry.staged else []
            if entry.live:
                release = store.release(name, entry.live)
                model = describe_model(entry, release)
                known = live.get("models", {}).get(name, {})
                if known.get("active") != model["active"]:  # the daemon has yet to see a switch
                    known = {"savings": known.get("savings")}
                model |= {"unapplied": None, "savings": None} | known
                checks = read_checks(store, name, release.id)
                for key, stored in describe_checks(checks.in_force(release), checks.limit).items():
                    model[key] = model.get(key) or stored
                if not model["savings"] and (totals := read_totals(store, name)).calls:
                    model["savings"] = totals.figures()
                kind = model["check_limit"] and model["check_limit"]["kind"]
                if kind in BYPASSES:
                    model["reason"] = BYPASSES[kind]
                elif release.is_gathering and not entry.pinned:
                    model["reason"] = waiting_reason(store, name, release, bool(live.get("daemon")))
                models[name] = model | {"path": str(store.current(name))}
        except NewerStore:
            raise
        except EdgeqError as error:
            problems |= {name: str(error)} if store.folder(name).exists() else {}
    problem = disk_problem(store.root)
    # On such a disk a daemon may have no socket, and only its lock shows that it runs.
    is_mute = not live and problem is not None and is_held(store.models)
    return (
        {"version": __version__, "state_dir": str(store.root), "daemon": is_mute}
        | {"disk_problem": problem, "disk_free_bytes": free_bytes(store.root)}
        | {"goals": [], "rejected_reload": None, "unknown_models": unknown_models(store, configured)}
        | live
        | {
            "models": models,
            "staged": unfinished,
            "problems": problems,
            "set_aside": {name: verdict["reason"] for name, verdict in read_set_aside(store).items()},
        }
    )
