"""Byte plumbing that the supervisor's port and the agent's load balancer share."""

import asyncio
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress

from . import process
from .client import Address
from .log import Fatal

Stream = tuple[asyncio.StreamReader, asyncio.StreamWriter]


def listen(address: Address, handle: Callable[[socket.socket], Awaitable[None]]) -> None:
    six = ":" in address[0]
    try:
        listener = socket.create_server(
            address,
            family=socket.AF_INET6 if six else socket.AF_INET,
            backlog=512,
            reuse_port=True,
            dualstack_ipv6=six,
        )
    except OSError as error:
        raise Fatal(f"listen tcp :{address[1]}: {error}") from error
    listener.setblocking(False)

    async def attend(peer: socket.socket) -> None:
        with peer, suppress(OSError, EOFError, ValueError, asyncio.LimitOverrunError):
            peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            await handle(peer)

    async def accept() -> None:
        tasks = set()  # the loop keeps only weak references
        while True:
            peer, _ = await asyncio.get_running_loop().sock_accept(listener)
            tasks.add(task := asyncio.create_task(attend(peer)))
            task.add_done_callback(tasks.discard)

    process.background(lambda: asyncio.run(accept()))


async def pump(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> int:
    """Copies until either side ends; returns how many bytes came."""
    total = 0
    try:
        with suppress(OSError):
            while data := await reader.read(1 << 16):
                total += len(data)
                writer.write(data)
                await writer.drain()
    finally:
        writer.close()
    return total


async def splice(peer: socket.socket, upstream: Stream) -> int:
    """Joins two connections; returns how many bytes UPSTREAM sent."""
    reader, writer = await asyncio.open_connection(sock=peer.dup())
    _, answered = await asyncio.gather(pump(reader, upstream[1]), pump(upstream[0], writer))
    return answered
