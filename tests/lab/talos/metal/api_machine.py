"""Version, files, kubeconfig, reboot, upgrade and reset."""

import io
import tarfile
import uuid

from grpc import StatusCode

from . import etcd, kube, vip
from .config import version_in
from .host import Host
from .rpc import Call, Failure, chunks
from .wire import Message


def version(call: Call) -> list[Message]:
    _ = call.config  # maintenance mode does not tell
    mode = "metal" if call.disk.platform == "metal" else "cloud"
    build: Message = {1: call.disk.version, 2: "00000000", 4: "go1.25", 5: "linux", 6: "amd64"}
    return [{2: build, 3: {1: call.disk.platform, 2: mode}, 4: {1: True}}]


def list_files(call: Call) -> list[Message]:
    tree: dict[str, list[str]] = {"/var/lib/etcd": []} if call.config.control_plane else {}
    if call.host.member:
        tree = {"/var/lib/etcd": ["member"], "/var/lib/etcd/member": ["snap", "wal"]}
    tree["/var/log/pods"] = []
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


def kubeconfig(call: Call) -> list[Message]:
    call.need_control_plane("kubeconfig")
    name, server = map(call.config.get, ["cluster.clusterName", "cluster.controlPlane.endpoint"])
    text = kube.kubeconfig(name, server, call.config.pair("cluster.ca")).encode()
    packed, entry = io.BytesIO(), tarfile.TarInfo("kubeconfig")
    entry.size, entry.mode = len(text), 0o600
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        archive.addfile(entry, io.BytesIO(text))
    return chunks(packed.getvalue())


def shut_down_and_boot(host: Host) -> None:
    vip.resign(host)
    host.reboot()


def reboot(call: Call) -> list[Message]:
    call.host.begin(lambda: shut_down_and_boot(call.host))
    return [{2: str(uuid.uuid4())}]


def check_etcd_for_upgrade(call: Call) -> None:
    cluster = etcd.reachable(call.host)
    if not (cluster and cluster.quorum()):
        raise Failure("failed to acquire upgrade mutex: context deadline exceeded")
    prefix = "error validating etcd for upgrade: etcd member"
    if len(cluster.members) == 2:
        raise Failure(f"{prefix} count(2) is insufficient to maintain quorum if upgrade commences")
    for member in cluster.members.keys() - cluster.running().keys():
        raise Failure(
            f"{prefix} {member:016x} is not healthy; all members must be healthy"
            " to perform an upgrade: context deadline exceeded"
        )


def upgrade(call: Call) -> list[Message]:
    host, disk, image = call.host, call.disk, call.request.text(1)
    target = version_in(image)
    prefix = f'error validating installer image "{image}"'
    if not target:
        raise Failure(f"{prefix}: failed to pull image: not found")
    if call.config.control_plane and not call.request.number(4):
        check_etcd_for_upgrade(call)

    def install() -> None:
        # The installer checks this, after the request was accepted.
        old, new = (int(text.split(".")[1]) for text in (disk.version, target))
        if -1 <= new - old <= 2:
            disk.version = target
            host.event("upgraded", version=target, image=image)
        else:
            host.event("upgrade-failed", version=target, image=image)
        shut_down_and_boot(host)

    host.begin(install)
    return [{2: "Upgrade request received", 3: str(uuid.uuid4())}]


def reset(call: Call) -> list[Message]:
    host, disk, graceful = call.host, call.disk, bool(call.request.number(1))
    labels = [spec.text(1) for spec in call.request.messages(3) if spec.number(2)]
    for label in set(labels) - {"STATE", "EPHEMERAL", "META"}:
        raise Failure(f'failed to get volume status with label "{label}": resource doesn\'t exist')

    def wipe() -> None:
        vip.resign(host)
        try:
            if graceful:
                etcd.leave(host)
        except etcd.Refused as error:
            host.event("reset-failed", reason=str(error))
            host.reboot()
            return
        if "STATE" in labels:
            disk.config = None
        if "EPHEMERAL" in labels:
            disk.member = None
        if not labels:
            host.disk = None
        host.event("reset", graceful=graceful, wiped=labels or ["system disk"])
        if call.request.number(2):
            host.reboot()
        else:
            host.power(False)

    host.begin(wipe)
    return [{2: str(uuid.uuid4())}]
