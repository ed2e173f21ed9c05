"""How a server that lacks etcd, or an API server, reaches that of the others."""

import json
import time
from collections.abc import Callable
from contextlib import suppress

from . import process
from .balancer import Relay
from .client import Address, split
from .etcd import Etcd
from .log import Retry

_LEASES = "/registry/masterleases/"


def _follow(relay: Relay, find: Callable[[], list[Address]]) -> Relay:
    def refresh() -> None:
        while True:
            with suppress(Retry, OSError):
                if found := find():
                    kept = [server for server in relay.servers if server in found]
                    relay.servers = list(dict.fromkeys(kept + found))
            time.sleep(3)

    process.background(refresh)
    return relay


def relay_to_etcd(etcd: Etcd) -> Relay:
    """As in K3s, the first endpoint is the host of `server`, whether or not that runs etcd."""

    def members() -> list[Address]:
        listed = json.loads(etcd.etcdctl(etcd.local_url, "member", "list", "-w", "json"))
        voters = [member for member in listed["members"] if not member.get("isLearner")]
        return [split(url) for voter in voters for url in voter.get("clientURLs", [])]

    host, _ = split(etcd.config.string("server"))
    return _follow(Relay(("127.0.0.1", etcd.port), [(host, etcd.port)]), members)


def relay_to_api(etcd: Etcd, port: int) -> Relay:
    """K3s keeps the API servers' addresses in etcd. Here their own leases say the same."""

    def servers() -> list[Address]:
        keys = etcd.etcdctl(etcd.local_url, "get", "--prefix", "--keys-only", _LEASES)
        return [(key.removeprefix(_LEASES), port) for key in keys.split()]

    own = int(etcd.config.string("lb-server-port", "6444"))
    return _follow(Relay(("127.0.0.1", own), []), servers)
