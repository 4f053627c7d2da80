"""A profile as an order names it."""

from __future__ import annotations

from pathlib import Path

from edgeq.agent.own_profile import bundled_name, flattened
from edgeq.errors import InputError
from edgeq.fleet.orders import MAX_PROFILE_BYTES
from edgeq.store.location import parse_local_name


def profile_to_send(reference: str) -> tuple[str, str | None]:
    """Its name, and for a file its document. A bare name may be one that only the devices' edgeq bundles."""
    if name := bundled_name(reference):
        return name, None
    path = Path(reference).expanduser()
    if "/" not in reference and path.suffix.lower() not in (".yaml", ".yml", ".json") and not path.is_file():
        return parse_local_name(reference, "name a profile"), None
    document = flattened(path)
    if len(document) > MAX_PROFILE_BYTES:
        raise InputError(
            f"{path}: its values are over the limit of {MAX_PROFILE_BYTES:,} bytes. Shorten them."
        )
    return parse_local_name(path.stem, "name a profile"), document
