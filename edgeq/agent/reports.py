"""The documents that the fleet receives."""

from __future__ import annotations

from collections.abc import Mapping

from edgeq import __version__
from edgeq.agent.deciding.switcher import Switcher
from edgeq.agent.deciding.usage import Usage
from edgeq.agent.status import Document, describe_model
from edgeq.device.snapshot import Snapshot
from edgeq.policy.building import tier
from edgeq.policy.decide import Decision
from edgeq.policy.profile import Profile


def state_document(snapshot: Snapshot, profile: Profile, switcher: Switcher) -> Document:
    models = {name: describe_model(each.entry, each.release) for name, each in switcher.live_models.items()}
    for name, decision in switcher.decisions.items():
        models[name]["reason"] = decision.reason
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
        "models": models,
    }


def metrics_document(snapshot: Snapshot, decisions: Mapping[str, Decision], usage: Usage) -> Document:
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
        | usage.figures(name)
        for name, decision in decisions.items()
    }
    return {"snapshot": readings, "models": models}
