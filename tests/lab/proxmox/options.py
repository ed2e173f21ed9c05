"""A VM's options: their formats, and the privilege that each takes."""

import random
import re

from .errors import invalid
from .schema import COUNT, FLAG, NAME, TEXT, Param, family

POSITIVE = Param("integer", minimum=1)
TAG = r"[a-zA-Z0-9_][a-zA-Z0-9_\-+.]*"
UUID = r"[a-fA-F0-9]{8}(-[a-fA-F0-9]{4}){3}-[a-fA-F0-9]{12}"
CONTROLLERS = ("lsi", "lsi53c810", "virtio-scsi-pci", "virtio-scsi-single", "megasas", "pvscsi")
DRIVES = ("ide[n]", "sata[n]", "scsi[n]", "virtio[n]", "efidisk0")

# An option with no privilege is root's alone. A drive's privilege depends on its value.
OPTIONS: dict[str, tuple[Param, str | None]] = {
    "agent": (Param(pattern="(enabled=)?[01]"), "VM.Config.Options"),
    "args": (TEXT, None),
    "balloon": (COUNT, "VM.Config.Memory"),
    "bios": (Param(enum=("seabios", "ovmf")), "VM.Config.Options"),
    "boot": (Param(pattern=r"order=\w+(;\w+)*"), "VM.Config.Disk"),
    "cores": (POSITIVE, "VM.Config.CPU"),
    "cpu": (Param(pattern=r"(cputype=)?[\w.-]+"), "VM.Config.CPU"),
    "description": (Param(max_length=8192), "VM.Config.Options"),
    "memory": (Param(pattern=r"(current=)?\d{2,}"), "VM.Config.Memory"),
    "name": (NAME, "VM.Config.Options"),
    "net[n]": (TEXT, "VM.Config.Network"),
    "onboot": (FLAG, "VM.Config.Options"),
    "ostype": (Param(enum=("other", "l24", "l26")), "VM.Config.Options"),
    "protection": (FLAG, "VM.Config.Options"),
    "scsihw": (Param(enum=CONTROLLERS), "VM.Config.HWType"),
    "serial[n]": (Param(pattern="socket"), "VM.Config.HWType"),
    "smbios1": (Param(pattern=f"uuid={UUID}", max_length=512), "VM.Config.HWType"),
    "sockets": (POSITIVE, "VM.Config.CPU"),
    "tags": (Param(pattern=f"({TAG}([;, ]+{TAG})*)?"), "VM.Config.Options"),
    "unused[n]": (TEXT, "VM.Config.Disk"),
    "vcpus": (POSITIVE, "VM.Config.CPU"),
    **dict.fromkeys(DRIVES, (TEXT, None)),
}
PARAMS = {key: param for key, (param, _) in OPTIONS.items()}
NUMBERS = {key for key, param in PARAMS.items() if param.type != "string"}
# What a running VM takes at once. Any other change is pending until it starts again.
LIVE = {"description", "name", "onboot", "protection", "tags"}
LIVE |= {"net[n]", "scsi[n]", "virtio[n]", "unused[n]"}

DRIVE_KEYS = {
    "file": r"\S+",
    "import-from": r"\S+",
    "backup": "[01]",
    "discard": "ignore|on",
    "efitype": "2m|4m",
    "iothread": "[01]",
    "media": "cdrom|disk",
    "serial": r"\S{1,60}",
    "size": r"\d+(\.\d+)?[KMGT]?",
    "ssd": "[01]",
    "wwn": "0x[0-9a-fA-F]{16}",
}
MAC = r"[0-9a-fA-F][02468aceACE](:[0-9a-fA-F]{2}){5}"
NET_KEYS = {"virtio": f"({MAC})?", "bridge": r"[-_.\w]+", "tag": r"\d+", "firewall": "[01]"}
UNITS = {"T": 40, "G": 30, "M": 20, "K": 10}

Properties = dict[str, str]


def is_drive(key: str) -> bool:
    return family(key) in DRIVES


def checked(key: str, pairs: Properties, formats: dict[str, str]) -> Properties:
    for name, value in pairs.items():
        if name not in formats or not re.fullmatch(formats[name], value):
            raise invalid({key: f"invalid format - format error\n{key}.{name}: '{value}'"})
    return pairs


def parse_drive(key: str, text: str) -> Properties:
    parts = [part if "=" in part else f"file={part}" for part in text.split(",")]
    drive = checked(key, dict(part.split("=", 1) for part in parts), DRIVE_KEYS)
    is_misplaced = "wwn" in drive and family(key) == "virtio[n]"
    if "file" not in drive or len(drive) != len(parts) or is_misplaced:
        raise invalid({key: "unable to parse drive options"})
    return drive


def print_drive(drive: Properties) -> str:
    rest = [f"{name}={value}" for name, value in sorted(drive.items()) if name != "file"]
    return ",".join([drive["file"], *rest])


def parse_net(key: str, text: str) -> Properties:
    net = checked(key, dict(part.partition("=")[::2] for part in text.split(",")), NET_KEYS)
    if "virtio" not in net or not 1 <= int(net.get("tag", 1)) <= 4094:
        raise invalid({key: "invalid format - format error"})
    return net


def print_net(net: Properties) -> str:
    mac = net["virtio"].upper() or "BC:24:11:" + random.randbytes(3).hex(":").upper()
    rest = [f"{name}={value}" for name, value in sorted(net.items()) if name != "virtio"]
    return ",".join([f"virtio={mac}", *rest])


def parse_size(text: str) -> int:
    return int(float(text.rstrip("KMGT")) * (1 << UNITS.get(text[-1], 0)))


def print_size(size: int) -> str:
    exact = (f"{size >> bits}{unit}" for unit, bits in UNITS.items() if size % (1 << bits) == 0)
    return next(exact, str(size))
