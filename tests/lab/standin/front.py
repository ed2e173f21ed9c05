"""Port 6443: answers the supervisor's paths, and passes the rest to kube-apiserver."""

import asyncio
import json
import socket
import ssl
from collections.abc import Callable
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any

from . import relay
from .client import Address, Json, trusting
from .credentials import LISTENER, Credentials
from .pki import DIRECT_NAME

# kube-apiserver advertises the port that it listens on, so it shares the supervisor's,
# on a loopback address of its own.
API_HOST = "127.0.0.2"


@dataclass
class Request:
    method: str
    path: str
    headers: dict[str, str]
    body: bytes


Reply = tuple[int, str | Json]


def failure(status: int, message: str) -> Reply:
    return status, {
        "kind": "Status",
        "apiVersion": "v1",
        "metadata": {},
        "status": "Failure",
        "message": message,
        "reason": HTTPStatus(status).phrase.replace(" ", ""),
        "code": status,
    }


def _encode(reply: Reply) -> bytes:
    status, value = reply
    kind = "text/plain" if isinstance(value, str) else "application/json"
    body = (value if isinstance(value, str) else json.dumps(value)).encode()
    return (
        f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\n"
        f"Content-Type: {kind}\r\nContent-Length: {len(body)}\r\n\r\n"
    ).encode() + body


async def _body(reader: asyncio.StreamReader, headers: dict[str, str]) -> bytes:
    """The body as it is on the wire."""
    if "chunked" not in headers.get("transfer-encoding", ""):
        return await reader.readexactly(int(headers.get("content-length", 0)))
    wire, size = b"", -1
    while size:
        line = await reader.readuntil(b"\r\n")
        size = int(line.partition(b";")[0], 16)
        wire += line + await reader.readexactly(size + 2)
    return wire


async def _peek(peer: socket.socket) -> bytes:
    loop, readable = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(peer, readable.set)
    await readable.wait()
    loop.remove_reader(peer)
    return peer.recv(4096, socket.MSG_PEEK)


def _identity(certificate: Any) -> list[str]:
    """The headers with which an authenticating proxy names a client."""
    names = {"commonName": "X-Remote-User", "organizationName": "X-Remote-Group"}
    parts = (certificate or {}).get("subject", ())
    return [f"{names[key]}: {value}" for part in parts for key, value in part if key in names]


class Front:
    def __init__(
        self,
        address: Address,
        credentials: Credentials,
        answer: Callable[[Request], Reply],
        api_ready: Callable[[], bool],
    ) -> None:
        self.api, self.answer, self.api_ready = (API_HOST, address[1]), answer, api_ready
        serving, ca = credentials.pair(LISTENER), credentials.pair("server-ca").crt
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.tls.load_cert_chain(serving.crt, serving.key)
        self.tls.load_verify_locations(credentials.pair("client-ca").crt)
        self.tls.verify_mode = ssl.CERT_OPTIONAL
        self.anonymous = trusting(ca)
        self.vouching = trusting(ca, credentials.pair("client-auth-proxy"))
        relay.listen(address, self._handle)

    async def _handle(self, peer: socket.socket) -> None:
        if peer.getsockname()[0].removeprefix("::ffff:") == API_HOST:
            return  # meant for kube-apiserver, which is not listening yet
        if DIRECT_NAME.encode() in await _peek(peer):
            if self.api_ready():
                await relay.splice(peer, await asyncio.open_connection(*self.api))
            return
        loop, reader = asyncio.get_running_loop(), asyncio.StreamReader()
        transport, protocol = await loop.connect_accepted_socket(
            lambda: asyncio.StreamReaderProtocol(reader), peer.dup(), ssl=self.tls
        )
        writer = asyncio.StreamWriter(transport, protocol, reader, loop)
        try:
            await self._converse(reader, writer)
        finally:
            writer.close()

    async def _converse(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        identity = _identity(writer.get_extra_info("peercert"))
        upstream: asyncio.StreamWriter | None = None
        answers: asyncio.Task[int] | None = None
        try:
            while True:
                first, *lines = (
                    (await reader.readuntil(b"\r\n\r\n")).decode("latin-1").split("\r\n")[:-2]
                )
                method, target, _ = first.split(" ")
                lines = [line for line in lines if not line.lower().startswith("x-remote-")]
                headers = {k.lower(): v.strip() for k, _, v in (x.partition(":") for x in lines)}
                path = target.partition("?")[0]
                request = Request(method, path, headers, await _body(reader, headers))
                if request.path.startswith(("/ping", "/cacerts", "/v1-k3s/", "/db/")):
                    writer.write(_encode(await asyncio.to_thread(self.answer, request)))
                elif not self.api_ready():
                    writer.write(_encode(failure(503, "apiserver not ready")))
                else:
                    if not upstream:
                        source, upstream = await asyncio.open_connection(
                            *self.api,
                            server_hostname=DIRECT_NAME,
                            ssl=self.vouching if identity else self.anonymous,
                        )
                        answers = asyncio.create_task(relay.pump(source, writer))
                    head = "\r\n".join([first, *lines, *identity, "", ""])
                    upstream.write(head.encode("latin-1") + request.body)
                    if "upgrade" in headers:
                        await relay.pump(reader, upstream)
                        return
                    continue
                if headers.get("connection", "").lower() == "close":
                    return
        finally:
            if upstream and answers:
                upstream.close()
                await answers
