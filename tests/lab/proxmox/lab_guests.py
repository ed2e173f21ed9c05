"""VMs that are hosts of the lab in $LAB_DIR. The VM 100 is the host `vm100`."""

import os
import subprocess
import sys
import threading
from pathlib import Path

from .errors import ApiError
from .guests import Guests, Hardware

HOSTS = Path(os.environ["LAB_DIR"]) / "hosts"
# The lab has unpacked PyYAML for its hosts.
sys.path.append(f"{os.environ['LAB_CACHE']}/share/debs/usr/lib/python3/dist-packages")

from . import cloud_init  # noqa: E402

NETWORK, GATEWAY = "10.77.0.0/24", "10.77.0.1"
ADD_USER = """useradd --create-home --shell "$2" --password '*' "$1"
install -d -o "$1" -m 700 "/home/$1/.ssh"
cat >"/home/$1/.ssh/authorized_keys"
[ -z "$3" ] || echo "$1 $3" >>/etc/sudoers.d/90-cloud-init-users"""


def lab(*args: str, stdin: str = "") -> None:
    script = Path(__file__).parents[1] / "lab.sh"
    done = subprocess.run(["bash", script, *args], input=stdin, capture_output=True, text=True)
    if done.returncode:
        raise ApiError(f"lab.sh {args[0]} {args[1]}: {done.stderr.strip()}")


class LabGuests(Guests):
    def __init__(self) -> None:
        self.instances: dict[int, str] = {}
        self.agents: set[int] = set()
        self.addressing = threading.Lock()

    def plug_in(self, host: str, network: cloud_init.Network | None) -> None:
        """With DHCP, a host keeps the address that the lab gave it."""
        if not network or (network.address and str(network.address.network) != NETWORK):
            return lab("cut", host)
        if network.address:
            others = [file for file in HOSTS.glob("*/address") if file.parent.name != host]
            if (
                f"{network.address.ip}\n" in map(Path.read_text, others)
                or network.gateway != GATEWAY
            ):
                raise ApiError(f"{network.address} is in use, or has the wrong gateway")
            (HOSTS / host / "address").write_text(f"{network.address.ip}\n")

    def start(self, hardware: Hardware) -> None:
        host, vmid = f"vm{hardware.vmid}", hardware.vmid
        meta = cloud_init.meta_data(hardware) if hardware.seed else None
        with self.addressing:
            lab("add", host)
            is_new = meta and self.instances.get(vmid) != meta["instance-id"]
            if is_new:
                self.plug_in(host, cloud_init.network(hardware))
        if not meta or not is_new:
            return lab("start", host)

        # What cloud-init does once for each instance id. The lab's own key opens no account here.
        self.instances[vmid] = meta["instance-id"]
        config, etc = cloud_init.cloud_config(hardware), HOSTS / host / "upper/etc"
        lab("rekey", host)
        (etc / "ssh/lab_authorized_keys").write_text("")
        (etc / "hostname").write_text(f"{meta['local-hostname']}\n")
        if config.get("manage_etc_hosts"):
            (etc / "hosts").write_text(f"127.0.0.1 localhost\n127.0.1.1 {meta['local-hostname']}\n")
        if keys := config.get("ssh_keys"):
            (etc / "ssh/ssh_host_ed25519_key").write_text(keys["ed25519_private"])
            (etc / "ssh/ssh_host_ed25519_key.pub").write_text(keys["ed25519_public"])
        lab("start", host)
        for user in config.get("users", []):
            fields = user["name"], user.get("shell", "/bin/sh"), user.get("sudo", "")
            authorized = "".join(f"{key}\n" for key in user.get("ssh_authorized_keys", []))
            lab("root", host, "sh", "-ec", ADD_USER, "-", *fields, stdin=authorized)
        if "qemu-guest-agent" in config.get("packages", []):
            self.agents.add(vmid)

    def stop(self, vmid: int) -> None:
        if (HOSTS / f"vm{vmid}").exists():
            lab("stop", f"vm{vmid}")

    def remove(self, vmid: int) -> None:
        self.instances.pop(vmid, None)
        self.agents.discard(vmid)
        with self.addressing:
            lab("remove", f"vm{vmid}")

    def address(self, vmid: int) -> str | None:
        return (HOSTS / f"vm{vmid}/address").read_text().strip() if vmid in self.agents else None
