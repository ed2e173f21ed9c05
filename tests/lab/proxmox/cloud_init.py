"""What cloud-init and Talos make of a NoCloud seed. A key that is not modelled is an error."""

import ipaddress
from dataclasses import dataclass
from typing import Any

import yaml

from .errors import unmodelled
from .guests import Hardware
from .model import Json


def only(table: Json, *keys: str) -> Json:
    if unknown := table.keys() - set(keys):
        raise unmodelled(f"the seed's keys {sorted(unknown)}")
    return table


@dataclass
class Network:
    # None for DHCP.
    address: ipaddress.IPv4Interface | None
    gateway: str | None


def network(hardware: Hardware) -> Network | None:
    """None if the interface stays down, because the seed describes only other ones."""
    if "network-config" not in hardware.seed:
        return Network(None, None)
    config = only(yaml.safe_load(hardware.seed["network-config"]), "version", "config")
    if config["version"] != 1:
        raise unmodelled("this version of network-config")
    for entry in config["config"]:
        if entry["type"] == "physical" and entry["mac_address"] == hardware.mac:
            (subnet,) = only(entry, "type", "name", "mac_address", "subnets")["subnets"]
            if only(subnet, "type", "address", "netmask", "gateway")["type"] in ("dhcp", "dhcp4"):
                return Network(None, None)
            text = "/".join(subnet[key] for key in ("address", "netmask") if key in subnet)
            return Network(ipaddress.IPv4Interface(text), subnet.get("gateway"))
    return None


def meta_data(hardware: Hardware) -> Json:
    return only(yaml.safe_load(hardware.seed["meta-data"]), "instance-id", "local-hostname")


def cloud_config(hardware: Hardware) -> Json:
    """Without its first line, user data is ignored."""
    text = hardware.seed["user-data"]
    config: Any = yaml.safe_load(text) if text.startswith("#cloud-config\n") else {}
    for user in config.get("users", []):
        only(user, "name", "shell", "sudo", "lock_passwd", "ssh_authorized_keys")
    return only(config, "users", "ssh_keys", "ssh_pwauth", "manage_etc_hosts", "packages", "runcmd")
