"""The mirror pods of a control plane's static pods."""

import functools
import hashlib
import json
import re
import subprocess

from . import lab
from .config import Config
from .kube import Kube

PODS = "/api/v1/namespaces/kube-system/pods"
SECTIONS = {
    "kube-apiserver": "cluster.apiServer",
    "kube-controller-manager": "cluster.controllerManager",
    "kube-scheduler": "cluster.scheduler",
}


@functools.cache
def apiserver_flags() -> set[str]:
    command = [str(lab.BIN / "kube-apiserver"), "--help"]
    text = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return set(re.findall(r"--([a-z0-9-]+)", text))


def mirror(kube: Kube, node: str, config: Config) -> None:
    """An API server with a flag that the real one lacks never gets ready."""
    for program, section in SECTIONS.items():
        settings, name = config.get(section) or {}, f"{program}-{node}"
        digest = hashlib.sha256(json.dumps(settings).encode()).hexdigest()
        notes = {f"kubernetes.io/config.{key}": digest for key in ("hash", "mirror")}
        old = kube.unless(404, "GET", f"{PODS}/{name}")
        if old and old["metadata"]["annotations"] == notes and old["status"].get("conditions"):
            continue
        kube.unless(404, "DELETE", f"{PODS}/{name}?gracePeriodSeconds=0")
        container = {"name": program, "image": settings.get("image") or program}
        spec = {"nodeName": node, "containers": [container]}
        kube.create(PODS, {"metadata": {"name": name, "annotations": notes}, "spec": spec})
        flags = settings.get("extraArgs") or {}
        works = program != "kube-apiserver" or not flags or flags.keys() <= apiserver_flags()
        status = {"phase": "Running", "conditions": [{"type": "Ready", "status": str(works)}]}
        kube.call("PATCH", f"{PODS}/{name}/status", {"status": status})
