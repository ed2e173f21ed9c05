"""Which addresses exist, and where the API's port leads. Callers hold the lock."""

import contextlib
import socket
import threading

from . import etcd, lab, vip
from .host import hosts

Address = tuple[str, int]


def cut(*links: socket.socket) -> None:
    for link in links:
        with contextlib.suppress(OSError):
            link.shutdown(socket.SHUT_RDWR)


class Relay:
    def __init__(self, address: Address, target: Address) -> None:
        self.target = target
        self.listener = socket.create_server(address)
        self.links: set[socket.socket] = set()
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self) -> None:
        with self.listener, contextlib.suppress(OSError):
            while True:
                near = self.listener.accept()[0]
                far = socket.create_connection(self.target)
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

    def close(self) -> None:
        cut(self.listener, *self.links.copy())


relays: dict[Address, Relay] = {}
present: set[str] = set()


def tick() -> None:
    targets: dict[Address, Address] = {}
    for cluster in filter(etcd.Cluster.serving, etcd.clusters):
        for host in cluster.running().values():
            assert host.config
            shared = [a for a in vip.held_by(host) if a.startswith(f"{lab.SUBNET}.")]
            for own in host.address, *shared:
                targets.setdefault((own, host.config.api_port()), cluster.kube.address)
    for address in [a for a, relay in relays.items() if targets.get(a) != relay.target]:
        relays.pop(address).close()
    wanted = {host.address for host in hosts.values() if host.powered} | {a for a, _ in targets}
    for changed in wanted ^ present:
        lab.set_address(changed, changed in wanted)
    present.clear()
    present.update(wanted)
    for address in targets.keys() - relays.keys():
        relays[address] = Relay(address, targets[address])
