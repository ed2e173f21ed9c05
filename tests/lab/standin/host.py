"""This host's node name, addresses and node password."""

import ipaddress
import json
import secrets
import socket
from pathlib import Path

from . import files
from .config import Config
from .log import Fatal, Retry
from .process import run


def family(address: str) -> int:
    return 6 if ":" in address else 4


def _remembered(name: str, size: int) -> str:
    path = Path("/etc/rancher/node") / name
    if not path.exists():
        files.write(path, secrets.token_hex(size) + "\n")
    return path.read_text().strip()


def node_password() -> str:
    return _remembered("password", 16)


def _checked(config: Config, name: str) -> list[str]:
    try:
        return [str(ipaddress.ip_address(item)) for item in config.split(name)]
    except ValueError as error:
        raise Fatal(f"invalid {name}: {error}") from error


def default_interface() -> str:
    for version in ("-4", "-6"):
        for route in json.loads(run("ip", "-j", version, "route", "show", "default")):
            return str(route["dev"])
    raise Fatal("no default routes found in /proc/net/route or /proc/net/ipv6_route")


def address_of(interface: str, version: int) -> str | None:
    try:
        links = json.loads(
            run("ip", "-j", f"-{version}", "addr", "show", interface, "scope", "global")
        )
    except Retry as error:
        raise Fatal(f"unable to find interface {interface}: {error}") from error
    found = (str(a["local"]) for link in links for a in link.get("addr_info", []) if a)
    return next(found, None)


class Host:
    def __init__(self, config: Config) -> None:
        self.name = config.string("node-name", socket.gethostname()).lower()
        if config.on("with-node-id"):
            self.name += "-" + _remembered("id", 4)
        self.interface = config.string("flannel-iface") or default_interface()
        self.external = _checked(config, "node-external-ip")
        self._given = _checked(config, "node-ip")
        self._found = [a for version in (4, 6) if (a := address_of(self.interface, version))]
        if not self._given and not self._found:
            raise Fatal(f"can't find ip for interface {self.interface}")

    def addresses(self, pod_ranges: list[str]) -> list[str]:
        """The node's addresses, which must cover the families of the cluster's pods."""
        wanted = [family(cidr) for cidr in pod_ranges]
        chosen = self._given or [a for v in wanted for a in self._found if family(a) == v]
        if not set(wanted) <= set(map(family, chosen)):
            raise Fatal(
                f"cluster-cidr: {pod_ranges} and node-ip: {chosen}, "
                "must share the same IP version (IPv4, IPv6 or dual-stack)"
            )
        return chosen
