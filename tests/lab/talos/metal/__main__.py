"""Runs the lab, and takes lab.sh's orders: one line in, one line out."""

import os
import socket
import sys
import threading
import time
import traceback
from collections.abc import Callable

from . import etcd, factory, lab, management, network, nodes, vip
from .apid import Apid
from .config import version_in
from .host import Disk, Host, hosts
from .kube import ApiError
from .operator import Operator

apids: list[Apid] = []


def tick() -> None:
    with lab.lock:
        for host in hosts.values():
            host.tick()
        etcd.tick()
        vip.tick()
        # A host closes its connections before it loses its address.
        for apid in apids:
            apid.tick()
        network.tick()


def repeat(action: Callable[[], None], pause: float) -> None:
    def run() -> None:
        while True:
            try:
                action()
            except ApiError as error:
                print(error, file=sys.stderr)
            except Exception:  # half a lab would mislead
                traceback.print_exc()
                os._exit(1)
            time.sleep(pause)

    threading.Thread(target=run, daemon=True).start()


def boot_from(host: Host, image: str) -> str:
    if not (version := version_in(image)):
        return f"no vX.Y.Z in {image}"
    if not host.dhcp_name or host.config:
        return f"{host.name} is not in maintenance mode"
    host.forget()
    host.disk = Disk(version, schematic=factory.note_image(image))
    host.boot()
    tick()
    return "ok"


def obey(order: list[str]) -> str:
    match order:
        case ["ping"]:
            pass
        case ["speed", seconds]:
            lab.step = float(seconds)
        case ["clock", seconds]:
            lab.behind = float(seconds)
        case [_, name, *_] if name not in hosts:
            return f"no such host: {name}"
        case ["fail", name, message]:
            hosts[name].failure = message
        case ["fail-install", name]:
            hosts[name].install_failure = "failed to install bootloader: input/output error"
        case ["mend", name]:
            hosts[name].failure = hosts[name].install_failure = None
        case ["image", name, image]:
            return boot_from(hosts[name], image)
        case ["stop" | "start" as verb, name]:
            hosts[name].plugged = verb == "start"
            hosts[name].power(verb == "start")
            tick()
        case _:
            return "not an order"
    return "ok"


def main(managed: int, loose: int) -> None:
    enrolled = [Host(f"bm-{n}", 10 + n, None) for n in range(1, managed + 1)]
    waiting = [Host(f"mt-{n}", 50 + n, Disk()) for n in range(1, loose + 1)]
    hosts.update({host.name: host for host in enrolled + waiting})
    apids.extend(map(Apid, hosts.values()))
    for host in waiting:
        host.power(True)
    factory.start()
    tick()
    repeat(tick, 0.05)
    repeat(nodes.tick, 0.1)
    repeat(Operator(management.start(enrolled), [host.name for host in enrolled]).tick, 0.2)
    listener = socket.create_server(("127.0.0.1", 7000))
    while True:
        with listener.accept()[0] as link:
            order = link.makefile().readline().rstrip("\n").split(" ", 2)
            with lab.lock:
                answer = obey(order)
            link.sendall(f"{answer}\n".encode())


main(*map(int, sys.argv[1:]))
