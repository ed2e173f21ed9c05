"""What a test can have the mock do, besides serving the API."""

import hashlib
import uuid
from typing import Any

from . import api_cluster, guests, tasks
from .access import ROOT, Caller
from .api_storage import QCOW2_MAGIC
from .errors import ApiError
from .model import Json, cluster, lock
from .server import call, traffic


def token(name: str, acl: dict[str, list[str]]) -> str:
    """Makes a token, or gives one other rights. Returns it as clients write it."""
    caller = cluster.tokens.setdefault(name, Caller(name, str(uuid.uuid4())))
    caller.acl = acl
    return f"{name}={caller.secret}"


def publish(url: str, size: int) -> str:
    """Lets the nodes download a qcow2 image of a disk of that size. Returns its SHA-256."""
    cluster.web[url] = QCOW2_MAGIC + bytes(20) + size.to_bytes(8) + url.encode()
    return hashlib.sha256(cluster.web[url]).hexdigest()


def api(request: str, params: Json) -> Any:
    """A request of root's. Waits for its task."""
    method, path = request.split()
    answer = call(Caller(ROOT), method, path, {key: str(value) for key, value in params.items()})
    if isinstance(answer, str) and (task := tasks.tasks.get(answer)):
        lock.wait_for(lambda: task.outcome)
        if task.outcome not in ("OK", "WARNINGS: 1"):
            raise ApiError(str(task.outcome))
    return answer


def node(name: str, up: bool) -> None:
    """Cuts a node off from the others, or lets it back. Its VMs go on running."""
    cluster.nodes[name] = up
    api_cluster.report()


def race(times: int) -> None:
    cluster.races = times


def fault(after: int, how: str, request: str = "") -> None:
    """Lets that many requests pass, and has the next one that begins with `request` go wrong."""
    traffic.fault = (len(traffic.log) + after, how, request)


def pace(**settings: Any) -> None:
    vars(tasks.pace).update(settings)
    lock.notify_all()


def reset(nodes: int) -> None:
    """Starts again with an empty cluster. Tokens and published images stay."""
    pace(held=False)
    lock.wait_for(lambda: all(task.outcome for task in tasks.tasks.values()))
    for vmid in cluster.vms:
        guests.current.remove(vmid)
    vars(cluster).update(vars(type(cluster)(nodes)), tokens=cluster.tokens, web=cluster.web)
    tasks.tasks.clear()
    traffic.log, traffic.fault = [], None


def state() -> Json:
    volumes = [
        {"volid": volid, "node": node, "size": volume.size}
        for storage in cluster.storages.values()
        for node, held in storage.held.items()
        for volid, volume in held.items()
    ]
    return {
        "vms": [vars(vm) for _, vm in sorted(cluster.vms.items())],
        "volumes": sorted(volumes, key=lambda volume: (volume["volid"], volume["node"])),
        "downloads": cluster.downloads,
        "tasks": [vars(task) for task in tasks.tasks.values()],
        "requests": traffic.log,
        "fault_is_due": traffic.fault is not None,
    }


ORDERS = {
    order.__name__: order for order in (token, publish, api, node, race, fault, pace, reset, state)
}
