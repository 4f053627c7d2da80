"""The documents that the fleet receives."""

from __future__ import annotations

from collections.abc import Mapping

from edgeq import __version__
from edgeq.agent.deciding.switcher import Switcher
from edgeq.agent.status import Document, describe_checks, describe_model
from edgeq.device.snapshot import Snapshot
from edgeq.policy.building import tier
from edgeq.policy.decide import Decision
from edgeq.policy.profile import Profile


def goal_documents(switcher: Switcher) -> list[Document]:
    goals = switcher.pacing.allowance.goals
    return [
        {"key": goal.key, "text": goal.text, "limiting": goal.share < 1, "unmet": goal.unmet}
        for goal in goals
    ]


def usage_document(switcher: Switcher, name: str) -> Document:
    """What the model's applications do, are allowed, and have saved."""
    decision, totals = switcher.decisions.get(name), switcher.pacing.savings.totals(name)
    return switcher.usage.figures(name) | {
        "rate_scale": decision.rate_scale if decision else None,
        "savings": totals.figures() if totals.calls else None,
    }


def checks_document(switcher: Switcher, name: str) -> Document:
    return describe_checks(switcher.live_models[name].wrong, switcher.usage.check_limit(name))


def state_document(snapshot: Snapshot, profile: Profile, switcher: Switcher) -> Document:
    models = {name: describe_model(each.entry, each.release) for name, each in switcher.live_models.items()}
    for name in models:
        models[name] |= switcher.explain(name) | {"wrong": checks_document(switcher, name)["wrong"]}
    hardware = {
        "board": snapshot.board,
        "platform": snapshot.platform,
        "tier": tier(snapshot),
        "cpu": snapshot.cpu.model,
        "cores": snapshot.cpu.cores,
        "memory_bytes": snapshot.memory.total_bytes,
        "gpu": snapshot.gpu and snapshot.gpu.name,
        "npus": [{"name": npu.name, "usable": npu.usable} for npu in snapshot.npus],
    }
    return {
        "version": __version__,
        "hardware": hardware,
        "profile": profile.name,
        "strategy": profile.strategy,
        "unmet_goals": {goal.key: goal.unmet for goal in switcher.pacing.allowance.goals if goal.unmet},
        "models": models,
    }


def metrics_document(
    snapshot: Snapshot, decisions: Mapping[str, Decision], usage: Mapping[str, Document]
) -> Document:
    readings = snapshot.to_json()
    # These never change, and would be most of the message.
    del readings["cpu"]["features"], readings["cpu"]["model"]
    readings["npus"] = [{"name": npu.name, "load": npu.load} for npu in snapshot.npus]
    models = {
        name: {
            "active": decision.card.name,
            "quality": decision.card.quality,
            "quality_basis": decision.card.quality_basis,
            "card_latency_ms": decision.card.latency_ms,
            "rate_scale": decision.rate_scale,
        }
        | usage.get(name, {})
        for name, decision in decisions.items()
    }
    return {"snapshot": readings, "models": models}
