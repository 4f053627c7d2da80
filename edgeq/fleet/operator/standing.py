"""Changes that were sent to a tag or to all, kept for the devices that are enrolled later."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace

from edgeq.fleet.operator.intents import Intent, intent_of, revise
from edgeq.fleet.operator.journal import Journal
from edgeq.fleet.orders import REMOVAL, Setting


@dataclass(frozen=True)
class StandingOrder:
    """One of a release to deploy, releases to withdraw, and a setting."""

    revision: int  # a device whose intent is as new as this has had its turn
    tags: list[str]  # with none, it is for all
    model: str | None
    release: str | None = None
    withdrawn: list[str] = field(default_factory=list)
    setting: Setting | None = None
    but: list[str] = field(default_factory=list)  # devices that refused it

    def covers(self, other: StandingOrder) -> bool:
        return not self.tags or bool(other.tags and set(other.tags) <= set(self.tags))


@dataclass(frozen=True)
class Member:
    """What must be known of a device to catch it up."""

    tags: Sequence[str]
    protocol: int


def standing_orders(journal: Journal) -> list[StandingOrder]:
    return [
        replace(StandingOrder(**each), setting=each["setting"] and Setting(**each["setting"]))
        for each in journal.standing_orders()
    ]


def add_standing_order(journal: Journal, new: StandingOrder) -> None:
    with journal.transaction():
        earlier = [each for each in standing_orders(journal) if each != new]
        kept = [each for each in earlier if not (new.covers(each) and _is_outdated(each, new, earlier))]
        deployed = {each.release for each in (*kept, new)}
        orders = [
            each for each in (*kept, new) if not each.withdrawn or deployed.intersection(each.withdrawn)
        ]
        journal.save_standing_orders(
            [asdict(each) for each in sorted(orders, key=lambda each: each.revision)]
        )


def _is_outdated(old: StandingOrder, new: StandingOrder, earlier: list[StandingOrder]) -> bool:
    if old.model != new.model:
        return False
    if new.setting:
        return new.setting.kind == REMOVAL or bool(old.setting and old.setting.subject == new.setting.subject)
    if new.release and old.release:  # the last one before it stays, for a rollback
        rivals = [
            each for each in earlier if each.release and (each.model, each.tags) == (old.model, old.tags)
        ]
        return old != rivals[-1]
    return old.release in new.withdrawn


def catch_up(journal: Journal, members: Mapping[str, Member]) -> list[str]:
    """Give each device the standing orders that it has missed. Returns the devices that got any."""
    if not (orders := standing_orders(journal)):
        return []

    def caught_up(device: str, intent: Intent) -> Intent:
        member, since = members[device], intent.revision
        for order in orders:
            is_for_it = not order.tags or set(order.tags) & set(member.tags)
            if order.revision > since and is_for_it and device not in order.but:
                intent = _obeying(journal, intent, order, member)
        return intent

    with journal.transaction():
        behind = [name for name in members if caught_up(name, known := intent_of(journal, name)) != known]
        if behind:
            revise(journal, behind, caught_up)
    return behind


def _obeying(journal: Journal, intent: Intent, order: StandingOrder, member: Member) -> Intent:
    if order.setting:
        return intent.with_setting(order.setting)
    if order.release:
        release = journal.release(order.release)
        return intent if release.beyond(member.protocol) else intent.deploying(release)
    if intent.release_of(name := order.model or "") in order.withdrawn:
        return intent.rolling_back(name)
    return intent
