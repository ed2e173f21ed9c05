"""Bootstrap and the etcd calls."""

import tempfile
from pathlib import Path

from grpc import StatusCode

from . import etcd, lab
from .member import Member, Refused, etcdctl
from .rpc import Call, Failure, chunks
from .wire import Message


def local(call: Call) -> etcd.Cluster:
    """Where Talos would wait for its etcd until the deadline, this fails at once."""
    if cluster := etcd.own(call.host):
        return cluster
    raise Failure("context deadline exceeded", StatusCode.DEADLINE_EXCEEDED)


def own_member(call: Call) -> Member:
    cluster = local(call)
    cluster.run_members()
    return cluster.members[call.host.member or 0]


def bootstrap(call: Call) -> list[Message]:
    if call.disk.release >= 13:
        call.need_control_plane("bootstrap")
    if not call.config.control_plane:
        text = "bootstrap can only be performed on a control plane node"
        raise Failure(text, StatusCode.FAILED_PRECONDITION)
    if not call.host.up:
        raise Failure("bootstrap is not available yet", StatusCode.FAILED_PRECONDITION)
    if call.host.has_etcd_data:
        call.host.event("bootstrap-refused")
        raise Failure("etcd data directory is not empty", StatusCode.ALREADY_EXISTS)
    call.host.etcd_failure = ""
    etcd.bootstrap(
        call.host, recover=bool(call.request.number(1)), check_hash=not call.request.number(2)
    )
    return [{}]


def recover(call: Call) -> list[Message]:
    call.need_control_plane("etcd recover")
    if not call.host.up:
        raise Failure("etcd service is not ready for recovery yet", StatusCode.FAILED_PRECONDITION)
    call.host.snapshot = b"".join(call.request.blobs.get(2, []))
    return [{}]


def members(call: Call) -> list[Message]:
    call.need_control_plane("member list")
    cluster = (None if call.request.number(1) else etcd.reachable(call.host)) or local(call)
    rows: list[Message] = []
    for entry in cluster.leader().once("cluster/member/list")["members"]:
        address = f"{lab.SUBNET}.{entry['peerURLs'][0].rpartition('.')[2].partition(':')[0]}"
        urls = {
            4: f"https://{address}:2380",
            5: [f"https://{address}:2379"] if "name" in entry else [],
        }
        rows.append(
            {
                2: int(entry["ID"]),
                3: entry.get("name", ""),
                **urls,
                6: entry.get("isLearner", False),
            }
        )
    return [{2: [row[3] for row in rows], 3: rows}]


def status(call: Call) -> list[Message]:
    call.need_control_plane("etcd status")
    real = own_member(call).status(5 if local(call).quorum() else 0)
    numbers = {
        2: "dbSize",
        3: "dbSizeInUse",
        4: "leader",
        5: "raftIndex",
        6: "raftTerm",
        7: "raftAppliedIndex",
    }
    facts: Message = {
        1: real["version"],
        8: real.get("errors", []),
        9: real.get("isLearner", False),
    }
    counts = {field: int(real.get(name, 0)) for field, name in numbers.items()}
    return [{2: {**facts, **counts, 10: int(real["header"]["member_id"]), 11: real["version"]}}]


def forfeit(call: Call) -> list[Message]:
    call.need_control_plane("etcd forfeit leadership")
    cluster, prefix = local(call), "failed to forfeit leadership"
    if not cluster.quorum():
        raise Failure(f"{prefix}: failed to list etcd members: etcdserver: no leader")
    if len(cluster.members) == 1:
        raise Failure(f"{prefix}: cannot forfeit leadership, only one member")
    cluster.leader()
    if not (successor := cluster.hand_over(call.host.member or 0)):
        return [{}]
    call.host.event("etcd-forfeited", cluster=cluster.number)
    return [{2: successor.hostname}]


def leave(call: Call) -> list[Message]:
    call.need_control_plane("etcd leave")
    if not call.host.member:
        local(call)
    try:
        etcd.leave(call.host)
    except Refused as error:
        text = f"failed to leave cluster: failed to remove member {call.host.member}: {error}"
        raise Failure(text) from error
    return [{}]


def remove(call: Call) -> list[Message]:
    call.need_control_plane("etcd remove member")
    cluster, member = etcd.reachable(call.host) or local(call), call.request.number(1)
    try:
        cluster.remove(member).event("etcd-removed", cluster=cluster.number, by=call.host.name)
    except Refused as error:
        text = f"failed to remove member {member}: {error}"
        if "not found" in text:
            raise Failure(text, StatusCode.NOT_FOUND) from error
        raise Failure(f"failed to remove member: {text}") from error
    return [{}]


def snapshot(call: Call) -> list[Message]:
    with lab.lock:
        call.need_control_plane("etcd snapshot")
        cluster, member = local(call), own_member(call)
    member.status(5 if cluster.quorum() else 0)
    with tempfile.TemporaryDirectory(dir=lab.STATE) as folder:
        etcdctl(f"--endpoints=http://{member.ip}:2379", "snapshot", "save", f"{folder}/db")
        call.host.event("snapshot", cluster=cluster.number)
        return chunks(Path(folder, "db").read_bytes())
