"""The supervisor's endpoints, through which servers and agents join."""

import base64
import hashlib
import json
import threading
from contextlib import suppress

from . import bootstrap, rotation, settings, snapshots
from .client import Api, Json, Refused
from .credentials import Credentials
from .etcd import Etcd
from .front import Reply, Request, failure
from .log import Fatal, Retry

SECRETS = "/api/v1/namespaces/kube-system/secrets"
_FOR_AGENTS = ("/v1-k3s/config", "/v1-k3s/readyz", "/v1-k3s/node-certificates")


def password_secret(node: str) -> str:
    return f"{node}.node-password.k3s"


class Routes:
    def __init__(self, credentials: Credentials, etcd: Etcd, api: Api) -> None:
        self.credentials, self.etcd, self.api = credentials, etcd, api
        self.ready = threading.Event()

    def answer(self, request: Request) -> Reply:
        if request.path == "/ping":
            return 200, "pong"
        if request.path == "/cacerts":
            return 200, self.credentials.pair("server-ca").crt.read_text()
        user = self._user(request)
        if not user:
            return failure(401, "not authorized")
        if user != "server" and request.path not in _FOR_AGENTS:
            return failure(403, "forbidden")
        if not self.ready.is_set():
            return failure(503, "runtime core not ready")
        try:
            return 200, self._route(request)
        except Refused as error:
            return failure(error.status, str(error))
        except (Retry, OSError) as error:
            return failure(500, str(error))

    def _user(self, request: Request) -> str | None:
        for user, password in self.credentials.passwords.items():
            login = base64.b64encode(f"{user}:{password}".encode()).decode()
            if request.headers.get("authorization") == f"Basic {login}":
                return user
        return None

    def _route(self, request: Request) -> str | Json:
        match request.path:
            case "/v1-k3s/readyz":
                return "ok"
            case "/v1-k3s/config":
                return settings.shared(self.credentials.config)
            case "/v1-k3s/node-certificates":
                return self.admit(json.loads(request.body))
            case "/v1-k3s/server-bootstrap" | "/db/info" | "/db/snapshot" if (
                not self.etcd.clustered
            ):
                raise Refused(400, "etcd datastore disabled")
            case "/db/info" | "/db/snapshot" if self.etcd.config.on("disable-etcd"):
                raise Refused(404, "not found")
            case "/v1-k3s/server-bootstrap":
                with suppress(Fatal, Retry, OSError):
                    if shared := bootstrap.from_etcd(
                        self.etcd, self.credentials.passwords["server"]
                    ):
                        return shared
                return self.credentials.export()
            case "/v1-k3s/token":
                return rotation.serve(self.etcd, request.method, request.body)
            case "/db/info":
                return {"members": self.etcd.members()}
            case "/db/snapshot":
                return snapshots.serve(self.etcd, json.loads(request.body))
        raise Refused(404, "not found")

    def forget(self, node: str) -> None:
        try:
            self.api.call("DELETE", f"{SECRETS}/{password_secret(node)}")
        except Refused as error:
            if error.status != 404:
                raise

    def admit(self, node: Json) -> Json:
        """Gives a node its certificates, unless its name is bound to another password."""
        name = password_secret(node["name"])
        digest = base64.b64encode(hashlib.sha256(node["password"].encode()).hexdigest().encode())
        data = {"hash": digest.decode()}
        self.api.create(SECRETS, {"metadata": {"name": name}, "immutable": True, "data": data})
        if self.api.call("GET", f"{SECRETS}/{name}")["data"] != data:
            raise Refused(
                403,
                (
                    "Node password rejected, duplicate hostname or contents of "
                    "'/etc/rancher/node/password' may not match server node-passwd entry, "
                    "try enabling a unique node name with the --with-node-id flag"
                ),
            )
        return self.credentials.for_node(node["name"], node["addresses"])
