"""Upgrades: the legacy call, and from 1.13 the lifecycle calls."""

import time
import uuid

from grpc import StatusCode

from . import etcd, factory, lab
from .api_machine import admin_kubeconfig, read, shut_down_and_boot
from .host import hosts
from .rpc import Call, Failure, chunks
from .wire import Message


def check_etcd(call: Call) -> None:
    cluster = etcd.reachable(call.host)
    if not (cluster and cluster.quorum()):
        raise Failure("failed to acquire upgrade mutex: context deadline exceeded")
    prefix = "error validating etcd for upgrade: etcd member"
    if len(cluster.members) == 2:
        raise Failure(f"{prefix} count(2) is insufficient to maintain quorum if upgrade commences")
    for member in cluster.members.keys() - cluster.running().keys():
        raise Failure(
            f"{prefix} {member:016x} is not healthy; all members must be healthy"
            " to perform an upgrade: context deadline exceeded"
        )


def legacy(call: Call) -> list[Message]:
    host, image = call.host, call.request.text(1)
    if not factory.pull(image):
        raise Failure(
            f'error validating installer image "{image}": failed to pull image: not found'
        )
    if call.config.control_plane and not call.request.number(4):
        check_etcd(call)

    def install() -> None:
        host.upgrade(image, "legacy")
        shut_down_and_boot(host)

    host.begin(install)
    return [{2: "Upgrade request received", 3: str(uuid.uuid4())}]


def run_installer(call: Call, image: str) -> str:
    """The installer's output, and then its exit code. It runs on if the client goes."""
    host = call.host
    with lab.lock:
        if host.upgrading:
            raise Failure(
                "another installation/upgrade is already in progress",
                StatusCode.FAILED_PRECONDITION,
            )
        host.upgrading, boot = True, host.boot_id
        host.event("installing", image=image)
    time.sleep(lab.step)
    with lab.lock:
        if host.boot_id != boot:
            raise Failure("error reading from server: EOF", StatusCode.UNAVAILABLE)
        host.upgrading = False
        error = host.upgrade(image, "lifecycle")
    progress = "".join(f"installer: step {step} of 16\n" for step in range(1, 17))
    return progress + (f"Error: {error}\n1\n" if error else "0\n")


def read_or_lifecycle(call: Call) -> list[Message]:
    """The stand-in for talosctl sends as a `read` what 1.12's client has no call for."""
    path = call.request.text(1)
    if not path.startswith("/.lifecycle/"):
        return read(call)
    match path.split("/", 3)[2:]:
        case ["kubeconfig"]:
            return chunks(
                admin_kubeconfig(Call(hosts[call.endpoint or call.host.name], call.request))
            )
        case ["drained" | "uncordoned" as what]:
            call.host.event(what, by="talosctl")
        case ["pull", image] if call.disk.release >= 13:
            if not factory.pull(image):
                raise Failure(f'failed to pull image "{image}": not found', StatusCode.NOT_FOUND)
        case ["upgrade", image] if call.disk.release >= 13:
            return chunks(run_installer(call, image).encode())
        case _:
            raise Failure("unknown service machine.LifecycleService", StatusCode.UNIMPLEMENTED)
    return []
