"""The cluster's nodes, storages and VMs. Whoever reads or changes them holds `lock`."""

import hashlib
import re
import threading
from dataclasses import dataclass, field
from typing import Any

from .access import Caller
from .errors import ApiError

Json = dict[str, Any]
lock = threading.Condition()


@dataclass
class Volume:
    size: int
    # A file's bytes, or those of the image that a disk was made from.
    data: bytes = b""
    source: str = ""


@dataclass
class Storage:
    name: str
    type: str
    content: list[str]
    shared: bool = False
    # Volumes by node, or under "" if the storage is shared; and then by volume id.
    held: dict[str, dict[str, Volume]] = field(default_factory=dict)

    def on(self, node: str) -> dict[str, Volume]:
        return self.held.setdefault("" if self.shared else node, {})

    def allocate(self, node: str, vmid: int, volume: Volume, name: str = "") -> str:
        def volid(name: str) -> str:
            is_block = self.type == "lvmthin"
            return f"{self.name}:{name}" if is_block else f"{self.name}:{vmid}/{name}.raw"

        names = [name] if name else [f"vm-{vmid}-disk-{number}" for number in range(256)]
        free = next((volid(name) for name in names if volid(name) not in self.on(node)), None)
        if not free:
            raise ApiError(f"disk image '{name}' already exists")
        volume.size = self.rounded(volume.size)
        self.on(node)[free] = volume
        return free

    def rounded(self, size: int) -> int:
        """LVM hands out whole extents."""
        return size + -size % (4 << 20) if self.type == "lvmthin" else size


def content_of(volid: str) -> str:
    match = re.match(r"[^:]+:(iso|import)/", volid)
    return match[1] if match else "images"


def owner_of(volid: str) -> int | None:
    """A disk belongs to the VM whose number is in its name, wherever it is attached."""
    match = re.match(r"[^:]+:(\d+/)?(?:vm|base)-(\d+)-", volid)
    return int(match[2]) if match else None


@dataclass
class Vm:
    vmid: int
    node: str
    config: dict[str, str]
    pending: dict[str, str] = field(default_factory=dict)
    running: bool = False
    # The NoCloud files that it last booted with. None if it found no system to boot.
    seed: dict[str, str] | None = None
    # Whether a worker holds the lock on its file, which is not the `lock` in its configuration.
    busy: bool = False

    def digest(self) -> str:
        return hashlib.sha1(repr((sorted(self.config.items()), self.pending)).encode()).hexdigest()

    def require_unlocked(self) -> None:
        if "lock" in self.config:
            raise ApiError(f"VM is locked ({self.config['lock']})")

    def require_unprotected(self, action: str) -> None:
        if self.config.get("protection") == "1":
            raise ApiError(f"{action} - protection mode enabled")


class Cluster:
    def __init__(self, nodes: int = 3) -> None:
        # Whether each node is up. Clients talk to the first.
        self.nodes = {f"pve{number}": True for number in range(1, nodes + 1)}
        self.storages = {
            "local": Storage("local", "dir", ["iso", "import", "vztmpl", "backup"]),
            "local-lvm": Storage("local-lvm", "lvmthin", ["images", "rootdir"]),
            "nas": Storage("nas", "nfs", ["images", "iso", "import"], shared=True),
        }
        self.bridges = ["vmbr0", "vmbr1"]
        self.vms: dict[int, Vm] = {}
        self.tokens: dict[str, Caller] = {}
        # What the nodes last reported of their VMs, which is some seconds old.
        self.reported: dict[int, Json] = {}
        # What the nodes can download, by URL, and what they have downloaded.
        self.web: dict[str, bytes] = {}
        self.downloads: list[Json] = []
        # How many more times someone else takes the id that `nextid` has just given.
        self.races = 0

    def storage(self, name: str) -> Storage:
        if name not in self.storages:
            raise ApiError(f"storage '{name}' does not exist")
        return self.storages[name]

    def volumes_beside(self, node: str, volid: str) -> dict[str, Volume]:
        return self.storage(volid.partition(":")[0]).on(node)

    def volume(self, node: str, volid: str) -> Volume:
        if not (volume := self.volumes_beside(node, volid).get(volid)):
            raise ApiError(f"volume '{volid}' does not exist")
        return volume

    def vm(self, params: dict[str, str]) -> Vm:
        node, vm = params["node"], self.vms.get(int(params["vmid"]))
        if not vm or vm.node != node:
            file = f"nodes/{node}/qemu-server/{params['vmid']}.conf"
            raise ApiError(f"Configuration file '{file}' does not exist")
        return vm

    def require_quorum(self) -> None:
        if 2 * sum(self.nodes.values()) <= len(self.nodes):
            raise ApiError("cluster not ready - no quorum?")

    def require_access(self, caller: Caller, vmid: int | None, volid: str) -> None:
        if ":" not in volid:
            raise ApiError("Only root can pass arbitrary filesystem paths.")
        path, owner = f"/storage/{self.storage(volid.partition(':')[0]).name}", owner_of(volid)
        if caller.may(path, "Datastore.Allocate") or (owner and owner == vmid):
            return
        if not owner:
            return caller.require(path, "Datastore.AllocateSpace", "Datastore.Audit")
        caller.require(path, "Datastore.Audit")
        caller.require(f"/vms/{owner}", "VM.Config.Disk")


cluster = Cluster()
