"""Which real inputs the configuration lets an application keep."""

from __future__ import annotations

from edgeq.agent.config import Config
from edgeq.store.consent import USUAL_COUNT, Consent

TYPE_CHECKING = False  # `exec` comes through here, and must start fast
if TYPE_CHECKING:
    from edgeq.store.records import Release


def consent_for(config: Config, name: str, release: Release) -> Consent | None:
    if release.found_by:
        return consent_for_found(config, name, release.is_gathering)
    model = config.model(name)
    return (
        Consent(model.keep_inputs, model.keep_every_s, config.share_with_group) if model.keep_inputs else None
    )


def consent_for_found(config: Config, name: str, is_gathering: bool = True) -> Consent | None:
    """Running a program under edgeq is the consent, unless the configuration withdraws it."""
    model = config.model(name)
    if model.keep_inputs == 0:
        return None
    consent = Consent(model.keep_inputs or USUAL_COUNT, model.keep_every_s, config.share_with_group)
    return consent.for_found_model(config.store_quota_bytes, is_gathering)
