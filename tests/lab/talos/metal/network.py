"""Which addresses exist, and where the API's port leads. Callers hold the lock."""

from functools import partial

from . import etcd, lab, vip
from .host import hosts
from .relay import Address, Relay

relays: dict[Address, Relay] = {}
present: set[str] = set()


def tick() -> None:
    targets: dict[Address, Address] = {}
    for cluster in filter(etcd.Cluster.serving, etcd.clusters):
        for host in cluster.running().values():
            assert host.config
            shared = [a for a in vip.held_by(host) if a.startswith(f"{lab.SUBNET}.")]
            for own in host.address, *shared:
                targets.setdefault((own, host.config.api_port()), cluster.kube.address)
    for address in [a for a, relay in relays.items() if targets.get(a) != relay.target()]:
        relays.pop(address).close()
    wanted = {host.address for host in hosts.values() if host.powered} | {a for a, _ in targets}
    for changed in wanted ^ present:
        lab.set_address(changed, changed in wanted)
    present.clear()
    present.update(wanted)
    for address in targets.keys() - relays.keys():
        relays[address] = Relay(address, partial(targets.get, address))
