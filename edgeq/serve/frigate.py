"""Frigate's zmq detector: it asks for a model by name, uploads it if need be, and sends pictures."""

from __future__ import annotations

import asyncio
import json
import time
import zlib
from dataclasses import dataclass
from pathlib import PurePosixPath

import zmq

from edgeq.errors import EdgeqError, InputError
from edgeq.serve.orders import MOST_BODY_BYTES, Detect
from edgeq.serve.pool import Overloaded, Pools, log
from edgeq.serve.uploads import MOST_UPLOAD_BYTES, Uploads
from edgeq.store.found import EXEC, name_for
from edgeq.terminal import printable

NOTHING_FOUND = bytes(20 * 6 * 4)
DTYPES = ("uint8", "int8", "float16", "float32")
TIMEOUT_S, HANDSHAKE_S = 0.2, 20.0  # Frigate's own are 0.2 s, unless that is set, and 30 s
GOAL_SHARE = 0.6  # of the time-out, by when a reply that a goal holds back is to leave
MOST_HEADER_BYTES, MOST_CLIENTS, MOST_AT_ONCE = 4096, 256, 64
MOST_HELD_BYTES = 2 * MOST_UPLOAD_BYTES
REPEAT_COMPLAINT_AFTER_S = 60.0


@dataclass(frozen=True)
class _Client:
    model: str
    metadata: dict[str, str]


class Frigate:
    def __init__(self, pools: Pools, uploads: Uploads, endpoint: str) -> None:
        self._pools, self._uploads = pools, uploads
        self._clients: dict[bytes, _Client] = {}  # by ZeroMQ's identity, as a picture names no model
        self._tasks: set[asyncio.Task[None]] = set()
        self._held_bytes = 0
        self._complaint, self._complained_at = "", 0.0
        self.socket: zmq.Socket[bytes] = zmq.Context.instance().socket(zmq.ROUTER)
        # ZeroMQ drops the connection of a larger frame before it takes the memory.
        self.socket.set(zmq.MAXMSGSIZE, MOST_UPLOAD_BYTES + MOST_BODY_BYTES)
        self.socket.set(zmq.RCVHWM, 2)
        self.socket.set(zmq.LINGER, 0)
        self.socket.set(zmq.IPV6, endpoint.startswith("tcp://["))
        self.socket.bind(endpoint)
        # zmq.asyncio's futures would take a third of the time that a call may add.
        asyncio.get_running_loop().add_reader(self.socket.fileno(), self._receive)

    def close(self) -> None:
        asyncio.get_running_loop().remove_reader(self.socket.fileno())
        self.socket.close()

    def _receive(self) -> None:
        """The descriptor tells only of changes, so this follows every send too."""
        if not self._has_request():
            return
        frames = [frame.buffer for frame in self.socket.recv_multipart(copy=False)]
        if len(frames) > 2 and not frames[1]:  # as from a REQ socket
            task = asyncio.create_task(self._answer(bytes(frames[0]), frames[2], frames[3:]))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
        if self._has_request():  # after that task has started, and is counted
            asyncio.get_running_loop().call_soon(self._receive)

    def _has_request(self) -> bool:
        return not self.socket.closed and bool(int(self.socket.get(zmq.EVENTS)) & int(zmq.POLLIN))

    async def _answer(self, identity: bytes, head: memoryview, body: list[memoryview]) -> None:
        reply: bytes | None = NOTHING_FOUND  # the exchange has no other way to refuse a picture
        self._held_bytes += (size := sum(map(len, body)))
        try:
            header = _read_header(head)
            asked = "model_available" if header.get("model_request") else None
            asked = "model_saved" if header.get("model_data") else asked
            if asked:
                reply = json.dumps({asked: False, "model_loaded": False}).encode()
            if len(self._tasks) > MOST_AT_ONCE or self._held_bytes > MOST_HELD_BYTES:
                raise Overloaded
            if asked:
                reply = await self._shake_hands(identity, asked, str(header.get("model_name")), body)
            else:
                reply = await self._detect(identity, header, body)
        except (EdgeqError, OSError) as error:
            self._complain(str(error))
        finally:
            self._held_bytes -= size
        if reply is not None and not self.socket.closed:
            self.socket.send_multipart([identity, b"", reply])  # a ROUTER drops it sooner than wait
            self._receive()

    async def _shake_hands(
        self, identity: bytes, asked: str, file_name: str, body: list[memoryview]
    ) -> bytes:
        self._clients.pop(identity, None)
        await self._pools.drop_removed()
        name = self._stored_name(file_name)
        if asked == "model_saved":
            await self._uploads.take(name, body)
        is_stored, is_loaded = self._pools.has(name), False
        if is_stored:
            try:
                pool = self._pools.of(name)
                client = _Client(name, await pool.metadata())
                await pool.run(Detect(metadata=client.metadata), (), HANDSHAKE_S)
            except EdgeqError as error:
                self._complain(f"'{name}': {error}")
            else:
                self._clients[identity], is_loaded = client, True
        if len(self._clients) > MOST_CLIENTS:
            del self._clients[next(iter(self._clients))]
        return json.dumps({asked: is_stored, "model_loaded": is_loaded}).encode()

    def _stored_name(self, file_name: str) -> str:
        """The file's stem, unless that is no plain name or stands for another model."""
        file, store = PurePosixPath(file_name), self._pools.store
        plain = name_for(file.stem)
        marked = f"{plain}-{zlib.crc32(file_name.encode(errors='replace')):08x}"
        if plain + file.suffix != file_name or self._pools.has(marked):
            return marked
        if not store.folder(plain).exists():
            return plain
        release = store.live(plain)[1]
        is_other_format = file.suffix.lower() in {".onnx", ".tflite"} - {release.suffix}
        return marked if is_other_format or release.found_by == EXEC else plain

    async def _detect(
        self, identity: bytes, header: dict[str, object], body: list[memoryview]
    ) -> bytes | None:
        client = self._clients.pop(identity, None)
        if client is None:
            # Only a time-out makes Frigate ask again. After a restart here, any reply would leave it blind.
            self._complain("A picture came before its model was asked for. Frigate asks again by itself.")
            return None
        pool = self._pools.of(client.model)  # if it was removed, the next picture gets no reply
        self._clients[identity] = client
        shape, dtype = header.get("shape"), header.get("dtype")
        is_shape = isinstance(shape, list) and all(type(size) is int and size > 0 for size in shape)
        if not (isinstance(shape, list) and is_shape and 0 < len(shape) <= 4 and dtype in DTYPES):
            raise InputError("A picture's header needs a 'shape' and a 'dtype'.")
        if len(body) != 1 or len(body[0]) > MOST_BODY_BYTES:
            raise InputError(f"A picture must be one frame, of at most {MOST_BODY_BYTES:,} bytes.")
        order = Detect(
            deadline_s=time.monotonic() + GOAL_SHARE * TIMEOUT_S - pool.call_s,
            shape=tuple(shape),
            dtype=str(dtype),
            first_class=int(header.get("model_type") == "rfdetr"),  # Frigate's own decoder skips one too
            metadata=client.metadata,
        )
        # Where one call takes longer than the usual time-out, the owner must have raised that.
        return (await pool.run(order, body, max(0.9 * TIMEOUT_S - pool.call_s, pool.call_s))).body

    def _complain(self, text: str) -> None:
        """Frigate shows no reason, so the log does. A wrong setting fails every frame."""
        now_s = time.monotonic()
        if now_s - self._complained_at > (REPEAT_COMPLAINT_AFTER_S if text == self._complaint else 0):
            self._complaint, self._complained_at = text, now_s
            log.warning("Frigate: %s", printable(text))


def _read_header(frame: memoryview) -> dict[str, object]:
    try:
        header = json.loads(bytes(frame[:MOST_HEADER_BYTES]))
    except (ValueError, RecursionError):
        header = None
    if not isinstance(header, dict):
        raise InputError("A request's first frame is no JSON object.")
    return header
