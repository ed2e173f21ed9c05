"""A model of etcd's membership and quorum. Callers hold the lock."""

import secrets
import threading
from typing import NamedTuple
from urllib.parse import urlsplit

from . import lab
from .config import Config
from .host import Host, hosts
from .kube import Kube


class Refused(Exception):
    pass


class Member(NamedTuple):
    host: Host
    hostname: str


class Cluster:
    def __init__(self, config: Config) -> None:
        self.number = len(clusters) + 1
        self.config = config
        self.members: dict[int, Member] = {}
        self.leader = 0
        self.kube = Kube(config.pair("cluster.ca"))
        self.ready = False

    def start(self, snapshot: bytes) -> None:
        sans = [
            "kubernetes",
            *(host.address for host in hosts.values()),
            *(self.config.get("cluster.apiServer.certSANs") or []),
            urlsplit(self.config.get("cluster.controlPlane.endpoint")).hostname or "localhost",
        ]
        self.kube.start(self.config.decoded("cluster.serviceAccount.key"), sans, snapshot)
        self.ready = True

    def running(self) -> dict[int, Host]:
        return {n: m.host for n, m in self.members.items() if m.host.member == n and m.host.config}

    def quorum(self) -> bool:
        return len(self.running()) > len(self.members) // 2

    def serving(self) -> bool:
        return self.ready and self.quorum()

    def add(self, host: Host) -> None:
        assert host.disk
        host.disk.member = secrets.randbits(64)
        self.members[host.disk.member] = Member(host, host.hostname)

    def remove(self, member: int) -> Host:
        running = self.running()
        if not self.quorum():
            raise Refused("etcdserver: no leader")
        if member not in self.members:
            raise Refused("etcdserver: member not found")
        if len(self.members) == 1:
            raise Refused("etcdserver: re-configuration failed due to not enough started members")
        if member in running and len(running) - 1 <= (len(self.members) - 1) // 2:
            raise Refused("etcdserver: unhealthy cluster")
        return self.members.pop(member).host


clusters: list[Cluster] = []


def own(host: Host) -> Cluster | None:
    return next((c for c in clusters if host.member in c.members), None)


def relatives(config: Config) -> list[Cluster]:
    return [c for c in clusters if c.members and c.config.agrees(config, "cluster.ca.crt")]


def reachable(host: Host) -> Cluster | None:
    """The cluster that a running host finds: its own, or else the oldest with its CA."""
    found = [c for c in relatives(host.config) if c.running()] if host.config else []
    return own(host) or next(iter(found), None)


def bootstrap(host: Host, snapshot: bytes) -> None:
    assert host.config
    second = bool(relatives(host.config))
    cluster = Cluster(host.config)
    clusters.append(cluster)
    cluster.add(host)
    host.event("bootstrapped", cluster=cluster.number, recovered=bool(snapshot))
    if second:
        host.event("second-cluster", cluster=cluster.number)
    threading.Thread(target=cluster.start, args=[snapshot], daemon=True).start()


def leave(host: Host) -> None:
    assert host.disk
    if (cluster := own(host)) and host.member:
        cluster.remove(host.member)
        host.event("etcd-left", cluster=cluster.number)
    host.disk.member, host.left_etcd = None, True


def join(host: Host) -> None:
    cluster = reachable(host)
    if not (
        cluster
        and host.config
        and host.config.control_plane
        and host.config.agrees(cluster.config, "cluster.etcd.ca.crt")
        and host.member is None
        and not host.left_etcd
        and cluster.ready
        and len(cluster.running()) == len(cluster.members)  # etcd adds none while one is down
    ):
        host.join_at = None
    elif host.join_at is None:
        host.join_at = lab.later()
    elif lab.passed(host.join_at):
        cluster.add(host)
        host.event("etcd-joined", cluster=cluster.number)


def tick() -> None:
    for host in hosts.values():
        join(host)
    for cluster in clusters:
        running = cluster.running() if cluster.quorum() else {}
        if cluster.leader not in running:
            cluster.leader = next(iter(running), 0)
        if all(m.host.member != n for n, m in cluster.members.items()):  # no copy is left
            cluster.members.clear()
            cluster.kube.stop()
