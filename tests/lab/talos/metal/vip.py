"""Talos's virtual address: an election in etcd, which the earliest candidate wins.

Callers hold the lock.
"""

from dataclasses import dataclass

from . import etcd, lab
from .host import Host

# Talos's session lasts 60 s.
LEASE_STEPS = 8


@dataclass
class Candidate:
    host: Host
    boot_id: str
    link: str
    lapses: float | None = None  # set once it has gone without resigning


elections: dict[tuple[int, str], list[Candidate]] = {}
holders: dict[tuple[int, str], Host] = {}


def held_by(host: Host) -> list[str]:
    return [address for (_, address), holder in holders.items() if holder is host]


def links_of(host: Host) -> dict[str, str]:
    """Talos runs no operator for a link that does not exist."""
    shared = host.config.shared_addresses() if host.config else {}
    return {address: link for address, link in shared.items() if link == host.link}


def resign(host: Host) -> None:
    """As Talos does first in a reboot, an upgrade or a reset."""
    for queue in elections.values():
        queue[:] = [c for c in queue if c.host is not host or c.lapses]
    for key in [key for key, holder in holders.items() if holder is host]:
        del holders[key]
        host.event("vip-resigned", address=key[1])


def prune(cluster: etcd.Cluster, address: str, queue: list[Candidate]) -> None:
    for candidate in queue.copy():
        host, key = candidate.host, (cluster.number, address)
        holds = holders.get(key) is host and candidate is queue[0]
        if candidate.lapses:
            if lab.passed(candidate.lapses):
                queue.remove(candidate)
        elif host.boot_id != candidate.boot_id or host not in cluster.running().values():
            # A host cannot resign without its own member of etcd, so its lease must lapse.
            candidate.lapses = lab.later(LEASE_STEPS)
            if holds:
                host.event("vip-abandoned", address=address)
        elif links_of(host).get(address) != candidate.link:
            queue.remove(candidate)
            if holds:
                host.event("vip-resigned", address=address)
            # The kubelet and etcd no longer exclude the address, which stays for a moment.
            if holds and host.config and address not in host.config.shared_addresses():
                host.event("vip-taken-for-own", address=address)


def tick() -> None:
    for cluster in etcd.clusters:
        for host in cluster.running().values() if cluster.quorum() else []:
            for address, link in links_of(host).items():
                queue = elections.setdefault((cluster.number, address), [])
                if not any(c.host is host and not c.lapses for c in queue):
                    # A host that is back resigns from its former session.
                    queue[:] = [c for c in queue if c.host is not host]
                    queue.append(Candidate(host, host.boot_id, link))
    for key, queue in elections.items():
        cluster = etcd.clusters[key[0] - 1]
        prune(cluster, key[1], queue)
        if not (queue and cluster.quorum()) or queue[0].lapses:
            holders.pop(key, None)
        elif holders.get(key) is not queue[0].host:
            holders[key] = queue[0].host
            queue[0].host.event("vip-taken", address=key[1])
