"""k3s agent: gets its settings and certificates from a server, then runs a node."""

from . import log, process, tokens
from .balancer import Balancer
from .client import Json, Supervisor
from .config import Config
from .host import Host
from .log import Fatal, Retry
from .node import Node


def start(config: Config) -> None:
    if not (secret := config.secret("token")):
        raise Fatal("--token is required")
    if not config.string("server"):
        raise Fatal("--server is required")
    token, host, balancer = tokens.parse(secret), Host(config), Balancer(config)

    def enrol() -> tuple[Node, Json]:
        try:
            server = Supervisor(balancer.address, token, "node")
            node = Node(config, host, server.call("GET", "/v1-k3s/config"), balancer.address)
            return node, server.call("POST", "/v1-k3s/node-certificates", node.application())
        except (Retry, OSError):
            balancer.pass_over(balancer.servers[0])
            raise

    node, certificates = process.retry(
        "Waiting to retrieve agent configuration; server is not ready", enrol, pause=2
    )
    node.start(certificates)
    process.background(lambda: balancer.discover(node.api("client-k3s-controller")))
    balancer.discovered.wait(5)
    log.info("k3s agent is up and running")
    process.notify_ready()
