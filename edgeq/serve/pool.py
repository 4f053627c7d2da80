"""Each served model's workers, and the bounded queue in front of them."""

from __future__ import annotations

import asyncio
import logging
import mmap
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from edgeq.errors import EdgeqError, InputError, error_for
from edgeq.options.groups import default_threads
from edgeq.runtime.job import LENGTH_BYTES, Failed, decode, encode
from edgeq.runtime.spawning import ONE_BLAS_THREAD, python_running
from edgeq.serve.examining import examined
from edgeq.serve.orders import MOST_BODY_BYTES, Done, Order
from edgeq.store.location import is_local_name
from edgeq.store.store import Store

MOST_WAITING = 32  # for one model
LONGEST_CALL_S = 120.0  # a worker that takes longer has hung
LAST_WORDS_S = 3.0  # for a worker to report and to store its inputs
RETRY_AFTER_S = 1.0  # a model that does not load

log = logging.getLogger("edgeq.serve")

Body = Sequence[bytes | memoryview]


class Overloaded(EdgeqError):
    def __init__(self) -> None:
        super().__init__("The model has more requests than it can answer in time. Send fewer, or try again.")


class UnknownModel(InputError):
    pass


class WorkerDied(EdgeqError):
    def __init__(self) -> None:
        super().__init__("The model crashed or hung its runtime, which is started again. Check the input.")


class Reply(NamedTuple):
    body: bytes
    part_bytes: tuple[int, ...]


class _Worker:
    def __init__(self, process: asyncio.subprocess.Process, shared: mmap.mmap) -> None:
        self.process, self.shared = process, shared

    @classmethod
    async def start(cls, store: Store, name: str, reuse: bool) -> _Worker:
        with open(os.memfd_create("edgeq-serve"), "wb") as memory:
            memory.truncate(MOST_BODY_BYTES)  # only the pages that are used take memory
            call = f"serve({name!r}, {str(store.root)!r}, {reuse}, {memory.fileno()})"
            process = await asyncio.create_subprocess_exec(
                *python_running(f"from edgeq.serve.worker import serve; {call}"),
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                pass_fds=[memory.fileno()],
                env=os.environ | ONE_BLAS_THREAD,
                start_new_session=True,
            )
            return cls(process, mmap.mmap(memory.fileno(), MOST_BODY_BYTES))

    def send(self, order: Order, body: Body) -> None:
        assert self.process.stdin
        self.shared.seek(0)
        size = sum(map(self.shared.write, body))
        self.process.stdin.write(encode((order, size)))

    async def answer(self) -> Done:
        assert self.process.stdout
        watchdog = asyncio.get_running_loop().call_later(LONGEST_CALL_S, self.kill)
        try:
            length = await self.process.stdout.readexactly(LENGTH_BYTES)
            (answer,), _ = decode(
                length + await self.process.stdout.readexactly(int.from_bytes(length, "big"))
            )
        except asyncio.IncompleteReadError:
            raise WorkerDied from None
        finally:
            watchdog.cancel()
        if isinstance(answer, Failed):
            raise error_for(answer.exit_code, answer.message)
        assert isinstance(answer, Done)
        return answer

    def kill(self) -> None:
        with suppress(ProcessLookupError):
            self.process.kill()

    async def stop(self) -> None:
        assert self.process.stdin
        self.process.stdin.close()
        with suppress(asyncio.TimeoutError):
            await asyncio.wait_for(self.process.wait(), LAST_WORDS_S)
        self.kill()


class Pool:
    """One worker at first, and another for each core while requests have to wait."""

    def __init__(self, store: Store, name: str, reuse: bool) -> None:
        self.call_s = 0.0  # of the last call
        self.folder = str(store.folder(name))
        self._store, self._name, self._reuse = store, name, reuse
        self._most_workers = 1 if reuse else default_threads()  # a client's last answer is in one worker
        self._workers: set[_Worker] = set()
        self._idle: asyncio.Queue[_Worker] = asyncio.Queue()
        self._waiting = 0
        self._starting: asyncio.Task[EdgeqError | None] | None = None
        self._start_at = 0.0
        self._metadata: tuple[str, dict[str, str]] | None = None

    async def metadata(self) -> dict[str, str]:
        release = self._store.live(self._name)[1]
        if self._metadata is None or self._metadata[0] != release.sha256:
            source = self._store.release_folder(self._name, release.id) / release.source_file
            self._metadata = release.sha256, await examined(source)
        return self._metadata[1]

    async def run(self, order: Order, body: Body, patience_s: float) -> Reply:
        """It is refused if no worker is free within `patience_s`."""
        worker = await self._free_worker(patience_s)
        started_s = time.monotonic()
        try:
            worker.send(order, body)
            done = await worker.answer()
            if body:
                self.call_s = time.monotonic() - started_s - done.waited_s
            return Reply(worker.shared[: sum(done.part_bytes)], done.part_bytes)
        except (WorkerDied, asyncio.CancelledError):
            log.warning("%s: a worker ended in the middle of a call.", self._name)
            self._workers.discard(worker)
            worker.kill()
            self._grow()
            raise
        finally:
            if worker in self._workers:
                self._idle.put_nowait(worker)

    async def stop(self) -> None:
        self._most_workers = 0
        if self._starting:
            await self._starting
        await asyncio.gather(*(worker.stop() for worker in self._workers))

    async def _free_worker(self, patience_s: float) -> _Worker:
        if self._waiting >= MOST_WAITING:
            raise Overloaded
        self._waiting += 1
        try:
            while True:
                if self._idle.empty():
                    self._grow()
                if not self._workers and self._starting and (error := await asyncio.shield(self._starting)):
                    raise error.with_traceback(None)
                has_to_wait = self._idle.empty()
                worker = (
                    await asyncio.wait_for(self._idle.get(), patience_s)
                    if has_to_wait
                    else self._idle.get_nowait()
                )
                if worker.process.returncode is None:
                    return worker
                self._workers.discard(worker)  # it ended while it was idle
        except asyncio.TimeoutError:
            raise Overloaded from None
        finally:
            self._waiting -= 1

    def _grow(self) -> None:
        is_starting = self._starting and not self._starting.done()
        if not is_starting and len(self._workers) < self._most_workers and time.monotonic() >= self._start_at:
            self._starting = asyncio.create_task(self._add_worker())

    async def _add_worker(self) -> EdgeqError | None:
        try:
            worker = await _Worker.start(self._store, self._name, self._reuse)
            if (await worker.answer()).has_state:
                self._most_workers = 1
        except (EdgeqError, OSError) as error:
            self._start_at = time.monotonic() + RETRY_AFTER_S
            return EdgeqError(f"'{self._name}' does not load. {error}")
        self._workers.add(worker)
        self._idle.put_nowait(worker)
        return None


class Pools:
    def __init__(self, store: Store, reuse: bool) -> None:
        self.store, self._reuse = store, reuse
        self._pools: dict[str, Pool] = {}

    def has(self, name: str) -> bool:
        return is_local_name(name) and self.store.linked_file(name) is not None

    def of(self, name: str) -> Pool:
        """Every call comes through here, so a model that is being served gets only a quick look."""
        pool = self._pools.get(name)
        if pool and os.access(pool.folder, os.F_OK):
            return pool
        if not self.has(name):
            raise UnknownModel(f"There is no model '{name[:64]}'. 'edgeq status' lists those in the store.")
        return self._pools.setdefault(name, Pool(self.store, name, self._reuse))

    async def drop_removed(self) -> None:
        for name in [name for name in self._pools if not self.has(name)]:
            if pool := self._pools.pop(name, None):
                await pool.stop()

    async def stop(self) -> None:
        await asyncio.gather(*(pool.stop() for pool in self._pools.values()))
