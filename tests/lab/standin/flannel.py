"""The pod network, with flannel's interfaces, port and iptables chains."""

import hashlib
import ipaddress
import json
from contextlib import suppress
from pathlib import Path

from . import files, log
from .client import Json
from .config import Config
from .host import Host, address_of, family
from .log import Fatal, Retry
from .process import run

_DEVICE = {4: "flannel.1", 6: "flannel-v6.1"}
_PUBLIC = {4: "flannel.alpha.coreos.com/public-ip", 6: "flannel.alpha.coreos.com/public-ipv6"}


def _mac(node: str) -> str:
    """Follows from the name, so that nodes need not exchange it."""
    return "02:" + hashlib.sha256(node.encode()).digest()[:5].hex(":")


def _first(subnet: str) -> str:
    return str(ipaddress.ip_network(subnet)[0])


class Flannel:
    def __init__(self, config: Config, host: Host, cluster: Json) -> None:
        self.host, self.cluster = host, cluster
        self.conflist = config.data / "agent/etc/cni/net.d/10-flannel.conflist"
        self.vxlan = cluster["flannel-backend"] == "vxlan"
        if cluster["flannel-backend"] == "wireguard-native":
            raise log.unsupported("--flannel-backend wireguard-native")
        self.ranges: dict[int, str] = {family(cidr): cidr for cidr in cluster["cluster-cidr"]}
        self.local: dict[int, str] = {}
        for version in self.ranges:
            if not (address := address_of(host.interface, version)):
                raise Fatal(
                    f"flannel exited: failed to find IPv{version} address for {host.interface}"
                )
            self.local[version] = address
        self.own: list[str] = []
        self.routes: set[tuple[str, str, str]] = set()

    def annotations(self) -> dict[str, str]:
        public = dict(self.local)
        if self.cluster["flannel-external-ip"]:
            public |= {family(address): address for address in self.host.external}
        return {_PUBLIC[version]: address for version, address in public.items()} | {
            "flannel.alpha.coreos.com/backend-type": self.cluster["flannel-backend"]
        }

    def update(self, nodes: list[Json]) -> None:
        routes = set()
        for node in nodes:
            name, notes = node["metadata"]["name"], node["metadata"].get("annotations", {})
            subnets = node["spec"].get("podCIDRs", [])
            if name != self.host.name:
                routes |= {
                    (name, s, notes[key]) for s in subnets if (key := _PUBLIC[family(s)]) in notes
                }
            elif subnets and subnets != self.own:
                try:
                    self._set_up(subnets)
                except Retry as error:
                    raise Fatal(f"flannel exited: {error}") from error
        if not self.own:
            return
        for _, subnet, _ in self.routes - routes:
            with suppress(Retry):
                run("ip", "route", "del", subnet)
        for route in routes - self.routes:
            self._reach(*route)
        self.routes = routes

    def _reach(self, node: str, subnet: str, public: str) -> None:
        if not self.vxlan:
            run("ip", "route", "replace", subnet, "via", public)
            return
        device, gateway = _DEVICE[family(subnet)], _first(subnet)
        run(
            "ip",
            "neigh",
            "replace",
            gateway,
            "lladdr",
            _mac(node),
            "dev",
            device,
            "nud",
            "permanent",
        )
        # By its path, because the CNI plugin of the same name comes first on the PATH.
        run("/sbin/bridge", "fdb", "replace", _mac(node), "dev", device, "dst", public)
        run("ip", "route", "replace", subnet, "via", gateway, "dev", device, "onlink")

    def _set_up(self, subnets: list[str]) -> None:
        for subnet in subnets:
            version = family(subnet)
            if version not in self.ranges or not ipaddress.ip_network(subnet).overlaps(
                ipaddress.ip_network(self.ranges[version])
            ):
                raise Retry(
                    f"subnet {self.ranges.get(version)} specified in the flannel net config "
                    f"doesn't contain {subnet} PodCIDR of the {self.host.name} node"
                )
            Path(f"/proc/sys/net/ipv{version}/conf/all/forwarding").write_text("1")
            self._filter(version)
            if self.vxlan:
                device = _DEVICE[version]
                with suppress(Retry):
                    run("ip", "link", "del", device)
                run(
                    "ip",
                    "-batch",
                    "-",
                    stdin=(
                        f"link add {device} address {_mac(self.host.name)} "
                        "type vxlan id 1 dstport 8472 "
                        f"local {self.local[version]} dev {self.host.interface} nolearning\n"
                        f"addr add {_first(subnet)} dev {device}\nlink set {device} up\n"
                    ),
                )
        mtu = int(Path(f"/sys/class/net/{self.host.interface}/mtu").read_text())
        files.write(
            self.conflist,
            json.dumps(
                {
                    "name": "cbr0",
                    "cniVersion": "1.0.0",
                    "plugins": [
                        {
                            "type": "bridge",
                            "bridge": "cni0",
                            "isDefaultGateway": True,
                            "hairpinMode": True,
                            "forceAddress": True,
                            "mtu": min(1430, mtu - 50 * self.vxlan),
                            "ipam": {
                                "type": "host-local",
                                "ranges": [[{"subnet": s}] for s in subnets],
                            },
                        },
                        {"type": "portmap", "capabilities": {"portMappings": True}},
                    ],
                }
            ),
        )
        self.own, self.routes = subnets, set()

    def _filter(self, version: int) -> None:
        tool, pods = "iptables" if version == 4 else "ip6tables", self.ranges[version]
        chains = [
            ("filter", "FORWARD", "FLANNEL-FWD", [f"-s {pods} -j ACCEPT", f"-d {pods} -j ACCEPT"])
        ]
        if version == 4 or self.cluster["flannel-ipv6-masq"]:
            chains.append(
                ("nat", "POSTROUTING", "FLANNEL-POSTRTG", [f"-s {pods} ! -d {pods} -j MASQUERADE"])
            )
        present = run(f"{tool}-save")
        for table, parent, chain, rules in chains:
            lines = [f"*{table}", f":{chain} - [0:0]"]
            lines += [f"-A {chain} -m comment --comment flanneld {rule}" for rule in rules]
            if f"-j {chain}" not in present:
                lines.append(f"-A {parent} -m comment --comment flanneld -j {chain}")
            run(f"{tool}-restore", "--noflush", stdin="\n".join([*lines, "COMMIT", ""]))
