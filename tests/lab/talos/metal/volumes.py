"""The volumes that a configuration gives on a host's disks."""

import re
from typing import NamedTuple

from machinery.documents import dig
from machinery.layouts import PROMOTABLE

from .config import Config
from .lab import Json

DISKS = ["/dev/sda", "/dev/sdb", "/dev/sdc", "/dev/sdd"]
READ_ONLY = "/dev/sr0"
KINDS = {"UserVolumeConfig": "user", "RawVolumeConfig": "raw", "SwapVolumeConfig": "swap"}


class Volume(NamedTuple):
    label: str
    type: str
    disk: str = ""
    index: int = 0

    @property
    def location(self) -> str:
        return f"{self.disk}{self.index or ''}"

    def status(self) -> Json:
        spec = {
            "phase": "ready" if self.disk or self.type == "directory" else "failed",
            "type": self.type,
        }
        place = {
            "location": self.location,
            "parentLocation": self.index and self.disk,
            "partitionIndex": self.index,
        }
        return spec | {key: value for key, value in place.items() if value}


def system_disk(config: Config | None) -> str:
    return str(config and config.get("machine.install.disk") or DISKS[0])


def place(label: str, kind: str, selector: str, system: str, present: dict[str, Volume]) -> Volume:
    """A selector that names neither a device's path nor `system_disk` takes a spare disk."""
    used = {volume.disk for volume in present.values() if kind == "disk" or volume.type == "disk"}
    if named := re.search(r"""["'](/dev/\w+)["']""", selector):
        disks = [named[1]]
    elif re.search(r"(?<!!)\bsystem_disk", selector):
        disks = [system]
    else:
        disks = [disk for disk in DISKS if disk != system]
    disk = next((disk for disk in disks if disk in (*DISKS, system) and disk not in used), "")
    last = max((volume.index for volume in present.values() if volume.disk == disk), default=0)
    return Volume(label, kind, disk, last + 1 if disk and kind == "partition" else 0)


def provision(
    config: Config, release: int, system: str, present: dict[str, Volume]
) -> dict[str, Volume]:
    """The volumes that have a status. New ones join `present`, and outlast their documents."""
    found: dict[str, Volume] = {}

    def want(name: str, label: str, kind: str, selector: str) -> None:
        if name not in present:
            volume = (
                Volume(label, kind)
                if kind == "directory"
                else place(label, kind, selector, system, present)
            )
            if volume.disk or kind == "directory":
                present[name] = volume
            found[name] = volume
        else:
            found[name] = present[name]

    for index, name in enumerate(("META", "STATE", "EPHEMERAL"), 2):
        found[name] = present.setdefault(name, Volume("system-volume", "partition", system, index))
    own = {d.get("name"): d.get("provisioning") for d in config.of_kind("VolumeConfig")}
    for name in PROMOTABLE:
        kind = "partition" if release >= 14 and own.get(name) else "directory"
        if release >= 14 or name == "ETCD":
            want(
                name,
                "system-volume",
                kind,
                dig(own, name, "diskSelector", "match") or "system_disk",
            )
    for entry in config.get("machine.disks") or []:
        for index in range(1, len(entry.get("partitions") or []) + 1):
            want(f"{entry['device']}-{index}", "user-disk", "partition", f'"{entry["device"]}"')
    for document in config.documents:
        if word := KINDS.get(document.get("kind", "")):
            selector = dig(document, "provisioning", "diskSelector", "match") or ""
            want(
                f"{word[0]}-{document['name']}",
                f"{word}-volume",
                document.get("volumeType", "partition"),
                selector,
            )
    for document in config.of_kind("ExistingVolumeConfig"):
        want(f"e-{document['name']}", "existing-volume", "partition", f'"{DISKS[-1]}"')
    return found
