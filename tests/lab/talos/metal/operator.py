"""Moves BareMetalHosts through their states."""

import base64
import copy
import re

from machinery.documents import dig

from . import lab
from .config import Config, Invalid, version_in
from .host import VERSION, Disk, Host, hosts
from .kube import Kube
from .lab import Json
from .management import DISKS, HOSTS, NAMESPACE

RETRY_LIMIT = 5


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


def root_disk(spec: Json) -> str | None:
    """The first disk that fits the hints. The lab's disks can fit only these three."""
    hints = spec.get("rootDeviceHints", {"deviceName": "/dev/sda"})
    for disk in DISKS:
        fits = {
            "deviceName": hints.get("deviceName") in disk["alternateNames"],
            "minSizeGigabytes": hints.get("minSizeGigabytes", 0) <= disk["sizeBytes"] >> 30,
            "rotational": hints.get("rotational") == disk.get("rotational", False),
        }
        if all(fits.get(hint) for hint in hints):
            return str(disk["alternateNames"][0])
    return None


def deployment_error(host: Host, spec: Json) -> str | None:
    if not root_disk(spec):
        return "No suitable device was found for deployment using these hints"
    if spec["image"]["url"].endswith((".zst", ".xz", ".gz")):
        return "Unable to find a valid partition table on the disk after writing the image"
    return host.failure


def fail(status: Json, message: str) -> None:
    status |= {"operationalStatus": "error", "errorType": "provisioning error"}
    status |= {"errorMessage": message, "errorCount": status["errorCount"] + 1}


def clear_error(status: Json) -> None:
    status |= {"operationalStatus": "OK", "errorMessage": "", "errorCount": 0}
    status.pop("errorType", None)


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
        cleans = spec["automatedCleaningMode"] != "disabled"
        if state == "available" and url and spec["online"]:
            if status.get("lastAttemptedImage") != spec["image"]:
                status["provisioningFailCount"] = 0
            if (count := status.get("provisioningFailCount", 0)) >= RETRY_LIMIT:
                reason = f"provisioning failed {count} times, retry limit ({RETRY_LIMIT}) reached"
                fail(status, f"{reason}; change image or reset provisioningFailCount to retry")
                host.event("given-up")
            else:
                clear_error(status)
                current["state"], status["lastAttemptedImage"] = "provisioning", spec["image"]
        elif state == "provisioning" and (status.get("errorType") or not url):
            if status.get("errorType"):
                status["provisioningFailCount"] = status.get("provisioningFailCount", 0) + 1
            current["state"] = "deprovisioning"
        elif state == "provisioning" and (error := deployment_error(host, spec)):
            fail(status, error)
            host.event("provisioning-failed", message=error)
        elif state == "provisioning" and host.plugged:
            disk = write_disk(host, spec["image"], user_data(self.kube, spec))
            with lab.lock:
                host.power(False)
                host.disk = disk
                host.event("provisioned", image=url, disk=root_disk(spec))
                host.power(True)
            current |= {"state": "provisioned", "image": spec["image"]}
            status["provisioningFailCount"] = 0
        elif state == "provisioned" and url != current["image"]["url"]:
            current["state"] = "deprovisioning"
        elif state == "deprovisioning" and not host.plugged and cleans:
            fail(status, "Cleaning failed: the host does not boot the agent")
        elif state == "deprovisioning":
            with lab.lock:
                host.power(False)
                host.disk = None
                host.event("deprovisioned", cleaning=spec["automatedCleaningMode"])
                host.power(bool(spec.get("disablePowerOff")))
            current |= {"state": "available", "image": {"url": ""}}
            clear_error(status)
        elif state in ("available", "provisioned"):
            with lab.lock:
                host.power(spec["online"])
            # A host that was given up keeps its error until the operator changes its power.
            if host.powered != status["poweredOn"]:
                clear_error(status)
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
        self.generation, self.due = metadata["generation"], 0.0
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
            if tried := status.get("lastAttemptedImage"):
                former = dict.fromkeys(item["status"].get("lastAttemptedImage", {}))
                status["lastAttemptedImage"] = former | tried
            patch = {"status": {"errorType": None} | status}
            self.kube.call("PATCH", f"{HOSTS}/{self.host.name}/status", patch)
            # The real backoff is minutes long. It is kept where nothing else would end the wait.
            backoff = {"provisioning": 5, "deprovisioning": 5, "available": 600}
            failed = status["errorCount"] > item["status"]["errorCount"]
            self.due = lab.later() + (backoff[status["provisioning"]["state"]] if failed else 0)


class Operator:
    def __init__(self, kube: Kube, names: list[str]) -> None:
        self.kube = kube
        self.machines = {name: Machine(kube, hosts[name]) for name in names}

    def tick(self) -> None:
        for item in self.kube.call("GET", HOSTS)["items"]:
            if (machine := self.machines.get(item["metadata"]["name"])) and "status" in item:
                machine.tick(item)
