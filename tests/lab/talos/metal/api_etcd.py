"""Bootstrap and the etcd calls."""

import tempfile
import time
from pathlib import Path

from grpc import StatusCode

from . import etcd, lab
from .rpc import Call, Failure, chunks
from .wire import Message


def local(call: Call) -> etcd.Cluster:
    """Where Talos would wait for its etcd until the deadline, this fails at once."""
    if cluster := etcd.own(call.host):
        return cluster
    raise Failure("context deadline exceeded", StatusCode.DEADLINE_EXCEEDED)


def bootstrap(call: Call) -> list[Message]:
    if not call.config.control_plane:
        text = "bootstrap can only be performed on a control plane node"
        raise Failure(text, StatusCode.FAILED_PRECONDITION)
    if call.host.member:
        call.host.event("bootstrap-refused")
        raise Failure("etcd data directory is not empty", StatusCode.ALREADY_EXISTS)
    etcd.bootstrap(call.host, call.host.snapshot if call.request.number(1) else b"")
    return [{}]


def recover(call: Call) -> list[Message]:
    call.need_control_plane("etcd recover")
    call.host.snapshot = b"".join(call.request.blobs.get(2, []))
    return [{}]


def members(call: Call) -> list[Message]:
    call.need_control_plane("member list")
    cluster = (None if call.request.number(1) else etcd.reachable(call.host)) or local(call)
    if not cluster.quorum():
        raise Failure("etcdserver: no leader")
    rows: list[Message] = [
        {2: n, 3: name, 4: f"https://{host.address}:2380", 5: f"https://{host.address}:2379"}
        for n, (host, name) in sorted(cluster.members.items())
    ]
    return [{2: [member.hostname for member in cluster.members.values()], 3: rows}]


def status(call: Call) -> list[Message]:
    call.need_control_plane("etcd status")
    cluster = local(call)
    errors = [] if cluster.quorum() else ["etcdserver: no leader"]
    fixed: Message = {1: "3.6.7", 11: "3.6.0", 2: 1 << 21, 3: 1 << 20, 5: 100, 6: 2, 7: 100}
    return [{2: {**fixed, 10: call.host.member or 0, 4: cluster.leader, 8: errors}}]


def forfeit(call: Call) -> list[Message]:
    call.need_control_plane("etcd forfeit leadership")
    cluster, prefix = local(call), "failed to forfeit leadership"
    if not cluster.quorum():
        raise Failure(f"{prefix}: failed to list etcd members: etcdserver: no leader")
    if len(cluster.members) == 1:
        raise Failure(f"{prefix}: cannot forfeit leadership, only one member")
    if cluster.leader != call.host.member:
        return [{}]
    cluster.leader = min(cluster.running().keys() - {cluster.leader})
    call.host.event("etcd-forfeited", cluster=cluster.number)
    return [{2: cluster.members[cluster.leader].hostname}]


def leave(call: Call) -> list[Message]:
    call.need_control_plane("etcd leave")
    if not call.host.member:
        local(call)
    try:
        etcd.leave(call.host)
    except etcd.Refused as error:
        text = f"failed to leave cluster: failed to remove member {call.host.member}: {error}"
        raise Failure(text) from error
    return [{}]


def remove(call: Call) -> list[Message]:
    call.need_control_plane("etcd remove member")
    cluster, member = etcd.reachable(call.host) or local(call), call.request.number(1)
    try:
        cluster.remove(member).event("etcd-removed", cluster=cluster.number, by=call.host.name)
    except etcd.Refused as error:
        text = f"failed to remove member {member}: {error}"
        if "not found" in text:
            raise Failure(text, StatusCode.NOT_FOUND) from error
        raise Failure(f"failed to remove member: {text}") from error
    return [{}]


def snapshot(call: Call) -> list[Message]:
    with lab.lock:
        call.need_control_plane("etcd snapshot")
        cluster = local(call)
    deadline = time.monotonic() + 60
    while not (cluster.ready or lab.passed(deadline)):
        time.sleep(0.1)
    with tempfile.TemporaryDirectory(dir=lab.STATE) as folder:
        cluster.kube.etcdctl("snapshot", "save", f"{folder}/db")
        call.host.event("snapshot", cluster=cluster.number)
        return chunks(Path(folder, "db").read_bytes())
