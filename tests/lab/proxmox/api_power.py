"""Starting and stopping VMs, and asking their guest agents."""

from . import guests, nocloud
from .access import Caller
from .errors import ApiError
from .model import Json, Vm, cluster, content_of
from .options import parse_net
from .schema import COUNT, FLAG, Params, route
from .tasks import fork, holding, unlocked, work
from .vm_config import drives, is_cloud_init, is_disk

VM = "/nodes/{node}/qemu/{vmid}"


def hardware(vm: Vm) -> guests.Hardware | None:
    """What the guest finds, or None if there is nothing to boot. Fails where QEMU would."""
    config = vm.config
    attached = {key: drive for key, drive in drives(config).items() if drive["file"] != "none"}
    volumes = {key: cluster.volume(vm.node, drive["file"]) for key, drive in attached.items()}
    net = parse_net("net0", config["net0"]) if "net0" in config else {}
    if net.get("bridge", "vmbr0") not in cluster.bridges:
        raise ApiError(f"bridge '{net['bridge']}' does not exist")
    if int(config.get("vcpus", 1)) > int(config.get("cores", 1)) * int(config.get("sockets", 1)):
        raise ApiError("start failed: QEMU exited with code 1")
    order = config.get("boot", "").removeprefix("order=").split(";")
    disks = [volumes[key] for key in order if key in attached and is_disk(attached[key])]
    # Cloud images have no driver for the default controller.
    has_driver = config.get("scsihw", "lsi").startswith("virtio")
    if not net or not disks or not disks[0].data or not has_driver:
        return None
    isos = [volumes[key].data for key in attached if content_of(attached[key]["file"]) == "iso"]
    seeds = [seed for seed in map(nocloud.read, isos) if seed]
    # Proxmox's own drive has the same label, and a guest may take either.
    has_rival = any(map(is_cloud_init, attached.values()))
    seed = seeds[0] if len(seeds) == 1 and not has_rival else {}
    return guests.Hardware(vm.vmid, net["virtio"].lower(), disks[0].source, seed)


@route(f"POST {VM}/status/start", {"timeout": COUNT}, "VM.PowerMgmt")
def start(caller: Caller, params: Params) -> str:
    def worker() -> None:
        with holding(vm := cluster.vm(params)):
            cluster.require_quorum()
            if "template" in vm.config:
                raise ApiError("you can't start a vm if it's a template")
            vm.require_unlocked()
            if vm.running:
                raise ApiError(f"VM {vm.vmid} already running")
            vm.config, vm.pending = vm.config | vm.pending, {}
            found = hardware(vm)
            work()
            if found:
                with unlocked():
                    guests.current.start(found)
            vm.running, vm.seed = True, found.seed if found else None

    return fork(caller, params["node"], "qmstart", params["vmid"], worker)


def power_off(caller: Caller, params: Params, kind: str) -> str:
    def worker() -> None:
        with holding(vm := cluster.vm(params)):
            vm.require_unlocked()
            work()
            with unlocked():
                guests.current.stop(vm.vmid)
            vm.running, vm.config, vm.pending = False, vm.config | vm.pending, {}

    return fork(caller, params["node"], kind, params["vmid"], worker)


@route(f"POST {VM}/status/stop", {"timeout": COUNT}, "VM.PowerMgmt")
def stop(caller: Caller, params: Params) -> str:
    return power_off(caller, params, "qmstop")


@route(f"POST {VM}/status/shutdown", {"timeout": COUNT, "forceStop": FLAG}, "VM.PowerMgmt")
def shutdown(caller: Caller, params: Params) -> str:
    return power_off(caller, params, "qmshutdown")


@route(
    f"GET {VM}/agent/network-get-interfaces",
    {},
    "VM.GuestAgent.Audit",
    "VM.GuestAgent.Unrestricted",
)
def interfaces(_caller: Caller, params: Params) -> Json:
    vm = cluster.vm(params)
    if not vm.config.get("agent", "0").endswith("1"):
        raise ApiError("No QEMU guest agent configured")
    if not vm.running:
        raise ApiError(f"VM {vm.vmid} is not running")
    if not (address := guests.current.address(vm.vmid)):
        raise ApiError("QEMU guest agent is not running")

    def interface(name: str, mac: str, *addresses: str) -> Json:
        listed = [
            {"ip-address": ip, "ip-address-type": "ipv6" if ":" in ip else "ipv4", "prefix": int(n)}
            for ip, n in (each.split("/") for each in addresses)
        ]
        return {"name": name, "hardware-address": mac, "ip-addresses": listed}

    mac = parse_net("net0", vm.config["net0"])["virtio"].lower()
    return {
        "result": [
            interface("lo", "00:00:00:00:00:00", "127.0.0.1/8"),
            interface("cni0", "0a:58:0a:2a:00:01", "10.42.0.1/24"),
            interface("eth0", mac, "fe80::1/64", f"{address}/24"),
        ]
    }
