"""Serving the store's models over other programs' protocols."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from edgeq.agent.config_loader import load_config
from edgeq.agent.consent import consent_for_found
from edgeq.agent.loop.companion import start_companion
from edgeq.agent.monitor import Monitor
from edgeq.errors import InputError
from edgeq.files import PathName
from edgeq.serve.addresses import checked_addresses, make_way_for
from edgeq.store.store import Store


def serve(
    *,
    listen: str | None = None,
    frigate: str | None = None,
    reuse: bool = False,
    token_file: Path | None = None,
    no_auth: bool = False,
    tell: Callable[[str], None] = print,
    **device: PathName | None,
) -> None:
    """Until SIGTERM or SIGINT. With no daemon, one runs for as long."""
    addresses = checked_addresses(listen, frigate, token_file, no_auth)
    require_servable(frigate, reuse)
    reload_config = partial(load_config, **device)  # type: ignore[arg-type]
    config = reload_config()
    Monitor(config)  # refuses a bad profile now, since the daemon that reads it has no voice
    store = Store(config.state_dir)
    if addresses.frigate:
        if store.models.exists() and not store.is_owned():
            raise InputError(
                f"{store.root}: is another user's, so no upload could be stored. Run this as them."
            )
        make_way_for(addresses.frigate)
    start_companion(config, reload_config)

    from edgeq.serve.pool import Pools
    from edgeq.serve.server import run_server
    from edgeq.serve.uploads import Uploads

    uploads = Uploads(store, config.store_quota_bytes, partial(consent_for_found, config))
    asyncio.run(run_server(addresses, Pools(store, reuse), uploads, tell))


def require_servable(frigate: str | None, reuse: bool) -> None:
    if frigate and reuse:
        raise InputError(
            "--reuse cannot serve Frigate, which sends crops from all its cameras on one socket. "
            "It already skips frames without motion, so leave --reuse out."
        )
    if not all(map(find_spec, ("aiohttp", "zmq"))):
        raise InputError("serve needs aiohttp and pyzmq. Run: pip install 'edgeq[serve]'")
