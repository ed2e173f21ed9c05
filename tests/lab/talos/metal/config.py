"""Machine configuration: reading, validating and comparing it."""

import base64
import copy
import difflib
import re
from typing import Any

import yaml
from machinery import layouts, validation
from machinery.documents import NEWEST, Invalid, decode, dig, load, main_of, of_kind, real

from .lab import Json
from .pki import Pair

__all__ = ["Config", "Invalid", "diff", "minor", "version_in"]

# What changes without a reboot, besides `debug`, `cluster` and all other documents.
LIVE_MACHINE = """acceptedCAs ca certSANs controlPlane install kernel kubelet logging network
    nodeAnnotations nodeLabels nodeTaints pods registries seccompProfiles sysctls sysfs time"""
LIVE_FEATURES = "hostDNS imageCache kubePrism kubernetesTalosAPIAccess nodeAddressSortAlgorithm"


def minor(version: str) -> int:
    return int(version.split(".")[1])


def version_in(text: str) -> str | None:
    found = re.findall(r"v\d+\.\d+\.\d+(?:-(?:alpha|beta|rc)\.\d+)?", text)
    return found[-1] if found else None


def diff(old: list[Json], new: list[Json]) -> str:
    if old == new:
        return ""
    a, b = (yaml.safe_dump_all(d, indent=4, sort_keys=False, width=9999) for d in (old, new))
    return "".join(difflib.unified_diff(a.splitlines(True), b.splitlines(True), "a", "b"))


class Config:
    def __init__(self, data: bytes, mode: str) -> None:
        """Validates `data` for a platform's mode, as some release would. See also `check`."""
        self.text = data.decode(errors="replace")
        self.documents: list[Json] = load(data)
        decode(self.documents, NEWEST)
        self.old_refusal = ""
        try:
            real("validate", "-c", "/dev/stdin", "-m", mode, stdin=self.text)
        except Invalid as error:
            self.old_refusal = str(error)
            validation.validate(self.documents, NEWEST, mode, strict=False)
        self.main = layouts.flatten(self.documents) if main_of(self.documents) else {}
        if not self.main:
            raise Invalid("the applied machine configuration doesn't contain v1alpha1 config")
        self.control_plane = self.get("machine.type") in ("controlplane", "init")

    def check(self, talos: str) -> None:
        """What a node that runs `talos` has against it."""
        release = minor(talos)
        if release <= 12 and self.old_refusal:
            raise Invalid(self.old_refusal)
        decode(self.documents, max(release, 12))
        if release >= 13 and (found := list(validation.errors(self.documents))):
            raise Invalid("\n".join(found))
        servers = [
            "cluster.apiServer",
            "cluster.controllerManager",
            "cluster.scheduler",
        ] * self.control_plane
        for section in "machine.kubelet", *servers:
            version = version_in(self.get(f"{section}.image") or "")
            if version and not release + 18 <= minor(version) <= release + 23:
                age = "old" if minor(version) < release + 18 else "new"
                raise Invalid(
                    f"version of Kubernetes {version[1:]} is too {age} to be used"
                    f" with Talos {talos[1:]}"
                )

    def get(self, path: str) -> Any:
        return dig(self.main, *path.split("."))

    def decoded(self, path: str) -> bytes:
        return base64.b64decode(self.get(path) or "")

    def pair(self, path: str) -> Pair:
        return Pair(self.decoded(f"{path}.crt"), self.decoded(f"{path}.key"))

    def agrees(self, other: "Config", *paths: str) -> bool:
        return all(self.get(path) == other.get(path) for path in paths)

    def of_kind(self, kind: str) -> list[Json]:
        return of_kind(self.documents, kind)

    def hostname(self) -> str | None:
        names = [d.get("hostname") for d in self.of_kind("HostnameConfig")]
        return next(filter(None, [*names, self.get("machine.network.hostname")]), None)

    def shared_addresses(self) -> dict[str, str]:
        """Each virtual address, with the name of its link."""
        links = self.get("machine.network.interfaces") or []
        old = {link["vip"]["ip"]: link.get("interface") for link in links if link.get("vip")}
        return old | {d["name"]: d["link"] for d in self.of_kind("Layer2VIPConfig")}

    def api_port(self) -> int:
        return int(self.get("cluster.controlPlane.localAPIServerPort") or 6443)

    def fixed_part(self) -> Json:
        """What only a reboot can change."""
        rest = copy.deepcopy({k: v for k, v in self.main.items() if k not in ("debug", "cluster")})
        for key in LIVE_MACHINE.split():
            rest["machine"].pop(key, None)
        for key in LIVE_FEATURES.split():
            (rest["machine"].get("features") or {}).pop(key, None)
        return rest
