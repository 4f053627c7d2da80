"""Listening, until the process is told to end."""

from __future__ import annotations

import asyncio
import signal
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress

import zmq
from aiohttp import web

from edgeq.errors import EdgeqError
from edgeq.serve.addresses import Addresses
from edgeq.serve.frigate import Frigate
from edgeq.serve.open_inference import OpenInference
from edgeq.serve.pool import Pools
from edgeq.serve.uploads import Uploads

LOOK_FOR_REMOVED_EVERY_S = 10.0
READ_BUFFER_BYTES = 1 << 20  # with less, a picture's arrival is paused and resumed several times


async def run_server(
    addresses: Addresses, pools: Pools, uploads: Uploads, tell: Callable[[str], None]
) -> None:
    ended = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, ended.set)
    async with AsyncExitStack() as stack:
        stack.push_async_callback(pools.stop)
        try:
            if addresses.http:
                application = OpenInference(pools, addresses.token).application()
                runner = web.AppRunner(
                    application, access_log=None, shutdown_timeout=3, read_bufsize=READ_BUFFER_BYTES
                )
                await runner.setup()
                stack.push_async_callback(runner.cleanup)
                await web.TCPSite(runner, *addresses.http).start()
                host, port = runner.addresses[0][:2]
                tell(f"Serving {pools.store.root} at http://{f'[{host}]' if ':' in host else host}:{port}/v2")
            if addresses.frigate:
                frigate = Frigate(pools, uploads, addresses.frigate)
                stack.callback(frigate.close)
                tell(f"Frigate's detector is at {frigate.socket.get_string(zmq.LAST_ENDPOINT)}")
        except (OSError, zmq.ZMQError) as error:
            raise EdgeqError(f"Cannot listen there: {error}. Choose another address.") from None
        while not ended.is_set():
            with suppress(asyncio.TimeoutError):
                await asyncio.wait_for(ended.wait(), LOOK_FOR_REMOVED_EVERY_S)
            await pools.drop_removed()
