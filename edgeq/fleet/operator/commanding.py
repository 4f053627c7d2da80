"""Send a command and collect each device's answer. Devices know it by its id, so sending again is safe."""

from __future__ import annotations

import time
from collections.abc import Sequence

from edgeq.fleet.actions import Document
from edgeq.fleet.operator.journal import Change, new_change
from edgeq.fleet.operator.tracking import DISTRUST, Operator, Tracker
from edgeq.fleet.wire import MAX_TEXT, dig

NO_ANSWER = "no answer"
FINAL = ("done", "failed")


def plan_command(
    operator: Operator, devices: Sequence[str], words: Sequence[str], timeout_s: float, summary: str = ""
) -> Change:
    plan = {
        "command": words[0],
        "arguments": list(words[1:]),
        "counter": operator.journal.next_counter(),
        "timeout_s": timeout_s,
        # Fixed now: after a device loses its ledger, a fresh epoch would let the command run again.
        "epochs": {
            name: epoch for name in devices if (epoch := dig(operator.device(name).state, str, "epoch"))
        },
    }
    change = new_change("command", summary or " ".join(words), operator.signer.public_key, plan)
    operator.journal.save(change, {name: {"status": NO_ANSWER} for name in devices})
    return change


def run_command(operator: Operator, change: Change) -> dict[str, Document]:
    """Ends when every device has finished, or none of the rest has spoken for the timeout."""
    tracker, plan = Tracker(operator, change), change.plan
    order = {"id": change.id} | {key: plan[key] for key in ("counter", "command", "arguments")}

    def is_pending(device: str) -> bool:
        return tracker.outcomes[device]["status"] not in FINAL

    def on_result(device: str, result: Document) -> None:
        if result.get("id") == change.id and device in tracker.outcomes and is_pending(device):
            outcome: Document = {"status": result["status"] if result.get("status") in FINAL else "accepted"}
            if message := dig(result, str, "message"):
                outcome["message"] = message[:MAX_TEXT]
            if (output := dig(result, dict, "output")) is not None:
                outcome["output"] = output
            tracker.note(device, outcome)

    def ask(devices: Sequence[str]) -> None:
        operator.session.deliver(
            operator.order(name, "cmd", order | {"epoch": plan["epochs"].get(name, "")}) for name in devices
        )

    def give_up() -> bool:
        if not operator.session.link.connected:  # the silence is the broker's
            tracker.last_news_s = time.monotonic()
        return bool(time.monotonic() - tracker.last_news_s > plan["timeout_s"])

    operator.session.handlers["result"] = on_result
    tracker.ask_until_done(change.summary, list(tracker.outcomes), is_pending, ask, give_up)
    del operator.session.handlers["result"]
    for device, outcome in list(tracker.outcomes.items()):
        if outcome["status"] == NO_ANSWER and operator.is_distrusted_by(device):
            tracker.note(device, outcome | {"message": DISTRUST})
        elif is_pending(device) and not operator.device(device).online:
            tracker.note(device, outcome | {"message": "It is offline."})
    change.status = "done"
    tracker.save()
    return tracker.outcomes
