"""Moves BareMetalHosts through their states."""

import base64
import copy
import re

from . import lab
from .config import Config, Invalid, version_in
from .host import VERSION, Disk, Host, hosts
from .kube import Kube
from .lab import Json, dig
from .management import HOSTS, NAMESPACE


class Waiting(Exception):
    """The real operator only logs these, and tries again: the host shows no error."""


def user_data(kube: Kube, spec: Json) -> bytes:
    if not (name := dig(spec, "userData", "name")):
        return b""
    label = {"metadata": {"labels": {"environment.metal3.io": "baremetal"}}}
    secret = kube.unless(404, "PATCH", f"/api/v1/namespaces/{NAMESPACE}/secrets/{name}", label)
    for key in "userData", "value":
        if (value := dig(secret, "data", key)) is not None:
            return base64.b64decode(value)
    raise Waiting(f"no Secret {name} with the key userData or value")


def write_disk(host: Host, image: Json, data: bytes) -> Disk:
    named = re.search(r"\b(metal|nocloud)-a(md|rm)64", image["url"])
    disk = Disk(version_in(image["url"]) or VERSION, named[1] if named else "openstack", True)
    # Only the openstack platform reads Ironic's config drive.
    if data and not named and image.get("format") != "live-iso":
        try:
            disk.drive = Config(data, "cloud")
        except Invalid as error:
            disk.broken = True
            host.event("config-rejected", reason=str(error))
    return disk


class Machine:
    def __init__(self, kube: Kube, host: Host) -> None:
        self.kube, self.host = kube, host
        self.due = 0.0
        self.generation = 0
        self.waiting = ""
        self.consumer = None

    def advance(self, spec: Json, status: Json) -> None:
        """Acts on the host, and edits `status` to match."""
        host, current = self.host, status["provisioning"]
        state, url = current["state"], dig(spec, "image", "url")
        if state == "available" and url and spec["online"]:
            current["state"] = "provisioning"
        elif state == "provisioning" and (status.get("errorType") or not url):
            current["state"] = "deprovisioning"
        elif state == "provisioning" and host.failure:
            status |= {"operationalStatus": "error", "errorType": "provisioning error"}
            status |= {"errorMessage": host.failure, "errorCount": status["errorCount"] + 1}
            host.event("provisioning-failed", message=host.failure)
        elif state == "provisioning" and host.plugged:
            disk = write_disk(host, spec["image"], user_data(self.kube, spec))
            with lab.lock:
                host.power(False)
                host.disk = disk
                host.event("provisioned", image=url)
                host.power(True)
            current |= {"state": "provisioned", "image": spec["image"]}
        elif state == "provisioned" and url != current["image"]["url"]:
            current["state"] = "deprovisioning"
        elif state == "deprovisioning":
            with lab.lock:
                host.power(False)
                host.disk = None
                host.event("deprovisioned", cleaning=spec["automatedCleaningMode"])
            current |= {"state": "available", "image": {"url": ""}}
            status |= {"operationalStatus": "OK", "errorMessage": "", "errorCount": 0}
            status.pop("errorType", None)
        elif state in ("available", "provisioned"):
            with lab.lock:
                host.power(spec["online"])
        status["poweredOn"] = host.powered

    def tick(self, item: Json) -> None:
        metadata, status = item["metadata"], copy.deepcopy(item["status"])
        if self.consumer != (consumer := dig(item, "spec", "consumerRef", "name")):
            self.consumer = consumer
            self.host.event("claimed" if consumer else "released", consumer=consumer)
        if "baremetalhost.metal3.io/paused" in metadata.get("annotations", {}):
            return
        edited = status.get("errorType") and self.generation != metadata["generation"]
        if not (lab.passed(self.due) or edited):
            return
        self.generation = metadata["generation"]
        try:
            self.advance(item["spec"], status)
            self.waiting = ""
        except Waiting as reason:
            if self.waiting != str(reason):
                self.waiting = str(reason)
                self.host.event("waiting", reason=self.waiting)
        if status != item["status"]:
            # A merge patch cannot conflict, but must name what it removes.
            image = dict.fromkeys(item["status"]["provisioning"]["image"])
            status["provisioning"]["image"] = image | status["provisioning"]["image"]
            patch = {"status": {"errorType": None} | status}
            self.kube.call("PATCH", f"{HOSTS}/{self.host.name}/status", patch)
            failed = status.get("errorType") and status["provisioning"]["state"] == "provisioning"
            self.due = lab.later() + (5 if failed else 0)


class Operator:
    def __init__(self, kube: Kube, names: list[str]) -> None:
        self.kube = kube
        self.machines = {name: Machine(kube, hosts[name]) for name in names}

    def tick(self) -> None:
        for item in self.kube.call("GET", HOSTS)["items"]:
            if (machine := self.machines.get(item["metadata"]["name"])) and "status" in item:
                machine.tick(item)
