"""What the operator wants of one device. Its desired state is made from this, and from nothing else."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field, replace

from edgeq.errors import InputError
from edgeq.fleet.operator.journal import Journal
from edgeq.fleet.orders import (
    MAX_SETTINGS,
    MAX_WITHDRAWN,
    PIN,
    PROFILE,
    REMOVAL,
    STRATEGY,
    Desired,
    DesiredRelease,
    Setting,
)

OWN = ""  # in place of a release's id: the model that the device had before any was deployed
KEPT_RELEASES = 2  # for each name: the desired one, and one to roll back to


@dataclass(frozen=True)
class Intent:
    revision: int = 0
    releases: dict[str, list[str]] = field(default_factory=dict)  # ids by model; the last is desired
    withdrawn: tuple[str, ...] = ()
    settings: tuple[Setting, ...] = ()

    def release_of(self, name: str) -> str | None:
        return self.releases.get(name, [OWN])[-1] or None

    def setting(self, kind: str, model: str | None = None) -> Setting | None:
        return next((each for each in self.settings if each.subject == (kind, model)), None)

    def deploying(
        self, release: DesiredRelease, has_own: bool = False, was_turned_down: bool = False
    ) -> Intent:
        """`was_turned_down` is about the release that is desired so far, which is then no way back."""
        earlier = self.releases.get(release.name, [])
        if release.id in (*earlier, *self.withdrawn):
            return self
        if not earlier and has_own and not self.setting(REMOVAL, release.name):
            earlier = [OWN]
        earlier = earlier[:-1] if was_turned_down else earlier
        return self._with_releases(release.name, [*earlier[-KEPT_RELEASES:], release.id])

    def withdrawing(self, name: str, identity: str) -> Intent:
        """A halt. The device is left as it was before that release."""
        others = [each for each in self.releases.get(name, []) if each != identity]
        withdrawn = (*(each for each in self.withdrawn if each != identity), identity)[-MAX_WITHDRAWN:]
        return replace(self._with_releases(name, others), withdrawn=withdrawn)

    def rolling_back(self, name: str) -> Intent:
        """One step only, so that a rollback sent twice does no more than one."""
        kept = self._with_releases(name, self.releases[name][-KEPT_RELEASES:])
        return kept.withdrawing(name, self.releases[name][-1])

    def with_setting(self, setting: Setting) -> Intent:
        if setting.kind == REMOVAL and (pin := self.setting(PIN, setting.model)) and pin.value:
            # A device that finds a new release under the name skips the removal, and must still lose the pin.
            return self.with_setting(setting.unpinning()).with_setting(setting)
        displaced = {setting.subject}
        displaced |= {(STRATEGY, None)} if setting.kind == PROFILE else set()  # a profile has a strategy
        settings = [*(each for each in self.settings if each.subject not in displaced), setting]
        if len(settings) > MAX_SETTINGS:
            if (done_with := next((each for each in settings if each.value is None), None)) is None:
                raise InputError(f"A device would pass the limit of {MAX_SETTINGS} settings. Unpin a model.")
            settings.remove(done_with)
        intent = replace(self, settings=tuple(settings))
        return intent._with_releases(setting.model or "", []) if setting.kind == REMOVAL else intent

    def desired(self, journal: Journal) -> Desired:
        releases = tuple(map(journal.release, filter(None, map(self.release_of, self.releases))))
        profile = self.setting(PROFILE)
        bundled = profile.value if profile and profile.document is None else None
        return Desired(self.revision, releases, self.withdrawn, bundled, self.settings)

    def _with_releases(self, name: str, identities: list[str]) -> Intent:
        others = {key: value for key, value in self.releases.items() if key != name}
        return replace(self, releases=others | ({name: identities} if identities else {}))


def intent_of(journal: Journal, device: str) -> Intent:
    if (stored := journal.intent(device)) is None:
        return Intent()
    settings = tuple(Setting(**each) for each in stored["settings"])
    return Intent(stored["revision"], stored["releases"], tuple(stored["withdrawn"]), settings)


def save_intent(journal: Journal, device: str, intent: Intent) -> None:
    journal.save_intent(device, asdict(intent))


def revise(journal: Journal, devices: Iterable[str], edit: Callable[[str, Intent], Intent]) -> int:
    """Change these devices' intents together. Returns their new revision."""
    with journal.transaction():
        revision = journal.next_counter()
        for device in devices:
            save_intent(journal, device, replace(edit(device, intent_of(journal, device)), revision=revision))
    return revision
