"""Making, changing and destroying VMs."""

import uuid

from . import guests, vm_config
from .access import Caller
from .errors import ApiError, invalid, unmodelled
from .model import Json, Vm, Volume, cluster
from .options import (
    NUMBERS,
    OPTIONS,
    PARAMS,
    parse_net,
    parse_size,
    print_drive,
    print_net,
    print_size,
)
from .schema import DIGEST, FLAG, NAME, NEW_VMID, TEXT, Param, Params, family, route
from .tasks import fork, holding, unlocked, work
from .vm_config import drives, is_cloud_init, is_disk

VM = "/nodes/{node}/qemu/{vmid}"
CHANGE = PARAMS | {"delete": TEXT, "digest": DIGEST}
KINDS = ("Disk", "CDROM", "CPU", "Memory", "Network", "HWType", "Options", "Cloudinit")
CONFIGURE = [f"VM.Config.{kind}" for kind in KINDS]


def options_in(params: Params) -> Params:
    return {key: text for key, text in params.items() if family(key) in OPTIONS}


def summary(vm: Vm) -> Json:
    entry: Json = {"vmid": vm.vmid, "status": "running" if vm.running else "stopped"}
    entry["name"] = vm.config.get("name", f"VM {vm.vmid}")
    entry |= {key: vm.config[key] for key in ("lock", "tags") if key in vm.config}
    return entry | ({"template": 1} if "template" in vm.config else {})


@route("GET /nodes/{node}/qemu")
def index(caller: Caller, params: Params) -> list[Json]:
    here = [vm for vm in cluster.vms.values() if vm.node == params["node"]]
    return [summary(vm) for vm in here if caller.may(f"/vms/{vm.vmid}", "VM.Audit")]


@route(f"GET {VM}/status/current", {}, "VM.Audit")
def status(_caller: Caller, params: Params) -> Json:
    return summary(cluster.vm(params))


@route(f"GET {VM}/config", {"current": FLAG}, "VM.Audit")
def config(_caller: Caller, params: Params) -> Json:
    """Without `current`, pending values are shown as if they had taken effect."""
    vm = cluster.vm(params)
    shown = vm.config | ({} if params.get("current") == "1" else vm.pending)
    typed = {key: int(text) for key, text in shown.items() if key in NUMBERS | {"template"}}
    return {**shown, **typed, "digest": vm.digest()}


@route("POST /nodes/{node}/qemu", PARAMS | {"vmid": NEW_VMID})
def create(caller: Caller, params: Params) -> str:
    """Until the worker ends, the VM has a lock and nothing else: no name, and no description."""
    vmid, changes = int(params["vmid"]), options_in(params)
    cluster.require_quorum()
    caller.require(f"/vms/{vmid}", "VM.Allocate")
    vm_config.check(caller, vmid, changes)
    if other := cluster.vms.get(vmid):
        raise ApiError(
            f"unable to create VM {vmid} - VM {vmid} already exists on node '{other.node}'"
        )
    vm = cluster.vms[vmid] = Vm(vmid, params["node"], {"lock": "create"})

    def worker() -> None:
        with holding(vm):
            work()
            try:
                stored = {
                    key: vm_config.stored_value(vm, key, text) for key, text in changes.items()
                }
            except ApiError as error:
                del cluster.vms[vmid]
                raise ApiError(f"unable to create VM {vmid} - {error.message}") from None
            # The boot order is settled now, so a disk that is added later is not in it.
            order = ";".join(
                key for key in sorted(stored) if key in drives(stored) or key == "net0"
            )
            vm.config = {"boot": f"order={order}", "smbios1": f"uuid={uuid.uuid4()}"} | stored

    return fork(caller, vm.node, "qmcreate", vmid, worker)


def change(caller: Caller, params: Params, in_task: bool) -> str | None:
    vm, changes = cluster.vm(params), options_in(params)
    deleted = params.get("delete", "").replace(",", " ").replace(";", " ").split()
    if not changes and not deleted:
        raise ApiError("no options specified")
    for key in deleted:
        if key in changes:
            raise invalid({"delete": f"you can't use '-{key}' and -delete {key}' at the same time"})
        if family(key) not in OPTIONS:
            raise invalid({"delete": f"unknown option '{key}'"})
    vm_config.check(caller, vm.vmid, changes)

    def require_unchanged() -> None:
        cluster.require_quorum()
        if params.get("digest", vm.digest()) != cluster.vm(params).digest():
            raise ApiError("checksum mismatch (file change by other user?)")
        vm.require_unlocked()
        after = {key: text for key, text in (vm.config | changes).items() if key not in deleted}
        if int(after.get("balloon", 0)) > int(after.get("memory", "512").split("=")[-1]):
            raise ApiError("balloon value too large (must be smaller than assigned memory)")

    def worker() -> None:
        with holding(vm):
            require_unchanged()
            vm_config.apply(caller, vm, changes, deleted)

    require_unchanged()
    if in_task:
        return fork(caller, vm.node, "qmconfig", vm.vmid, worker)
    worker()
    return None


route(f"POST {VM}/config", CHANGE, *CONFIGURE)(lambda caller, params: change(caller, params, True))
route(f"PUT {VM}/config", CHANGE, *CONFIGURE)(lambda caller, params: change(caller, params, False))


@route(
    f"PUT {VM}/resize",
    {
        "disk": Param(required=True),
        "size": Param(required=True, pattern=r"\+?\d+(\.\d+)?[KMGT]?"),
        "digest": DIGEST,
    },
    "VM.Config.Disk",
)
def resize(caller: Caller, params: Params) -> str:
    def worker() -> None:
        with holding(vm := cluster.vm(params)):
            if params.get("digest", vm.digest()) != vm.digest():
                raise ApiError("checksum mismatch (file change by other user?)")
            vm.require_unlocked()
            if not (drive := drives(vm.config).get(params["disk"])):
                raise ApiError(f"disk '{params['disk']}' does not exist")
            if not is_disk(drive):
                raise ApiError("you can't resize a cdrom")
            storage = cluster.storage(drive["file"].partition(":")[0])
            caller.require(f"/storage/{storage.name}", "Datastore.AllocateSpace")
            volume = cluster.volume(vm.node, drive["file"])
            size = parse_size(params["size"]) + (volume.size if params["size"][0] == "+" else 0)
            if size < volume.size:
                raise ApiError("shrinking disks is not supported")
            # At an equal size the configuration is left as it is, even if it is out of date.
            if size > volume.size:
                work()
                volume.size = storage.rounded(size)
                vm.config[params["disk"]] = print_drive(drive | {"size": print_size(size)})

    return fork(caller, params["node"], "resize", params["vmid"], worker)


@route(f"POST {VM}/template", {}, "VM.Allocate")
def make_template(caller: Caller, params: Params) -> str:
    vm = cluster.vm(params)
    if vm.running:
        raise ApiError("you can't convert a VM to template if VM is running")
    return fork(caller, vm.node, "qmtemplate", vm.vmid, lambda: vm.config.update(template="1"))


@route(
    f"POST {VM}/clone",
    {"newid": NEW_VMID, "name": NAME, "full": FLAG}
    | dict.fromkeys(("description", "storage", "target"), TEXT),
    "VM.Clone",
)
def clone(caller: Caller, params: Params) -> str:
    """The clone keeps the description and the tags, and gets a new UUID and new MAC addresses."""
    newid, target = int(params["newid"]), params.get("target", params["node"])
    caller.require(f"/vms/{newid}", "VM.Allocate")

    def source() -> Vm:
        vm = cluster.vm(params)
        if target not in cluster.nodes:
            raise ApiError(f"no such cluster node '{target}'")
        if name := params.get("storage"):
            if "images" not in cluster.storage(name).content:
                raise invalid({"storage": f"storage '{name}' does not support vm images"})
            if target != vm.node and not cluster.storage(name).shared:
                raise ApiError(f"can't clone to non-shared storage '{name}'")
        cluster.require_quorum()
        vm.require_unlocked()
        if params.get("full", "0" if "template" in vm.config else "1") == "0":
            if name:
                raise ApiError("parameter 'storage' not allowed for linked clones")
            raise unmodelled("linked clones")
        for drive in (drive for drive in drives(vm.config).values() if drive["file"] != "none"):
            storage = cluster.storage(drive["file"].partition(":")[0])
            if is_disk(drive):
                caller.require(f"/storage/{name or storage.name}", "Datastore.AllocateSpace")
            if target != vm.node and not storage.shared:
                raise ApiError(f"can't clone VM to node '{target}' (VM uses local storage)")
        for key in (key for key in vm.config if family(key) == "net[n]"):
            vm_config.require_bridge(caller, key, vm.config[key])
        if newid in cluster.vms:
            raise ApiError(f"unable to create VM {newid}: config file already exists")
        return vm

    def worker() -> None:
        # Not even the id is taken until the worker runs.
        work()
        old = source()
        temporary = {"lock": "clone", "description": "qmclone temporary file"}
        new = cluster.vms[newid] = Vm(newid, old.node, temporary)
        copied = {key: text for key, text in old.config.items() if family(key) != "unused[n]"}
        copied.pop("template", None)
        copied["smbios1"] = f"uuid={uuid.uuid4()}"
        copied["name"] = params.get("name", f"Copy-of-VM-{old.config.get('name', old.vmid)}")
        copied |= {"description": params["description"].rstrip()} if "description" in params else {}
        for key in (key for key in copied if family(key) == "net[n]"):
            copied[key] = print_net(parse_net(key, copied[key]) | {"virtio": ""})
        with holding(new):
            for key, drive in drives(old.config).items():
                if is_disk(drive) or is_cloud_init(drive):
                    work()
                    was = cluster.volume(old.node, drive["file"])
                    storage = cluster.storage(
                        params.get("storage", drive["file"].partition(":")[0])
                    )
                    name = f"vm-{newid}-cloudinit" if is_cloud_init(drive) else ""
                    volume = Volume(was.size, was.data, was.source)
                    volid = storage.allocate(old.node, newid, volume, name)
                    copied[key] = print_drive(drive | {"file": volid})
                    new.config = copied | {"lock": "clone"}
            new.config, new.node = copied, target

    return fork(caller, source().node, "qmclone", params["vmid"], worker)


@route(f"DELETE {VM}", {"purge": FLAG, "destroy-unreferenced-disks": FLAG}, "VM.Allocate")
def destroy(caller: Caller, params: Params) -> str:
    """Frees every volume that the VM owns and names, attached or unused, whoever made it."""

    def stopped() -> Vm:
        vm = cluster.vm(params)
        vm.require_unprotected(f"can't remove VM {vm.vmid}")
        if vm.running:
            raise ApiError(f"VM {vm.vmid} is running - destroy failed")
        return vm

    def worker() -> None:
        with holding(vm := stopped()):
            vm.require_unlocked()
            cluster.require_quorum()
            named = [*drives(vm.config).values(), *drives(vm.pending).values()]
            volids = [drive["file"] for drive in named if is_disk(drive) or is_cloud_init(drive)]
            volids += [text for key, text in vm.config.items() if family(key) == "unused[n]"]
            if params.get("destroy-unreferenced-disks") == "1":
                volids += [
                    volid for each in cluster.storages.values() for volid in each.on(vm.node)
                ]
            for volid in volids:
                vm_config.free_if_owned(vm, volid)
            vm.config = {"lock": "destroyed"}
            with unlocked():
                guests.current.remove(vm.vmid)
            work()
            del cluster.vms[vm.vmid]

    return fork(caller, stopped().node, "qmdestroy", params["vmid"], worker)
