"""The agent's load balancer: a loopback port that leads to any server that answers."""

import asyncio
import json
import socket
import threading

from . import files, log, relay
from .client import Address, Api, Json, join, split
from .config import Config

# A server that vanishes must be noticed well before the node counts as lost.
_KEEPALIVE = {socket.TCP_KEEPIDLE: 3, socket.TCP_KEEPINTVL: 1, socket.TCP_USER_TIMEOUT: 6000}


class Relay:
    def __init__(self, address: Address, servers: list[Address]) -> None:
        self.address, self.servers = address, servers
        relay.listen(address, self._handle)

    def pass_over(self, server: Address) -> None:
        self.servers = sorted(self.servers, key=lambda other: other == server)

    async def _handle(self, peer: socket.socket) -> None:
        for server in self.servers:
            try:
                upstream = await asyncio.wait_for(asyncio.open_connection(*server), 2)
            except OSError:
                self.pass_over(server)
                continue
            connection = upstream[1].get_extra_info("socket")
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            for option, value in _KEEPALIVE.items():
                connection.setsockopt(socket.IPPROTO_TCP, option, value)
            if not await relay.splice(peer, upstream):
                self.pass_over(server)
            return


class Balancer(Relay):
    def __init__(self, config: Config) -> None:
        self.url = config.string("server")
        self.seed = split(self.url)
        self.file = config.data / "agent/etc/k3s-agent-load-balancer.json"
        self.discovered = threading.Event()
        stored = json.loads(self.file.read_text()) if self.file.exists() else {}
        self.known: list[str] = (
            stored["ServerAddresses"] if stored.get("ServerURL") == self.url else []
        )
        port = int(config.string("lb-server-port", "6444"))
        super().__init__(("127.0.0.1", port), self._candidates())

    def _candidates(self) -> list[Address]:
        return list(dict.fromkeys([self.seed, *(split(f"https://{s}") for s in self.known)]))

    def discover(self, api: Api) -> None:
        api.follow(
            "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices",
            self._update,
            "labelSelector=kubernetes.io/service-name%3Dkubernetes",
        )

    def _update(self, slices: list[Json]) -> None:
        found = sorted(
            {
                join(address, item["ports"][0]["port"])
                for item in slices
                for point in item.get("endpoints") or []
                for address in point["addresses"]
            }
        )
        if found and found != self.known:
            log.info(f"Updated load balancer k3s-agent-load-balancer server addresses -> {found}")
            self.known, current = found, self.servers[0]
            self.servers = sorted(self._candidates(), key=lambda other: other != current)
            files.write_json(self.file, {"ServerURL": self.url, "ServerAddresses": found})
        self.discovered.set()
