"""Version, files, services, kubeconfig and reboot."""

import contextlib
import io
import tarfile
import time
import uuid

from grpc import StatusCode

from . import etcd, kube, vip
from .host import Host
from .rpc import Call, Failure, chunks
from .wire import Message


def version(call: Call) -> list[Message]:
    mode = "metal" if call.disk.platform == "metal" else "cloud"
    build: Message = {1: call.disk.version, 2: "00000000", 4: "go1.25", 5: "linux", 6: "amd64"}
    return [{2: build, 3: {1: call.disk.platform, 2: mode}, 4: {1: True}}]


def list_files(call: Call) -> list[Message]:
    tree: dict[str, list[str]] = {"/var/lib/etcd": []} if call.config.control_plane else {}
    if call.host.has_etcd_data:
        tree = {"/var/lib/etcd": ["member"], "/var/lib/etcd/member": ["snap", "wal"]}
    tree["/var/log/pods"] = []
    if call.host.installing:
        tree = {}
    root = "/" + call.request.text(1).strip("/")
    if root not in tree:
        raise Failure(f"lstat {root}: no such file or directory")
    paths = {".": root} | {name: f"{root}/{name}" for name in tree[root]}
    return [{2: path, 4: 1 << 31 | 0o700, 6: True, 9: name} for name, path in paths.items()]


def read(call: Call) -> list[Message]:
    path = call.request.text(1)
    if path != "/proc/sys/kernel/random/boot_id":
        raise Failure(f"stat {path}: no such file or directory", StatusCode.NOT_FOUND)
    return chunks(f"{call.host.boot_id}\n".encode())


def logs(call: Call) -> list[Message]:
    """Only a system service's, and it does not follow."""
    if (call.request.text(1), call.request.text(2)) != ("system", "kubelet"):
        raise Failure(f'log "{call.request.text(2)}" was not registered')
    lines = [f"kubelet on {call.host.hostname}: line {number}\n" for number in range(300)]
    return chunks("".join(lines[-call.request.number(5) :]).encode())


def packed(name: str, data: bytes) -> list[Message]:
    archive, entry = io.BytesIO(), tarfile.TarInfo(name)
    entry.size, entry.mode = len(data), 0o600
    with tarfile.open(fileobj=archive, mode="w:gz", compresslevel=1) as writer:
        writer.addfile(entry, io.BytesIO(data))
    return chunks(archive.getvalue())


def copy(call: Call) -> list[Message]:
    path, cluster = call.request.text(1), etcd.own(call.host)
    if path == "/var/lib/etcd/member/snap/db" and cluster and call.host.member:
        with contextlib.suppress(FileNotFoundError):
            return packed(
                "db", (cluster.members[call.host.member].dir / "member/snap/db").read_bytes()
            )
    raise Failure(f"lstat {path}: no such file or directory")


def admin_kubeconfig(call: Call) -> bytes:
    call.need_control_plane("kubeconfig")
    name, server = map(call.config.get, ["cluster.clusterName", "cluster.controlPlane.endpoint"])
    return kube.kubeconfig(name, server, call.config.pair("cluster.ca")).encode()


def kubeconfig(call: Call) -> list[Message]:
    return packed("kubeconfig", admin_kubeconfig(call))


def services(call: Call) -> list[Message]:
    host, cluster = call.host, etcd.own(call.host)
    states = {"apid": ("Running", True)} | ({"kubelet": ("Running", True)} if host.up else {})
    if host.up and call.config.control_plane:
        idle = "Failed" if host.etcd_failure else "Finished" if host.left_etcd else "Preparing"
        states["etcd"] = ("Running", cluster.quorum()) if cluster else (idle, False)
    now: Message = {1: int(time.time())}
    rows: list[Message] = [
        {
            1: name,
            2: state,
            3: {1: {1: host.etcd_failure if state == "Failed" else state, 2: state, 3: now}},
            4: {1: state != "Running", 2: healthy, 4: now},
        }
        for name, (state, healthy) in states.items()
    ]
    return [{2: rows}]


def restart_service(call: Call) -> list[Message]:
    if (name := call.request.text(1)) != "kubelet":
        raise Failure(f'service "{name}" doesn\'t support restart operation via API')
    call.host.kubelet_restarts += 1
    call.host.event("kubelet-restarted")
    return [{2: 'Service "kubelet" restarted'}]


def shut_down_and_boot(host: Host) -> None:
    vip.resign(host)
    host.reboot()


def reboot(call: Call) -> list[Message]:
    call.host.begin(lambda: shut_down_and_boot(call.host))
    return [{2: str(uuid.uuid4())}]
