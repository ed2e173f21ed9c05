"""pveproxy: HTTPS, tokens, the forms of requests and answers, and faults on demand."""

import hashlib
import json
import re
import secrets
import ssl
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from . import (  # noqa: F401 (their routes)
    api_cluster,
    api_power,
    api_qemu,
    api_storage,
    certificates,
    tasks,
)
from .access import Caller
from .errors import ApiError, invalid
from .model import cluster, lock
from .schema import VMID, Params, routes

PREFIX = "/api2/json"
MAX_FORM = 512 * 1024


@dataclass
class Traffic:
    # Each request's method and path. One that repeats the one before it is a poll, and is left out.
    log: list[str] = field(default_factory=list)
    # The first index in the log at which a request goes wrong, how, and what it begins with.
    # "refuse" answers 503 and does nothing; "lose" acts and hangs up; "hang" acts, holds every
    # worker, and answers too late.
    fault: tuple[int, str, str] | None = None

    def note(self, request: str) -> str | None:
        if self.log[-1:] != [request]:
            self.log.append(request)
        if self.fault and self.fault[0] < len(self.log) and request.startswith(self.fault[2]):
            how, self.fault = self.fault[1], None
            return how
        return None


traffic = Traffic()


def call(caller: Caller, method: str, path: str, given: Params) -> Any:
    for route in routes:
        if route.method == method and (named := route.match(path)) is not None:
            break
    else:
        raise ApiError(f"Method '{method} {path}' not implemented", 501)
    if why := VMID.objection(named.get("vmid", "100")):
        raise invalid({"vmid": why})
    if route.privileges:
        subject = f"/vms/{named['vmid']}" if "vmid" in named else f"/storage/{named['storage']}"
        caller.require(subject, *route.privileges)
    if route.proxied and named["node"] not in cluster.nodes:
        raise ApiError(f"hostname lookup '{named['node']}' failed - failed to get address info")
    if route.proxied and not cluster.nodes[named["node"]]:
        raise ApiError("No route to host", 595)
    return route.handler(caller, route.check(given) | named)


def multipart(content_type: str, body: bytes) -> Params:
    """Proxmox looks for its fields in one order, and the file must come last."""
    if not (found := re.fullmatch(r'multipart/form-data; *boundary="?([^"]+)"?', content_type)):
        raise ApiError(f"upload 'Content-Type '{content_type}' not implemented")
    boundary, params = re.escape(found[1].encode()), {}
    head = b"--" + boundary + rb'\r?\nContent-Disposition: form-data; name="%b"%b.*?\r?\n\r?\n'
    for name in "content", "checksum-algorithm", "checksum":
        if part := re.match(head % (name.encode(), b"") + b"(.*?)(?=--%b)" % boundary, body, re.S):
            params[name], body = part[1].decode().strip(), body[part.end() :]
    file = head % (b"filename", b'; filename="([^"]+)"') + rb"(.*?)(\r?\n)?--%b--" % boundary
    if not (part := re.match(file, body, re.S)):
        raise ApiError("upload failed")
    temporary = f"/var/tmp/pveupload-{secrets.token_hex(16)}"
    api_storage.uploads[temporary] = part[2]
    return params | {"filename": part[1].decode(), "tmpfilename": temporary}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def caller(self) -> Caller:
        found = re.fullmatch(r"PVEAPIToken[= ](.*)=(.*)", self.headers.get("Authorization", ""))
        token = cluster.tokens.get(found[1]) if found else None
        if not found or not token or token.secret != found[2]:
            raise ApiError("Authentication failed!" if found else "No ticket", 401)
        return token

    def params(self, path: str, body: bytes) -> Params:
        kind = self.headers.get("Content-Type", "application/x-www-form-urlencoded")
        if not body:
            return {}
        if self.command not in ("PUT", "POST"):
            raise ApiError(f"Unexpected content for method '{self.command}'", 501)
        if path.endswith("/upload"):
            return multipart(kind, body)
        if len(body) > MAX_FORM:
            raise ApiError("for data too large", 501)
        if kind.startswith("application/json"):
            return {key: str(value) for key, value in json.loads(body).items()}
        if kind.startswith("application/x-www-form-urlencoded"):
            return dict(parse_qsl(body.decode(), keep_blank_values=True))
        raise ApiError(f"upload 'Content-Type '{kind}' not implemented", 506)

    def outcome(self, path: str, query: str, body: bytes) -> Any:
        if "Transfer-Encoding" in self.headers:
            self.close_connection = True
            raise ApiError("chunked transfer encoding not supported", 501)
        if not path.startswith(PREFIX):
            raise ApiError("no such uri", 501)
        caller = self.caller()
        given = self.params(path, body) | dict(parse_qsl(query, keep_blank_values=True))
        return call(caller, self.command, path.removeprefix(PREFIX), given)

    def serve(self) -> None:
        url = urlsplit(self.path)
        path = unquote(url.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with lock:
            fault = traffic.note(f"{self.command} {path.removeprefix(PREFIX)}")
            try:
                if fault == "refuse":
                    raise ApiError("Service Unavailable", 503)
                status, reason, answer = 200, "OK", {"data": self.outcome(path, url.query, body)}
            except ApiError as error:
                status, reason = error.status, error.message.splitlines()[0]
                answer = {"data": None, "message": f"{error.message}\n"}
                answer |= {"errors": error.fields} if error.fields else {}
            if fault == "hang":
                tasks.pace.held = True
                lock.wait_for(lambda: not tasks.pace.held)
        if fault in ("lose", "hang"):
            self.close_connection = True
            return
        # A refusal by the proxy itself is in the status line alone.
        text = b"" if status in (401, 503, 595) else json.dumps(answer).encode()
        self.send_response(status, reason)
        self.send_header("Content-Type", "application/json;charset=UTF-8")
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text)

    do_GET = do_POST = do_PUT = do_DELETE = serve

    def log_message(self, format: str, *args: Any) -> None:
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, address: str, port: int, folder: Path) -> None:
        certificates.make(address, folder)
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.tls.load_cert_chain(folder / "pve-ssl.pem", folder / "pve-ssl.key")
        certificate = ssl.PEM_cert_to_DER_cert((folder / "pve-ssl.pem").read_text())
        self.fingerprint = hashlib.sha256(certificate).digest().hex(":").upper()
        super().__init__((address, port), Handler)

    def server_bind(self) -> None:
        """Without the library's look-up of its own name."""
        self.socket.bind(self.server_address)
        self.server_port = self.socket.getsockname()[1]

    def finish_request(self, request: Any, client_address: Any) -> None:
        try:
            with self.tls.wrap_socket(request, server_side=True) as secured:
                Handler(secured, client_address, self)
        except OSError:
            pass  # the client was killed, or refused the certificate
