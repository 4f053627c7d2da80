"""The Open Inference Protocol over HTTP, with the /config of Triton that Ultralytics asks for."""

from __future__ import annotations

import asyncio
import hmac
import json
import time
from collections.abc import Awaitable, Callable

from aiohttp import web
from aiohttp.http import HttpProcessingError

from edgeq import __version__
from edgeq.errors import EdgeqError, InputError
from edgeq.serve.orders import MOST_BODY_BYTES, Describe, Infer
from edgeq.serve.pool import Overloaded, Pool, Pools, UnknownModel

JSON_LENGTH = "Inference-Header-Content-Length"
VERSION = "1"  # of every model: the store decides what runs
MOST_HELD_BYTES = 4 * MOST_BODY_BYTES  # of all the requests that are arriving or waiting
BODY_TIME_S = 30.0
PATIENCE_S, PATIENCE_CALLS = 2.0, 8  # a request waits for a worker for the longer of these
MOST_WAIT_FOR_GOAL_S = 1.0
STATUSES = ((UnknownModel, 404), (InputError, 400), (Overloaded, 503), (EdgeqError, 500))

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]


class OpenInference:
    def __init__(self, pools: Pools, token: str | None) -> None:
        self._pools, self._token = pools, token
        self._held_bytes = 0

    def application(self) -> web.Application:
        application = web.Application(middlewares=[self._guard])
        router = application.router
        router.add_get("/v2{slash:/?}", self._server)
        router.add_get("/v2/health/{check:live|ready}", self._health)
        for model in ("/v2/models/{name}", "/v2/models/{name}/versions/{version}"):
            router.add_get(model, self._metadata)
            router.add_get(f"{model}/ready", self._ready)
            router.add_get(f"{model}/config", self._config)
            router.add_post(f"{model}/infer", self._infer)
        return application

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            self._require_login(request)
            return await handler(request)
        except web.HTTPException as error:
            return web.json_response({"error": error.text}, status=error.status)
        except EdgeqError as error:
            status = next(status for kind, status in STATUSES if isinstance(error, kind))
            return web.json_response({"error": str(error)}, status=status)

    def _require_login(self, request: web.Request) -> None:
        if self._token is None and "Origin" in request.headers:  # any site could make a browser call loopback
            raise web.HTTPForbidden(
                text="A web page may call this server only with a token. See --token-file."
            )
        if self._token is None or "check" in request.match_info:
            return
        scheme, _, given = request.headers.get("Authorization", "").partition(" ")
        is_right = hmac.compare_digest(given.encode(errors="replace"), self._token.encode())
        if scheme.lower() != "bearer" or not is_right:
            raise web.HTTPUnauthorized(text="Send the server's token, as 'Authorization: Bearer TOKEN'.")

    def _pool(self, request: web.Request) -> Pool:
        if request.match_info.get("version", VERSION) != VERSION:
            raise UnknownModel(f"Every model has only the version {VERSION}.")
        return self._pools.of(request.match_info["name"])

    async def _server(self, request: web.Request) -> web.Response:
        return web.json_response(
            {"name": "edgeq", "version": __version__, "extensions": ["binary_tensor_data"]}
        )

    async def _health(self, request: web.Request) -> web.Response:
        return web.json_response({request.match_info["check"]: True})

    async def _ready(self, request: web.Request) -> web.Response:
        await self._ports(request)
        return web.json_response({"name": request.match_info["name"], "ready": True})

    async def _ports(self, request: web.Request) -> dict[str, list[dict[str, object]]]:
        pool = self._pool(request)
        ports: dict[str, list[dict[str, object]]] = json.loads(
            (await pool.run(Describe(), (), _patience_s(pool))).body
        )
        return ports

    def _platform(self, request: web.Request) -> str:
        is_onnx = self._pools.store.current(request.match_info["name"]).suffix == ".onnx"
        return "onnxruntime_onnx" if is_onnx else "tflite"

    async def _metadata(self, request: web.Request) -> web.Response:
        ports, name = await self._ports(request), request.match_info["name"]
        return web.json_response(
            {"name": name, "versions": [VERSION], "platform": self._platform(request), **ports}
        )

    async def _config(self, request: web.Request) -> web.Response:
        config: dict[str, object] = {"name": request.match_info["name"], "max_batch_size": 0}
        for side, ports in (await self._ports(request)).items():
            config[side.removesuffix("s")] = [
                {"name": port["name"], "data_type": f"TYPE_{port['datatype']}", "dims": port["shape"]}
                for port in ports
            ]
        metadata = await self._pool(request).metadata()
        config["parameters"] = {"metadata": {"string_value": repr(metadata)}} if metadata else {}
        return web.json_response(config | {"platform": self._platform(request)})

    async def _infer(self, request: web.Request) -> web.Response:
        pool, body = self._pool(request), list[bytes]()
        stated = request.headers.get(JSON_LENGTH)
        if stated is not None and not (stated.isascii() and stated.isdecimal() and len(stated) < 12):
            raise InputError(f"{JSON_LENGTH} must be the JSON's length in bytes.")
        try:
            await self._receive(request, body)
            json_bytes = sum(map(len, body)) if stated is None else int(stated)
            client = str(request.transport and request.transport.get_extra_info("peername"))
            order = Infer(
                deadline_s=time.monotonic() + MOST_WAIT_FOR_GOAL_S, json_bytes=json_bytes, client=client
            )
            reply = await pool.run(order, body, _patience_s(pool))
        finally:
            self._held_bytes -= sum(map(len, body))
        if len(reply.part_bytes) == 1:
            return web.Response(body=reply.body, content_type="application/json")
        headers = {JSON_LENGTH: str(reply.part_bytes[0])}
        return web.Response(body=reply.body, headers=headers, content_type="application/octet-stream")

    async def _receive(self, request: web.Request, body: list[bytes]) -> None:
        async def read() -> None:
            size = 0
            while max(size, request.content_length or 0) <= MOST_BODY_BYTES:
                if not (chunk := await request.content.readany()):
                    return
                body.append(chunk)
                size += len(chunk)
                self._held_bytes += len(chunk)
                if self._held_bytes > MOST_HELD_BYTES:
                    raise Overloaded
            text = f"The body is over {MOST_BODY_BYTES:,} bytes. Send a smaller batch."
            raise web.HTTPRequestEntityTooLarge(MOST_BODY_BYTES, size, text=text)

        try:
            await asyncio.wait_for(read(), BODY_TIME_S)
        except (asyncio.TimeoutError, ConnectionError, web.RequestPayloadError, HttpProcessingError):
            raise InputError(
                "The body was cut short, damaged or too slow in coming. Send it again."
            ) from None


def _patience_s(pool: Pool) -> float:
    return max(PATIENCE_S, PATIENCE_CALLS * pool.call_s)
