"""COSI's State service, for `talosctl get`."""

import json
import time
from collections.abc import Callable
from typing import Any

from grpc import StatusCode
from machinery.documents import dump

from . import etcd, factory, manifests, vip, volumes
from .host import Host
from .rpc import Call, Failure
from .wire import Message, encode

DEFINITION = "ResourceDefinitions.meta.cosi.dev"
CONFIG = "MachineConfigs.config.talos.dev"
VOLUME = "VolumeStatuses.block.talos.dev"
STARTED: Message = {1: int(time.time())}
Specs = dict[str, Any]


def system_information(call: Call) -> Specs:
    return {
        "systeminformation": {
            "manufacturer": "Lab",
            "serialnumber": call.host.name,
            "uuid": call.host.uuid,
        }
    }


def addresses(call: Call) -> Specs:
    own = [f"{call.host.address}/24", *(f"{a}/32" for a in vip.held_by(call.host))]
    rows = [("lo", "127.0.0.1/8", "host"), *((call.host.link, a, "global") for a in own)]
    return {
        f"{link}/{a}": {
            "address": a,
            "linkName": link,
            "family": "inet4",
            "scope": scope,
            "flags": "permanent",
        }
        for link, a, scope in rows
    }


def configs(call: Call) -> Specs:
    if not call.host.config:
        raise Failure("not authorized", StatusCode.PERMISSION_DENIED)
    found = {"persistent": call.disk.config if call.host.applied else None, "v1alpha1": call.config}
    return {name: config.text for name, config in found.items() if config}


def hostname(call: Call) -> Specs:
    short, _, domain = call.host.full_name.partition(".")
    return {"hostname": {"hostname": short, "domainname": domain}} if short else {}


def nodename(call: Call) -> Specs:
    spec = {"nodename": call.host.nodename, "hostnameVersion": "1", "skipNodeRegistration": False}
    return {"nodename": spec} if call.host.config else {}


def extensions(call: Call) -> Specs:
    if not (schematic := call.disk.schematic):
        return {}
    rows = [*((name, "v1.0.0") for name in factory.extensions(schematic)), ("schematic", schematic)]
    return {
        str(n): {
            "image": f"{n}.sqsh",
            "metadata": {"name": name, "version": version, "author": "Lab"},
        }
        for n, (name, version) in enumerate(rows)
    }


def system_disk(call: Call) -> Specs:
    spec = {"diskID": call.disk.device.removeprefix("/dev/"), "devPath": call.disk.device}
    return {"system-disk": spec} if call.disk.installed else {}


def disks(call: Call) -> Specs:
    paths = sorted({*volumes.DISKS, call.disk.device, volumes.READ_ONLY})
    return {
        p.removeprefix("/dev/"): {"dev_path": p, "readonly": p == volumes.READ_ONLY} for p in paths
    }


def stage(host: Host) -> str:
    if not host.config:
        return "maintenance"
    if host.installing:
        return "installing"
    return "booting" if host.config.control_plane and not etcd.own(host) else "running"


def machine_status(call: Call) -> Specs:
    now, cluster = stage(call.host), etcd.reachable(call.host)
    ready = now == "maintenance" or (now == "running" and cluster and cluster.serving())
    unmet = [] if ready else [{"name": "nodeReady", "reason": "node is not ready"}]
    return {"machine": {"stage": now, "status": {"ready": not unmet, "unmetConditions": unmet}}}


def rendered(call: Call) -> Specs:
    return (
        manifests.render(call.config, call.disk.release)
        if call.host.up and call.config.control_plane
        else {}
    )


def volume_statuses(call: Call) -> Specs:
    return {name: volume.status() for name, volume in call.host.volumes().items()}


# Each type's namespace, its aliases besides its plural, and its resources.
TYPES: dict[str, tuple[str, str, Callable[[Call], Specs]]] = {
    "AddressStatuses.net.talos.dev": ("network", "address addresses addressstatus", addresses),
    CONFIG: ("config", "machineconfig mc", configs),
    "SystemInformations.hardware.talos.dev": ("hardware", "systeminformation", system_information),
    "HostnameStatuses.net.talos.dev": ("network", "hostname hostnamestatus", hostname),
    "Nodenames.kubernetes.talos.dev": ("k8s", "nodename", nodename),
    "ExtensionStatuses.runtime.talos.dev": ("runtime", "extensions extensionstatus", extensions),
    "SystemDisks.block.talos.dev": ("runtime", "systemdisk", system_disk),
    "PlatformMetadatas.talos.dev": (
        "runtime",
        "platformmetadata",
        lambda call: {"platformmetadata": {"platform": call.disk.platform}},
    ),
    "Disks.block.talos.dev": ("runtime", "disk", disks),
    "MachineStatuses.runtime.talos.dev": ("runtime", "machinestatus", machine_status),
    "Manifests.kubernetes.talos.dev": ("controlplane", "manifest", rendered),
    "Versions.runtime.talos.dev": (
        "runtime",
        "version",
        lambda call: {"version": {"version": call.disk.version}},
    ),
    VOLUME: ("runtime", "volumestatus", volume_statuses),
}


def resource(call: Call, name: str, spec: Message) -> Message:
    namespace, kind = call.request.text(1), call.request.text(2)
    metadata: Message = {
        1: namespace,
        2: kind,
        3: name,
        4: "1",
        6: "running",
        7: STARTED,
        8: STARTED,
    }
    notes: list[Message] = [{1: "talos.dev/yaml-spec", 2: "1"}] if kind == CONFIG else []
    labels: list[Message] = (
        [{1: f"talos.dev/{call.host.volumes()[name].label}", 2: ""}] if kind == VOLUME else []
    )
    return {1: {1: {**metadata, 10: labels, 11: notes}, 2: spec}}


def specs(call: Call, kind: str) -> dict[str, Message]:
    if kind == DEFINITION:
        return {
            name.lower(): {
                1: encode(
                    {
                        1: name,
                        2: name.split("s.")[0],
                        3: space,
                        5: [*short.split(), name.split(".")[0].lower()],
                    }
                )
            }
            for name, (space, short, _) in TYPES.items()
        }
    if kind not in TYPES:
        raise Failure(f'resource type "{kind}" is not supported', StatusCode.PERMISSION_DENIED)
    found = TYPES[kind][2](call)
    return {
        name: {2: json.dumps(spec) if kind == CONFIG else dump([spec])}
        for name, spec in found.items()
    }


def list_resources(call: Call) -> list[Message]:
    return [resource(call, name, spec) for name, spec in specs(call, call.request.text(2)).items()]


def get(call: Call) -> list[Message]:
    namespace, kind, name = map(call.request.text, (1, 2, 3))
    if spec := specs(call, kind).get(name):
        return [resource(call, name, spec)]
    text = f"resource {kind}({namespace}/{name}@undefined) doesn't exist"
    raise Failure(text, StatusCode.NOT_FOUND)
