"""What any node answers for the whole cluster."""

import itertools

from .access import Caller
from .errors import invalid
from .model import Json, Vm, cluster
from .schema import TEXT, VMID, Param, Params, route


def report() -> None:
    """What pvestatd does every ten seconds. A node that is down reports nothing."""
    cluster.reported = {
        vm.vmid: {
            "name": vm.config.get("name", f"VM {vm.vmid}"),
            "status": "running" if vm.running else "stopped",
            "template": int(vm.config.get("template", 0)),
        }
        for vm in cluster.vms.values()
        if cluster.nodes[vm.node]
    }


@route("GET /version")
def version(_caller: Caller, _params: Params) -> Json:
    return {"release": "9.1", "repoid": "00000000", "version": "9.1.1"}


@route("GET /access/permissions", {"path": TEXT})
def permissions(caller: Caller, params: Params) -> Json:
    if path := params.get("path"):
        return {path: dict.fromkeys(caller.privileges(path), 1)}
    return caller.effective()


@route("GET /nodes")
def nodes(_caller: Caller, _params: Params) -> list[Json]:
    return [
        {"id": f"node/{node}", "type": "node", "node": node}
        | {"status": "online" if is_up else "offline"}
        for node, is_up in cluster.nodes.items()
    ]


@route("GET /cluster/resources", {"type": Param(enum=("vm", "storage", "node", "sdn"))})
def resources(caller: Caller, params: Params) -> list[Json]:
    """Tags and locks come from the cluster's file system, so they outlast a VM's node."""
    vms = [
        {"id": f"qemu/{vmid}", "type": "qemu", "vmid": vmid, "node": vm.node, "status": "unknown"}
        | cluster.reported.get(vmid, {})
        | {key: vm.config[key] for key in ("lock", "tags") if key in vm.config}
        for vmid, vm in sorted(cluster.vms.items())
        if caller.may(f"/vms/{vmid}", "VM.Audit")
    ]
    storages = [
        {"id": f"storage/{node}/{name}", "type": "storage", "storage": name, "node": node}
        | {"status": "available" if is_up else "unknown", "plugintype": storage.type}
        | {"content": ",".join(storage.content), "shared": int(storage.shared)}
        for name, storage in cluster.storages.items()
        if caller.may(f"/storage/{name}", "Datastore.Audit")
        for node, is_up in cluster.nodes.items()
    ]
    kinds = {"vm": vms, "node": nodes(caller, {}), "storage": storages}
    return [entry for kind in kinds if params.get("type", kind) == kind for entry in kinds[kind]]


@route("GET /cluster/nextid", {"vmid": VMID})
def next_id(_caller: Caller, params: Params) -> str:
    """The schema says integer, and Proxmox sends a string. The id is not reserved."""
    if wanted := params.get("vmid"):
        if int(wanted) in cluster.vms:
            raise invalid({"vmid": f"VM {wanted} already exists"})
        return wanted
    free = next(vmid for vmid in itertools.count(100) if vmid not in cluster.vms)
    if cluster.races:
        cluster.races -= 1
        cluster.vms[free] = Vm(free, "pve1", {"name": "rival"})
    return str(free)


@route("GET /nodes/{node}/network", {"type": Param(enum=("bridge", "any_bridge"))})
def network(caller: Caller, _params: Params) -> list[Json]:
    return [
        {"iface": bridge, "type": "bridge", "active": 1}
        for bridge in cluster.bridges
        if caller.may(f"/sdn/zones/localnetwork/{bridge}", "SDN.Audit", "SDN.Use")
    ]
