"""Checking and applying changes to a VM's options, with what they do to its disks."""

import re

from .access import ROOT, Caller
from .api_storage import disk_size
from .errors import ApiError, invalid
from .model import Vm, Volume, cluster, content_of, owner_of
from .options import (
    LIVE,
    OPTIONS,
    Properties,
    is_drive,
    parse_drive,
    parse_net,
    print_drive,
    print_net,
    print_size,
)
from .schema import Params, family
from .tasks import work

NEW_DISK = re.compile(r"([^/:\s]+):(\d+(\.\d+)?)")


def is_cloud_init(drive: Properties) -> bool:
    return bool(re.search(r"[:/](vm-\d+-)?cloudinit(\.\w+)?$", drive["file"]))


def is_disk(drive: Properties) -> bool:
    return drive.get("media") != "cdrom" and drive["file"] != "none" and not is_cloud_init(drive)


def drives(config: Params) -> dict[str, Properties]:
    return {key: parse_drive(key, text) for key, text in sorted(config.items()) if is_drive(key)}


def require_bridge(caller: Caller, key: str, text: str) -> None:
    net = parse_net(key, text)
    if bridge := net.get("bridge"):
        path = f"/sdn/zones/localnetwork/{bridge}"
        caller.require(f"{path}/{net['tag']}" if "tag" in net else path, "SDN.Use")


def require_option(caller: Caller, vmid: int, key: str, text: str) -> None:
    """What it takes to set an option to this value, or to take this value away."""
    path = f"/vms/{vmid}"
    if is_drive(key):
        drive = parse_drive(key, text)
        caller.require(path, "VM.Config.Disk" if is_disk(drive) else "VM.Config.CDROM")
        if is_cloud_init(drive):
            caller.require(path, "VM.Config.Cloudinit")
    elif privilege := OPTIONS[family(key)][1]:
        caller.require(path, privilege)
    elif caller.name != ROOT:
        raise ApiError(f"only root can set '{key}' config")
    if family(key) == "net[n]":
        require_bridge(caller, key, text)


def check(caller: Caller, vmid: int, changes: Params) -> None:
    """What is refused before a worker starts."""
    for key, text in changes.items():
        require_option(caller, vmid, key, text)
    for key, drive in drives(changes).items():
        file, source = drive["file"], drive.get("import-from")
        new = NEW_DISK.fullmatch(file)
        if source and not (new and float(new[2]) == 0):
            raise invalid({key: "'import-from' requires special syntax - use <storage ID>:0"})
        if new:
            caller.require(f"/storage/{new[1]}", "Datastore.AllocateSpace")
            if "images" not in cluster.storage(new[1]).content:
                raise invalid({"storage": f"storage '{new[1]}' does not support vm images"})
        elif file != "none" and not is_cloud_init(drive):
            cluster.require_access(caller, vmid, file)
            if content_of(file) == "import":
                raise invalid({key: "content type needs to be 'images' or 'iso'"})
            if content_of(file) == "iso" and is_disk(drive):
                raise invalid({key: "explicit 'media=cdrom' is required for iso images"})
        if source and content_of(source) == "iso":
            raise invalid(
                {key: f"{source} has wrong type 'iso' - needs to be 'images' or 'import'"}
            )
        if source and (owner := owner_of(source)):
            caller.require(f"/vms/{owner}", "VM.Clone")
        elif source:
            cluster.require_access(caller, vmid, source)


def stored_value(vm: Vm, key: str, text: str) -> str:
    """The value as it is stored. A drive that asks for a new volume gets one."""
    if family(key) == "net[n]":
        return print_net(parse_net(key, text))
    if key == "tags":
        return ";".join(sorted(set(re.split("[;, ]+", text.lower()))))
    if key == "description":
        return text.rstrip()
    if not is_drive(key) or (drive := parse_drive(key, text))["file"] == "none":
        return text
    storage = cluster.storage(drive["file"].partition(":")[0])
    if drive["file"].endswith(":cloudinit"):
        volid = storage.allocate(vm.node, vm.vmid, Volume(4 << 20), f"vm-{vm.vmid}-cloudinit")
        return print_drive({"file": volid, "media": "cdrom"})
    if new := NEW_DISK.fullmatch(drive["file"]):
        volume = Volume(int(float(new[2]) * (1 << 20)) << 10)
        if source := drive.pop("import-from", None):
            owner, image = cluster.vms.get(owner_of(source) or 0), cluster.volume(vm.node, source)
            if owner and owner.node != vm.node:
                raise ApiError(f"owner VM {owner.vmid} not on local node")
            size = image.size if owner_of(source) else disk_size(source, image.data)
            volume = Volume(size, image.data, image.source)
        drive["size"] = print_size(volume.size)
        drive["file"] = storage.allocate(vm.node, vm.vmid, volume)
        work()
    else:
        drive["size"] = print_size(cluster.volume(vm.node, drive["file"]).size)
    return print_drive(drive)


def free_if_owned(vm: Vm, volid: str) -> None:
    if owner_of(volid) == vm.vmid:
        cluster.volumes_beside(vm.node, volid).pop(volid, None)


def detach(vm: Vm, key: str, text: str) -> None:
    """A disk that the VM owns stays in its configuration as unused, and any other is forgotten."""
    drive = parse_drive(key, text)
    if is_cloud_init(drive):
        free_if_owned(vm, drive["file"])
    elif is_disk(drive) and owner_of(drive["file"]) == vm.vmid:
        slot = next(f"unused{n}" for n in range(256) if f"unused{n}" not in vm.config)
        vm.config[slot] = drive["file"]


def apply(caller: Caller, vm: Vm, changes: Params, deleted: list[str]) -> None:
    for key in deleted:
        vm.pending.pop(key, None)
        if key not in vm.config:
            continue
        require_option(caller, vm.vmid, key, vm.config[key])
        if is_drive(key) or family(key) == "unused[n]":
            vm.require_unprotected(f"can't remove drive '{key}'")
        text = vm.config.pop(key)
        if family(key) == "unused[n]":
            free_if_owned(vm, text)
        elif is_drive(key):
            detach(vm, key, text)
    for device in filter(None, changes.get("boot", "").removeprefix("order=").split(";")):
        if device not in vm.config and device not in changes:
            raise ApiError(f"invalid bootorder: device '{device}' does not exist'")
    for key, text in {key: stored_value(vm, key, text) for key, text in changes.items()}.items():
        if vm.running and family(key) not in LIVE and vm.config.get(key) != text:
            vm.pending[key] = text
            continue
        old, vm.config[key] = vm.config.get(key), text
        vm.pending.pop(key, None)
        if old and is_drive(key) and old.split(",")[0] != text.split(",")[0]:
            detach(vm, key, old)
    attached = [drive["file"] for drive in drives(vm.config).values()]
    for key in [key for key in vm.config if family(key) == "unused[n]"]:
        if vm.config[key] in attached:
            del vm.config[key]
