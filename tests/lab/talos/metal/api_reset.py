"""Reset."""

import uuid

from . import etcd, vip, volumes
from .host import Host
from .member import Refused
from .rpc import Call, Failure
from .wire import Message

ALL, SYSTEM_DISK, USER_DISKS = range(3)


def check_disks(call: Call, disks: list[str], mode: int) -> None:
    if disks and mode == SYSTEM_DISK:
        raise Failure(
            "reset failed: invalid input, wipe mode SYSTEM_DISK doesn't support "
            "UserDisksToWipe parameter"
        )
    refused = {volumes.READ_ONLY: "is readonly", call.disk.device: "is the system disk"}
    for disk in disks:
        if reason := refused.get(disk, "" if disk in volumes.DISKS else "wasn't found"):
            raise Failure(f"reset user disk failed: device {disk} {reason}")


def check_labels(call: Call, labels: list[str], mode: int) -> None:
    if labels and mode == USER_DISKS:
        parameter = "SystemPartitionsToWipe parameter"
        raise Failure(
            f"reset failed: invalid input, wipe mode USER_DISKS doesn't support {parameter}"
        )
    known = call.host.volumes()
    for label in labels:
        if label not in known:
            raise Failure(
                f'failed to get volume status with label "{label}": resource doesn\'t exist'
            )
        if known[label].type == "directory" and call.disk.release >= 14:
            if "EPHEMERAL" not in labels:
                raise Failure(
                    f'failed to reset: volume "{label}" cannot be wiped without wiping "EPHEMERAL"'
                )
        elif not known[label].location:
            raise Failure(f'failed to reset: volume "{label}" is not located')


def wipe(host: Host, labels: list[str], disks: list[str], whole: bool) -> bool:
    """Returns whether the wipe succeeded."""
    assert host.disk
    disk, present = host.disk, host.disk.volumes
    # A whole disk given as a label is wiped, but then has no partition to drop.
    failed = any(present[label].type == "disk" for label in labels)
    disks = [] if failed else disks + [disk.device] * whole
    gone = {name for name, volume in present.items() if name in labels or volume.disk in disks}
    if "EPHEMERAL" in gone:
        gone |= {name for name, volume in present.items() if volume.type == "directory"}
    disk.volumes = {name: volume for name, volume in present.items() if name not in gone}
    if "STATE" in gone:
        disk.config = None
    if "ETCD" in gone:
        disk.member, disk.debris = None, False
    if whole:
        host.disk = None
    host.event("volumes-wiped", wiped=sorted(gone), left=sorted(disk.volumes), disks=disks)
    return not failed


def reset(call: Call) -> list[Message]:
    host, graceful, mode = call.host, bool(call.request.number(1)), call.request.number(5)
    labels = [spec.text(1) for spec in call.request.messages(3) if spec.number(2)]
    disks = [blob.decode() for blob in call.request.blobs.get(4, [])]
    check_disks(call, disks, mode)
    check_labels(call, labels, mode)
    whole = not labels and mode != USER_DISKS

    def run() -> None:
        vip.resign(host)
        try:
            if graceful:
                etcd.leave(host)
            host.volumes()
            if not wipe(host, labels, disks, whole):
                raise Refused("missing parent block device or partition index")
        except Refused as error:
            host.event("reset-failed", reason=str(error))
            host.reboot()
            return
        host.event("reset", graceful=graceful, wiped=["system disk"] if whole else labels)
        if call.request.number(2):
            host.reboot()
        else:
            host.power(False)

    host.begin(run)
    return [{2: str(uuid.uuid4())}]
