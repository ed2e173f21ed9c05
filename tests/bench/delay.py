"""Slow links to the hosts' sshd, which count round trips. The lab's kernel need not have netem."""

import asyncio
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial

import lab

ROUND_TRIP = 0.050


@dataclass
class Chain:
    """The longest run of messages on one connection, each sent after the one before had arrived."""

    # At the client and at the host. TCP's own handshake is the first two.
    arrived: list[int] = field(default_factory=lambda: [2, 2])

    @property
    def round_trips(self) -> int:
        return self.arrived[0] // 2


async def carry(
    source: asyncio.StreamReader, sink: asyncio.StreamWriter, chain: Chain, sender: int
) -> None:
    clock = asyncio.get_running_loop().time
    in_flight: asyncio.Queue[tuple[float, int, bytes]] = asyncio.Queue()

    async def send() -> None:
        with suppress(ConnectionError):
            while data := await source.read(1 << 16):
                in_flight.put_nowait((clock() + ROUND_TRIP / 2, chain.arrived[sender] + 1, data))
        in_flight.put_nowait((clock() + ROUND_TRIP / 2, 0, b""))

    async def deliver() -> None:
        while True:
            due, length, data = await in_flight.get()
            await asyncio.sleep(due - clock())
            if not data or sink.is_closing():
                return sink.close()
            chain.arrived[1 - sender] = max(chain.arrived[1 - sender], length)
            sink.write(data)

    await asyncio.gather(send(), deliver())


@dataclass
class Links:
    ssh_config: str = ""
    chains: dict[str, list[Chain]] = field(default_factory=dict)

    def take_counts(self) -> dict[str, int]:
        """Each host's round trips since the last call."""
        chains, self.chains = self.chains, {}
        return {host: sum(it.round_trips for it in each) for host, each in chains.items()}

    async def relay(
        self, host: str, from_client: asyncio.StreamReader, to_client: asyncio.StreamWriter
    ) -> None:
        chain = Chain()
        self.chains.setdefault(host, []).append(chain)
        await asyncio.sleep(ROUND_TRIP)
        from_host, to_host = await asyncio.open_connection(lab.address(host), 22)
        await asyncio.gather(
            carry(from_client, to_host, chain, 0), carry(from_host, to_client, chain, 1)
        )


@contextmanager
def links_to(hosts: list[str]) -> Iterator[Links]:
    links, loop = Links(), asyncio.new_event_loop()
    for host in hosts:
        listening = asyncio.start_server(partial(links.relay, host), lab.GATEWAY, 0)
        port = loop.run_until_complete(listening).sockets[0].getsockname()[1]
        links.ssh_config += (
            f"Host {host}\nHostName {lab.GATEWAY}\nPort {port}\nHostKeyAlias {host}\n"
        )
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    try:
        yield links
    finally:
        asyncio.run_coroutine_threadsafe(asyncio.sleep(ROUND_TRIP * 4), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
