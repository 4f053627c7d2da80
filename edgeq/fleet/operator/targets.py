"""What is wanted of the fleet, as one table. A device's desired state follows from it and from its tags."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain

from edgeq.fleet.orders import (
    MAX_SETTINGS,
    MAX_WITHDRAWN,
    PROFILE,
    REMOVAL,
    STRATEGY,
    Desired,
    DesiredRelease,
    Setting,
)
from edgeq.fleet.wire import PROTOCOL

EVERYONE, TAG = "*", "#"  # no device's id starts with either
KEPT_RELEASES = 2  # for each name: the desired one, and one to roll back to


def audience(tags: Sequence[str] | None) -> frozenset[str]:
    """Every device with one of these tags, now or later. No tags stand for all, and None for nobody."""
    return frozenset(() if tags is None else [TAG + tag for tag in tags] or [EVERYONE])


@dataclass(frozen=True)
class Member:
    tags: tuple[str, ...] = ()
    protocol: int = 1
    revision: int = field(default=0, compare=False)  # of its desired state, once it has had one


@dataclass(frozen=True, eq=False)
class Target:
    """A release, a setting or a withdrawal. With none, it marks that the devices had a model of their own."""

    to: frozenset[str]  # devices' ids, and an `audience`
    model: str | None
    release: DesiredRelease | None = None
    setting: Setting | None = None
    withdrawn: str | None = None  # a release's id
    is_rollback: bool = False
    but: frozenset[str] = frozenset()  # left out of that audience

    @property
    def id(self) -> str | None:
        """Of the change that brought its release or its setting."""
        brought = self.release or self.setting
        return brought.id if brought else None

    def reaches(self, name: str, member: Member) -> bool:
        if name in self.to:
            return True
        known_as = {name, EVERYONE, *(TAG + tag for tag in member.tags)}
        is_too_old = self.release and self.release.beyond(member.protocol)
        return bool(known_as & self.to and not known_as & self.but and not is_too_old)

    def without(self, devices: Collection[str]) -> Target:
        return replace(self, to=self.to.difference(devices), but=self.but.union(devices))


class Share:
    """Of the targets that reach one device, those that no later one has overruled."""

    def __init__(self, targets: Iterable[Target]) -> None:
        self.releases: dict[str | None, list[Target]] = {}  # by model; the last is desired
        self.settings: dict[tuple[str, str | None], Target] = {}
        self.withdrawals: list[Target] = []
        # The two releases of a rollback that closed the way to older ones. Without them it would open again.
        self._rolled_back: dict[str | None, list[Target]] = {}
        for target in targets:
            self._add(target)
        # By name, since the order of first mention changes as old targets are pruned.
        self.releases = {model: self.releases[model] for model in sorted(self.releases, key=str)}
        self.desired = self._desired()

    def _add(self, target: Target) -> None:
        earlier = self.releases.get(target.model, [])
        if setting := target.setting:
            self.settings.pop(setting.subject, None)
            self.settings[setting.subject] = target
            if setting.kind == PROFILE:  # it has a strategy of its own
                self.settings.pop((STRATEGY, None), None)
            if setting.kind == REMOVAL:
                earlier.clear()
        elif target.withdrawn:
            left = [each for each in earlier if each.id != target.withdrawn]
            # A rollback leaves no way further back, so one that is sent twice does no more than one.
            if target.is_rollback and 1 < len(left) < len(earlier):
                self._rolled_back[target.model] = [each for each in earlier if each not in left[:-1]]
                left = left[-1:]
            self.releases[target.model] = left
            self.withdrawals = [*self.withdrawals, target][-MAX_WITHDRAWN:]
        else:
            self.releases[target.model] = [*earlier, target]

    def release_of(self, model: str | None) -> DesiredRelease | None:
        return self.releases[model][-1].release if self.releases.get(model) else None

    def has_way_back(self, model: str) -> bool:
        return len(self.releases.get(model, ())) >= KEPT_RELEASES

    def in_use(self) -> set[Target]:
        latest = (target for targets in self.releases.values() for target in targets[-KEPT_RELEASES:])
        releases = (*latest, *self._fallbacks(), *chain(*self._rolled_back.values()))
        return {*releases, *self.settings.values(), *self.withdrawals}

    def _fallbacks(self) -> Iterator[Target]:
        """What a device's store keeps beside each desired release: the last one that differs from it."""
        for model, targets in self.releases.items():
            if desired := self.release_of(model):
                others = [
                    each for each in targets if each.release and each.release.content != desired.content
                ]
                yield from others[-1:]

    def _desired(self) -> Desired:
        settings = [target.setting for target in self.settings.values() if target.setting]
        bundled_profiles = (each.value for each in settings if each.kind == PROFILE and not each.document)
        # Past the limit, the oldest removals and lifted pins give way first.
        excess = sorted(settings, key=lambda setting: setting.value is not None)[:-MAX_SETTINGS]
        return Desired(
            releases=tuple(filter(None, map(self.release_of, self.releases))),
            withdrawn=tuple(target.withdrawn for target in self.withdrawals if target.withdrawn),
            profile=next(bundled_profiles, None),
            settings=tuple(setting for setting in settings if setting not in excess),
            fallbacks=tuple(target.release for target in self._fallbacks() if target.release),
        )


class Table:
    """`targets` are oldest first."""

    def __init__(self, targets: Sequence[Target], members: Mapping[str, Member]) -> None:
        self.targets, self.members = targets, members
        # A large fleet has few different shares, and most targets can be passed over unseen.
        self._shares: dict[tuple[int, ...], Share] = {}
        self._rows: dict[str, list[int]] = defaultdict(list)
        for row, target in enumerate(targets):
            for key in target.to:
                self._rows[key].append(row)

    def share(self, name: str, member: Member | None = None) -> Share:
        member = member or self.members.get(name) or Member()
        near = {row for key in (name, EVERYONE, *audience(member.tags)) for row in self._rows.get(key, ())}
        rows = tuple(sorted(row for row in near if self.targets[row].reaches(name, member)))
        if rows not in self._shares:
            self._shares[rows] = Share(self.targets[row] for row in rows)
        return self._shares[rows]

    def in_use(self) -> set[Target]:
        """The targets that count for some device, or would for one that is enrolled tomorrow."""
        tags = ["", *(key.removeprefix(TAG) for key in self._rows if key.startswith(TAG))]
        shares = {*map(self.share, self.members), *(self.share("", Member((tag,), PROTOCOL)) for tag in tags)}
        return {target for share in shares for target in share.in_use()}

    def revisions(self) -> dict[str, int]:
        return {name: member.revision for name, member in self.members.items() if member.revision}

    def revised(self, targets: Sequence[Target], news: Mapping[str, Member], revision: int) -> Table:
        """With other targets, and news of some members. A desired state that changes gets this revision."""
        named = {name for target in targets for name in target.to if not name.startswith((EVERYONE, TAG))}
        members, known = {**dict.fromkeys(named, Member()), **self.members, **news}, self.revisions()
        after = Table(targets, members)
        for name, member in members.items():
            is_same = after.share(name).desired == (self.share(name).desired if name in known else Desired())
            members[name] = Member(member.tags, member.protocol, known.get(name, 0) if is_same else revision)
        return after

    def addressed(self, target: Target, devices: Collection[str]) -> Target:
        """It names those of these devices that its audience leaves out."""
        reached = {name for name in self.members.keys() & devices if target.reaches(name, self.members[name])}
        return replace(target, to=target.to | (set(devices) - reached))

    def rollback(self, model: str, devices: Sequence[str], tags: Sequence[str] | None) -> list[Target]:
        """A withdrawal for each release that is desired on one of these devices."""
        holders, withdrawals = defaultdict(set), []
        for name in devices:
            holders[self.share(name).releases[model][-1].id].add(name)
        # Nobody else is to lose a release, if that leaves no model or is one more than the latest.
        but = frozenset(name for name in self.members if not self.share(name).has_way_back(model)).union(
            devices
        )
        for target in reversed(self.targets):
            if target.release and (names := holders.pop(target.id, None)):
                to = audience(tags) | names
                withdrawals.append(Target(to, model, withdrawn=target.id, is_rollback=True, but=but - names))
                but |= target.to
        return withdrawals
