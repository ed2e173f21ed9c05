"""Machine configuration: reading, validating and comparing it."""

import base64
import copy
import difflib
import re
import subprocess
import tempfile
from typing import Any

import yaml

from . import lab
from .lab import Json, dig
from .pki import Pair

# What changes without a reboot, besides `debug`, `cluster` and all other documents.
LIVE_MACHINE = """acceptedCAs ca certSANs controlPlane install kernel kubelet logging network
    nodeAnnotations nodeLabels nodeTaints pods registries seccompProfiles sysctls sysfs time"""
LIVE_FEATURES = "hostDNS imageCache kubePrism kubernetesTalosAPIAccess nodeAddressSortAlgorithm"


class Invalid(Exception):
    pass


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
        """Has the real talosctl validate `data` for a platform's mode."""
        with tempfile.NamedTemporaryFile(dir=lab.STATE) as file:
            file.write(data)
            file.flush()
            command = [str(lab.BIN / "talosctl"), "validate", "-c", file.name, "-m", mode]
            command.append("--strict")
            result = subprocess.run(command, capture_output=True, text=True, check=False)
        if result.returncode:
            raise Invalid(result.stderr.removesuffix("\n"))
        self.text = data.decode()
        self.documents: list[Json] = [d for d in yaml.load_all(data, yaml.CSafeLoader) if d]
        self.main: Json = next((d for d in self.documents if "kind" not in d), {})
        if not self.main:
            raise Invalid("the applied machine configuration doesn't contain v1alpha1 config")
        self.control_plane = self.get("machine.type") in ("controlplane", "init")

    def get(self, path: str) -> Any:
        return dig(self.main, *path.split("."))

    def decoded(self, path: str) -> bytes:
        return base64.b64decode(self.get(path) or "")

    def pair(self, path: str) -> Pair:
        return Pair(self.decoded(f"{path}.crt"), self.decoded(f"{path}.key"))

    def agrees(self, other: "Config", *paths: str) -> bool:
        return all(self.get(path) == other.get(path) for path in paths)

    def of_kind(self, kind: str) -> list[Json]:
        return [d for d in self.documents if d.get("kind") == kind]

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
