"""Read every sensor into a snapshot, without ever waiting long on one."""

from __future__ import annotations

import threading
import time
from pathlib import Path

from edgeq.device.battery import read_battery
from edgeq.device.board import read_board, read_firmware_flags
from edgeq.device.cpu import CpuReader
from edgeq.device.gpu import read_gpu
from edgeq.device.memory import read_memory
from edgeq.device.npu import find_npus
from edgeq.device.power import PowerReader
from edgeq.device.snapshot import Npu, Snapshot
from edgeq.device.sysroot import Sysroot
from edgeq.device.thermal import read_thermal

PATIENCE_S = 0.3
MAX_STUCK_SENSORS = 8  # in one reading
SEARCH_EVERY_S = 300  # accelerators come and go rarely, and looking for them is the dearest part


class Probe:
    def __init__(self, sysroot: Path | None = None) -> None:
        self.root = Sysroot(sysroot)
        self._cpu = CpuReader(self.root)
        self._power = PowerReader(self.root)
        self._board: tuple[str | None, str] | None = None
        self._npus: tuple[Npu, ...] = ()
        self._search_at = 0.0

    def read(self) -> Snapshot:
        # A read stuck in a driver cannot be interrupted, so its thread is left behind and the
        # reading starts again without that file.
        snapshots: list[Snapshot] = []
        for _ in range(MAX_STUCK_SENSORS):
            reader = threading.Thread(target=lambda: snapshots.append(self._read_all()), daemon=True)
            reader.start()
            while reader.is_alive() and not self.root.give_up_on(reader, PATIENCE_S):
                reader.join(PATIENCE_S / 3)
            if snapshots:
                return snapshots[0]
        return Snapshot()

    def _read_all(self) -> Snapshot:
        root = self.root
        self._board = self._board or read_board(root)
        if time.monotonic() >= self._search_at:
            self._npus = find_npus(root)
            self._search_at = time.monotonic() + SEARCH_EVERY_S
        flags = read_firmware_flags(root)
        return Snapshot(
            *self._board,
            cpu=self._cpu.read(),
            memory=read_memory(root),
            thermal=read_thermal(root, flags, platform=self._board[1]),
            battery=read_battery(root),
            power=self._power.read(flags),
            gpu=read_gpu(root),
            npus=self._npus,
        )
