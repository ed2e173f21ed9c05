"""k3s token rotate, and the server's half of it."""

import json
import secrets
import time

from . import bootstrap, log, tokens
from .client import Refused, Supervisor, split
from .config import Config
from .etcd import Etcd
from .log import Fatal


def command(argv: list[str]) -> None:
    config = Config("token", argv)
    if config.operands != ["rotate"]:
        raise log.unsupported(" ".join(["k3s token", *config.operands[:1]]))
    print("WARNING: keep the old token, because earlier snapshots need it.")
    token = config.string("token") or (config.data / "server/token").read_text().strip()
    address = split(config.string("server", "https://127.0.0.1:6443"))
    server = Supervisor(address, tokens.parse(token), "server")
    with server.open("PUT", "/v1-k3s/token", {"newToken": config.string("new-token")}):
        time.sleep(1)
    print("Token rotated, restart k3s nodes with new token")


def serve(etcd: Etcd, method: str, body: bytes) -> str:
    """Changes files and the datastore. Until it restarts, the server accepts only the old token."""
    if method != "PUT":
        raise Refused(405, "method not allowed")
    try:
        wanted = json.loads(body)["newToken"]
    except (ValueError, KeyError, TypeError) as error:
        raise Refused(400, f"invalid request: {error}") from error
    if not isinstance(wanted, str):
        raise Refused(400, "invalid request: newToken must be a string")
    credentials = etcd.credentials
    old = credentials.read_passwords()
    try:
        new = tokens.parse(wanted or secrets.token_hex(16)).password
        follows = old["node"] == old["server"] and not etcd.config.secret("agent-token")
        credentials.write_passwords({"server": new, "node": new if follows else old["node"]})
        bootstrap.save(etcd, new, replacing=old["server"])
    except Fatal as error:
        number = 10000 + secrets.randbelow(90000)
        log.error(f"token error ID {number}: {error}")
        raise Refused(500, f"token error ID {number}") from error
    return ""
