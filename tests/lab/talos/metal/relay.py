"""Passes TCP connections on."""

import contextlib
import socket
import threading
import time
from collections.abc import Callable

Address = tuple[str, int]


def cut(*links: socket.socket) -> None:
    for link in links:
        with contextlib.suppress(OSError):
            link.shutdown(socket.SHUT_RDWR)


class Relay:
    def __init__(self, address: Address, target: Callable[[], Address | None]) -> None:
        """Without a target, connections wait: a refusal would make gRPC back off for long."""
        self.target = target
        self.listener = socket.create_server(address, backlog=1024)
        self.links: set[socket.socket] = set()
        self.open = True
        threading.Thread(target=self.accept, daemon=True).start()

    def connect(self) -> socket.socket:
        while self.open:
            with contextlib.suppress(OSError):
                if target := self.target():
                    return socket.create_connection(target)
            time.sleep(0.05)
        raise ConnectionAbortedError

    def accept(self) -> None:
        with self.listener, contextlib.suppress(OSError):
            while True:
                near = self.listener.accept()[0]
                far = self.connect()
                self.links |= {near, far}
                for ends in (near, far), (far, near):
                    ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self.copy, args=ends, daemon=True).start()

    def copy(self, source: socket.socket, sink: socket.socket) -> None:
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                sink.sendall(data)
        cut(source, sink)
        self.links.discard(source)
        source.close()

    def drop_links(self) -> None:
        cut(*self.links.copy())

    def close(self) -> None:
        self.open = False
        cut(self.listener)
        self.drop_links()
