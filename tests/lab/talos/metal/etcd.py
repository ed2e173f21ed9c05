"""Clusters of real etcd members, run as Talos runs them. Callers hold the lock."""

import contextlib
import threading
import time
from urllib.parse import urlsplit

from . import lab
from .config import Config
from .host import Host, hosts
from .kube import Kube
from .member import Member, Refused, etcdctl
from .relay import Address, Relay


class Cluster:
    def __init__(self, config: Config) -> None:
        self.number = len(clusters) + 1
        self.config = config
        self.members: dict[int, Member] = {}
        self.kube = Kube(config.pair("cluster.ca"))
        self.ready = False
        self.store: Member | None = None  # the member that the API server talks to
        self.relay = Relay(
            ("127.0.0.1", urlsplit(self.kube.etcd_url).port or 0), self.store_address
        )

    def store_address(self) -> Address | None:
        return (store.ip, 2379) if (store := self.store) else None

    def start(self) -> None:
        sans = [
            "kubernetes",
            *(host.address for host in hosts.values()),
            *(self.config.get("cluster.apiServer.certSANs") or []),
            urlsplit(self.config.get("cluster.controlPlane.endpoint")).hostname or "localhost",
        ]
        self.kube.serve(self.config.decoded("cluster.serviceAccount.key"), sans)
        self.ready = True

    def running(self) -> dict[int, Host]:
        """The voters that are up."""
        return {
            n: m.host
            for n, m in self.members.items()
            if m.host.member == n and m.host.up and not m.learner
        }

    def voters(self) -> int:
        return sum(not member.learner for member in self.members.values())

    def quorum(self) -> bool:
        return len(self.running()) > self.voters() // 2

    def serving(self) -> bool:
        return self.ready and self.quorum()

    def leader(self) -> Member:
        """Waits out an election."""
        for _ in range(40 if self.quorum() else 0):
            self.run_members()
            for number in self.running():
                with contextlib.suppress(Refused):
                    if self.members[number].status(0.2).get("leader") == str(number):
                        return self.members[number]
            time.sleep(0.1)
        raise Refused("etcdserver: no leader")

    def hand_over(self, number: int) -> Member | None:
        """Moves the leadership away from a member, if it has it and another can take it."""
        member = self.members[number]
        others = [n for n in self.running() if n != number and self.members[n].answers]
        if not others or member.status(0).get("leader") != str(number):
            return None
        member.once("maintenance/transfer-leadership", {"targetID": others[0]})
        return self.members[others[0]]

    def add(self, host: Host) -> None:
        assert host.disk
        for number in [n for n, member in self.members.items() if member.hostname == host.hostname]:
            self.remove(number).event("etcd-removed", cluster=self.number, by=host.name)
        member = Member(host, self.number)
        added = self.leader().once(
            "cluster/member/add", {"peerURLs": [member.peer_url], "isLearner": True}
        )
        member.learner, member.peers = (
            True,
            [f"{m.hostname}={m.peer_url}" for m in self.members.values()],
        )
        host.disk.member = int(added["member"]["ID"])
        self.members[host.disk.member] = member

    def remove(self, number: int) -> Host:
        running = self.running()
        if not self.quorum():
            raise Refused("etcdserver: no leader")
        if number not in self.members:
            raise Refused("etcdserver: member not found")
        if number in running and self.voters() == 1:
            raise Refused("etcdserver: re-configuration failed due to not enough started members")
        if number in running and len(running) - 1 <= (self.voters() - 1) // 2:
            raise Refused("etcdserver: unhealthy cluster")
        leader = self.leader()
        if leader is self.members[number]:
            leader = self.hand_over(number) or leader
        leader.once("cluster/member/remove", {"ID": number})
        member = self.members.pop(number)
        self.choose_store()
        member.erase()
        return member.host

    def choose_store(self) -> None:
        usable = [m for n, m in self.members.items() if n in self.running() and m.answers]
        if self.store not in usable:
            had, self.store = self.store, next(iter(usable), None)
            if had:
                self.relay.drop_links()

    def run_members(self) -> None:
        for number, member in self.members.items():
            host = member.host
            wanted = host.member == number and host.up
            if member.process and not (wanted and member.boot_id == host.boot_id):
                if (
                    host.powered and member.answers and self.quorum()
                ):  # as etcd does when it is told to stop
                    with contextlib.suppress(Refused):
                        self.hand_over(number)
                member.stop()
            if host.member != number and member.dir.exists():
                member.erase()
            if wanted and not (member.process and member.process.poll() is None):
                member.start()

    def tick(self) -> None:
        self.run_members()
        for number, member in self.members.items():
            with contextlib.suppress(Refused):
                if member.process and not member.answers and self.quorum():
                    member.status(0)
                if member.learner and member.answers and self.quorum():
                    self.leader().once("cluster/member/promote", {"ID": number})
                    member.learner = False
                    member.host.event("etcd-joined", cluster=self.number)
        self.choose_store()
        if self.members and all(
            m.host.member != n for n, m in self.members.items()
        ):  # no copy is left
            self.members.clear()
            self.kube.stop()
            self.relay.close()


clusters: list[Cluster] = []


def own(host: Host) -> Cluster | None:
    return next((c for c in clusters if host.member in c.members), None)


def relatives(config: Config) -> list[Cluster]:
    return [c for c in clusters if c.members and c.config.agrees(config, "cluster.ca.crt")]


def reachable(host: Host) -> Cluster | None:
    """A host's own cluster, or else the oldest with its CA, by preference with a quorum."""
    found = [c for c in relatives(host.config) if c.running()] if host.config else []
    return own(host) or max(found, key=Cluster.quorum, default=None)


def bootstrap(host: Host, recover: bool, check_hash: bool) -> None:
    """A restore that fails does not fail the call."""
    assert host.config and host.disk
    member = Member(host, len(clusters) + 1)
    if recover:
        snapshot = member.dir.with_suffix(".db")
        snapshot.write_bytes(host.snapshot)
        try:
            etcdctl(
                "snapshot",
                "restore",
                str(snapshot),
                *member.identity(),
                f"--skip-hash-check={not check_hash}",
            )
        except Refused as error:
            host.etcd_failure = (
                f"failed to run pre stage: error recovering from the snapshot: {error}"
            )
            host.disk.debris = member.dir.exists()
            member.erase()
            host.event("recovery-failed", reason=str(error))
            return
        finally:
            snapshot.unlink()
    member.start()
    host.disk.member = int(member.status(60)["header"]["member_id"])
    second = bool(relatives(host.config))
    cluster = Cluster(host.config)
    clusters.append(cluster)
    cluster.members[host.disk.member] = member
    host.event("bootstrapped", cluster=cluster.number, recovered=recover)
    if second:
        host.event("second-cluster", cluster=cluster.number)
    threading.Thread(target=cluster.start, daemon=True).start()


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
        and host.up
        and host.config
        and host.config.control_plane
        and host.config.agrees(cluster.config, "cluster.etcd.ca.crt")
        and not (host.has_etcd_data or host.left_etcd or host.etcd_failure)
        and cluster.serving()
        # etcd takes one learner at a time.
        and not any(m.learner and m.hostname != host.hostname for m in cluster.members.values())
    ):
        host.join_at = None
    elif host.join_at is None:
        host.join_at = lab.later()
    elif lab.passed(host.join_at):
        host.join_at = None
        with contextlib.suppress(Refused):  # Talos tries again
            cluster.add(host)


def tick() -> None:
    for host in hosts.values():
        join(host)
    for cluster in clusters:
        cluster.tick()
