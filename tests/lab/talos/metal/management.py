"""Starts the management cluster and enrols its hosts."""

from pathlib import Path

import yaml

from . import lab, pki, webhook
from .host import Host
from .kube import Kube, kubeconfig
from .lab import Json

NAMESPACE = "metal3"
HOSTS = f"/apis/metal3.io/v1alpha1/namespaces/{NAMESPACE}/baremetalhosts"
# Inspection names a disk by its path where it can, and leaves out `rotational` when it is false.
BY_PATH = "/dev/disk/by-path/pci-0000:00:1f.2-ata-1"
DISKS: list[Json] = [
    {
        "name": BY_PATH,
        "alternateNames": ["/dev/sda", BY_PATH],
        "sizeBytes": 100 << 30,
        "rotational": True,
    },
    {"name": "/dev/nvme0n1", "alternateNames": ["/dev/nvme0n1"], "sizeBytes": 400 << 30},
]


def enrol(kube: Kube, host: Host) -> None:
    bmc = {"address": f"redfish://bmc.lab.invalid/{host.name}", "credentialsName": "bmc"}
    body: Json = {
        "apiVersion": "metal3.io/v1alpha1",
        "kind": "BareMetalHost",
        "metadata": {"name": host.name, "labels": {"rack": "a"}},
        "spec": {"online": False, "bootMACAddress": host.mac, "bmc": bmc},
    }
    kube.create(HOSTS, body)
    status = {
        "operationalStatus": "OK",
        "errorMessage": "",
        "errorCount": 0,
        "poweredOn": False,
        "provisioning": {"ID": host.uuid, "state": "available", "image": {"url": ""}},
        "hardware": {
            "cpu": {"arch": "x86_64", "count": 4},
            "ramMebibytes": 8192,
            "nics": [{"name": "eth0", "mac": host.mac, "ip": host.address, "pxe": True}],
            "storage": DISKS,
            "systemVendor": {"manufacturer": "Lab", "serialNumber": host.name},
        },
    }
    kube.call("PATCH", f"{HOSTS}/{host.name}/status", {"status": status})


def start(hosts: list[Host]) -> Kube:
    ca = pki.issue(None, "management")
    kube = Kube(ca, (lab.GATEWAY, 6443))
    kube.start(pki.issue(None, "accounts").key, [])
    webhook.install(kube)
    kube.create("/api/v1/namespaces", {"metadata": {"name": NAMESPACE}})
    crd = yaml.safe_load(Path(__file__).with_name("crd.yaml").read_text())
    kube.create("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", crd)
    kube.wait(HOSTS)
    for host in hosts:
        enrol(kube, host)
    text = kubeconfig("management", f"https://{lab.GATEWAY}:6443", ca)
    (lab.DIR / "management.kubeconfig").write_text(text)
    return kube
