"""VMs that are machines of the Talos lab in $LAB_DIR. A VM is the one that has its static address.

That lab's operator is what writes a machine's disk and switches it on, so the seed is handed to it.
"""

import json
import os
import subprocess
import time

from . import cloud_init
from .errors import ApiError, unmodelled
from .guests import Guests, Hardware
from .model import Json

DIR = os.environ["LAB_DIR"]


def kubectl(*args: str, stdin: str = "") -> str:
    command = [f"{DIR}/bin/kubectl", f"--kubeconfig={DIR}/management.kubeconfig", "-n", "metal3"]
    done = subprocess.run([*command, *args], input=stdin, capture_output=True, text=True)
    if done.returncode:
        raise ApiError(done.stderr.strip())
    return done.stdout


def patch_and_wait(host: str, spec: Json, state: str) -> None:
    kubectl("patch", "bmh", host, "--type=merge", "--patch", json.dumps({"spec": spec}))
    while True:
        status = json.loads(kubectl("get", "bmh", host, "-o", "json"))["status"]
        if (status["provisioning"]["state"], status["poweredOn"]) == (state, spec["online"]):
            return
        time.sleep(0.3)


class TalosGuests(Guests):
    def __init__(self) -> None:
        self.hosts: dict[int, str] = {}

    def start(self, hardware: Hardware) -> None:
        if host := self.hosts.get(hardware.vmid):
            return patch_and_wait(host, {"online": True}, "provisioned")
        network = cloud_init.network(hardware)
        if not network or not network.address or "/nocloud-" not in hardware.image:
            raise unmodelled("Talos without a static address, or on another platform than nocloud")
        host = self.hosts[hardware.vmid] = f"bm-{network.address.ip.packed[3] - 10}"
        source = "--from-file=userData=/dev/stdin"
        kubectl("create", "secret", "generic", host, source, stdin=hardware.seed["user-data"])
        # The operator passes user data only to the platform that reads Ironic's config drive.
        image = {"url": hardware.image.replace("/nocloud-", "/openstack-"), "checksum": "0" * 64}
        image |= {"checksumType": "auto", "format": "qcow2"}
        user_data = {"name": host, "namespace": "metal3"}
        patch_and_wait(host, {"image": image, "userData": user_data, "online": True}, "provisioned")

    def stop(self, vmid: int) -> None:
        if host := self.hosts.get(vmid):
            patch_and_wait(host, {"online": False}, "provisioned")

    def remove(self, vmid: int) -> None:
        if host := self.hosts.pop(vmid, None):
            patch_and_wait(host, {"image": None, "userData": None, "online": False}, "available")
            kubectl("delete", "secret", host)
