"""TCP forwarding from one network namespace to another's loopback."""

import contextlib
import ctypes
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from .lab import live_pid

CLONE_NEWNET = 0x40000000
LIBC = ctypes.CDLL(None, use_errno=True)


def socket_in(pid_file: Path) -> socket.socket:
    """A socket in that process's network. A thread of its own enters it, and ends."""

    def make() -> socket.socket:
        with open(f"/proc/{live_pid(pid_file)}/ns/net") as namespace:
            if LIBC.setns(namespace.fileno(), CLONE_NEWNET):
                raise OSError(ctypes.get_errno(), "setns")
        return socket.socket()

    with ThreadPoolExecutor(1) as pool:
        return pool.submit(make).result()


def pump(source: socket.socket, sink: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while data := source.recv(65536):
            sink.sendall(data)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_WR)


class Forward:
    def __init__(self, host: Path, address: tuple[str, int], guest: Path, port: int) -> None:
        self.guest, self.target = guest, ("127.0.0.1", port)
        self.listener = socket_in(host)
        self.listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self.listener.bind(address)
        self.listener.listen(128)
        self.port: int = self.listener.getsockname()[1]
        self.open = {self.listener}
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self) -> None:
        with contextlib.suppress(OSError), self.listener:
            while True:
                client = self.listener.accept()[0]
                threading.Thread(target=self.relay, args=[client], daemon=True).start()

    def relay(self, client: socket.socket) -> None:
        with contextlib.suppress(OSError), client, socket_in(self.guest) as server:
            server.connect(self.target)
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self.open |= {client, server}
            back = threading.Thread(target=pump, args=[server, client], daemon=True)
            back.start()
            pump(client, server)
            back.join()
            self.open -= {client, server}

    def close(self) -> None:
        for end in list(self.open):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
