"""HTTPS clients for the supervisor, the Kubernetes API and etcd's JSON gateway."""

import base64
import http.client
import json
import socket
import ssl
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from . import tokens
from .log import Fatal, Retry
from .pki import DIRECT_NAME, Pair

Json = dict[str, Any]
Address = tuple[str, int]


class Refused(Retry):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def join(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def split(url: str) -> Address:
    parts = urlsplit(url)
    if parts.scheme != "https" or not parts.hostname:
        raise Fatal(f"only https:// URLs are supported, invalid scheme: {url}")
    return parts.hostname, parts.port or 443


def trusting(ca: str | Path, identity: Pair | None = None) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(cadata=ca if isinstance(ca, str) else ca.read_text())
    if identity:
        context.load_cert_chain(identity.crt, identity.key)
    return context


class Client:
    def __init__(self, address: Address, context: ssl.SSLContext, name: str = "") -> None:
        self.address, self.context, self.name = address, context, name or address[0]
        self.headers: dict[str, str] = {}

    @contextmanager
    def open(
        self, method: str, path: str, body: object = None, timeout: float = 10
    ) -> Iterator[http.client.HTTPResponse]:
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        with closing(http.client.HTTPConnection(*self.address)) as connection:
            plain = socket.create_connection(self.address, 3)
            plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            plain.settimeout(timeout)
            connection.sock = self.context.wrap_socket(plain, server_hostname=self.name)
            try:
                data = None if body is None else json.dumps(body)
                connection.request(method, path, data, self.headers | {"Content-Type": kind})
                response = connection.getresponse()
                if response.status >= 300:
                    text = response.read().decode().strip()
                    is_json = text.startswith("{")
                    reason = json.loads(text).get("message") if is_json else text.split("\n")[-1]
                    raise Refused(response.status, f"{path}: {response.status} {reason}")
                yield response
            except http.client.HTTPException as error:
                raise Retry(f"{path}: {error!r}") from error

    def text(self, path: str) -> str:
        with self.open("GET", path) as response:
            return response.read().decode()

    def call(self, method: str, path: str, body: object = None, timeout: float = 10) -> Json:
        with self.open(method, path, body, timeout) as response:
            answer: Json = json.load(response)
            return answer


class Supervisor(Client):
    """A server, once its CA has been checked against the token."""

    def __init__(self, address: Address, token: tokens.Token, default_user: str) -> None:
        anyone = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        anyone.check_hostname, anyone.verify_mode = False, ssl.CERT_NONE
        try:
            self.ca = Client(address, anyone).text("/cacerts")
        except OSError as error:
            raise Retry(f"failed to get CA certs from {join(*address)}: {error}") from error
        if token.ca_hash not in ("", actual := tokens.ca_hash(self.ca)):
            raise Retry(
                "token CA hash does not match the Cluster CA certificate hash: "
                f"{token.ca_hash} != {actual}"
            )
        super().__init__(address, trusting(self.ca))
        login = f"{token.user or default_user}:{token.password}"
        self.headers["Authorization"] = "Basic " + base64.b64encode(login.encode()).decode()


class Api(Client):
    def __init__(self, address: Address, ca: Path, identity: Pair) -> None:
        super().__init__(address, trusting(ca, identity), DIRECT_NAME)

    def create(self, path: str, body: Json) -> None:
        """Creates the object unless it exists."""
        try:
            self.call("POST", path, body)
        except Refused as error:
            if error.status != 409:
                raise

    def find(self, path: str) -> Json:
        """The object, or an empty one."""
        try:
            return self.call("GET", path)
        except Refused as error:
            if error.status != 404:
                raise
            return {}

    def put(self, path: str, body: Json) -> None:
        """Creates the object, or replaces the fields that BODY has."""
        own = f"{path}/{body['metadata']['name']}"
        if old := self.find(own):
            self.call("PUT", own, old | body | {"metadata": old["metadata"] | body["metadata"]})
        else:
            self.call("POST", path, body)

    def delete(self, path: str) -> None:
        """Deletes the object, if it exists, after those that it owns."""
        if self.find(path):
            self.call("DELETE", path, {"propagationPolicy": "Foreground"})

    def follow(self, path: str, changed: Callable[[list[Json]], None], query: str = "") -> None:
        """Forever passes the whole collection to CHANGED, whenever it changes."""
        while True:
            try:
                listing = self.call("GET", f"{path}?{query}")
                items = {item["metadata"]["uid"]: item for item in listing["items"]}
                changed(list(items.values()))
                since = listing["metadata"]["resourceVersion"]
                watch = f"{path}?{query}&watch=1&timeoutSeconds=60&resourceVersion={since}"
                with self.open("GET", watch, timeout=70) as response:
                    for event in map(json.loads, response):
                        if event["type"] == "ERROR":
                            break
                        items[uid := event["object"]["metadata"]["uid"]] = event["object"]
                        if event["type"] == "DELETED":
                            del items[uid]
                        changed(list(items.values()))
            except (Retry, OSError, json.JSONDecodeError):
                pass
            time.sleep(1)
