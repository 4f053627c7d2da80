"""A proxy on loopback that carries so many bits a second each way, after a delay, and counts them."""

import queue
import socket
import threading
import time
from contextlib import suppress

PACKET_BYTES = 1400


class SlowLink:
    def __init__(self, port, bits_per_second, delay_s):
        self.carried_bytes = [0, 0]  # up and down
        self._port, self._bytes_per_second, self._delay_s = port, bits_per_second / 8, delay_s
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"mqtt://127.0.0.1:{self._listener.getsockname()[1]}"
        self._sockets = [self._listener]
        _spawn(self._accept)

    def close(self):
        for each in self._sockets:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                near, far = self._listener.accept()[0], socket.create_connection(("127.0.0.1", self._port))
                self._sockets += [near, far]
                for direction, (source, target) in enumerate(((near, far), (far, near))):
                    packets = queue.SimpleQueue()
                    _spawn(self._take, source, packets, direction)
                    _spawn(_deliver, packets, target)

    def _take(self, source, packets, direction):
        free_at = 0.0
        with suppress(OSError):
            while packet := source.recv(PACKET_BYTES):
                self.carried_bytes[direction] += len(packet)
                free_at = max(free_at, time.monotonic()) + len(packet) / self._bytes_per_second
                packets.put((free_at + self._delay_s, packet))
        packets.put((free_at, b""))


def _deliver(packets, target):
    with suppress(OSError):
        while (entry := packets.get())[1]:
            time.sleep(max(0, entry[0] - time.monotonic()))
            target.sendall(entry[1])
        target.shutdown(socket.SHUT_WR)


def _spawn(work, *arguments):
    threading.Thread(target=work, args=arguments, daemon=True).start()
