"""What kubelets and controllers would write into a workload cluster."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime

from machinery.layouts import ROLE

from . import etcd, lab, manifests, pods
from .config import Config, minor, version_in
from .host import Host, hosts
from .kube import Kube
from .lab import Json

NODES = "/api/v1/nodes"
LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases"


@dataclass(frozen=True)
class Kubelet:
    """A running host, as it was at one moment."""

    host: Host
    name: str
    boot_id: str
    talos: str
    config: Config
    restarts: int

    def run(self) -> object:
        """What changes whenever the kubelet starts anew."""
        return self.name, self.boot_id, self.restarts, self.config.get("machine.kubelet")

    def labels(self) -> Json:
        own = {"hostname": self.name, "os": "linux", "arch": "amd64"}
        labels = {f"kubernetes.io/{key}": value for key, value in own.items()}
        labels |= {ROLE: ""} if self.config.control_plane else {}
        return labels | {
            k: str(v) for k, v in (self.config.get("machine.nodeLabels") or {}).items()
        }

    def taints(self) -> list[Json]:
        taints = dict(self.config.get("machine.nodeTaints") or {})
        allowed = self.config.get("cluster.allowSchedulingOnControlPlanes")
        if self.config.control_plane and not allowed:
            taints[ROLE] = "NoSchedule"
        parts = {key: text.rpartition(":") for key, text in taints.items()}
        return [{"key": key, "value": p[0], "effect": p[2]} for key, p in parts.items()]

    def status(self) -> Json:
        return {
            "addresses": [
                {"type": "InternalIP", "address": self.host.address},
                {"type": "Hostname", "address": self.name},
            ],
            "nodeInfo": {
                "kubeletVersion": version_in(self.config.get("machine.kubelet.image") or ""),
                "osImage": f"Talos ({self.talos})",
                "bootID": self.boot_id,
                "systemUUID": self.host.uuid,
                "operatingSystem": "linux",
                "architecture": "amd64",
            },
            "conditions": [ready("True", "KubeletReady")],
        }


def ready(status: str, reason: str) -> Json:
    now = datetime.now(UTC).strftime("%FT%TZ")
    times = {"lastHeartbeatTime": now, "lastTransitionTime": now}
    return {"type": "Ready", "status": status, "reason": reason, **times}


def version_of(config: Config, section: str) -> list[int]:
    return [
        int(part)
        for part in re.findall(r"\d+", version_in(config.get(f"{section}.image") or "") or "")[:3]
    ]


def check_skew(kubelet: Kubelet, running: list[Kubelet]) -> None:
    own = version_of(kubelet.config, "machine.kubelet")
    servers = [other for other in running if other.config.control_plane]
    if older := [
        other.host.name
        for other in servers
        if [] < version_of(other.config, "cluster.apiServer") < own
    ]:
        kubelet.host.event(
            "kubelet-newer-than-api", kubelet="v" + ".".join(map(str, own)), servers=older
        )


runs: dict[str, object] = {}  # of each host's kubelet. A restored cluster does not start them anew.


def register(kube: Kube, new: Kubelet, old: Kubelet | None) -> None:
    path = f"{NODES}/{new.name}"
    # A kubelet makes its Node only when it starts, so a deleted one stays away until then.
    if runs.get(new.host.name) != new.run():
        first = new.config.get("machine.kubelet.extraConfig.registerWithTaints")
        kube.create(NODES, {"metadata": {"name": new.name}, "spec": {"taints": first}})
        runs[new.host.name] = new.run()
    if not (node := kube.unless(404, "GET", path)):
        return
    ours = {taint["key"] for taint in new.taints() + (old.taints() if old else [])}
    kept = [taint for taint in node["spec"].get("taints", []) if taint["key"] not in ours]
    metadata = {
        "resourceVersion": node["metadata"]["resourceVersion"],
        "labels": dict.fromkeys(old.labels() if old else []) | new.labels(),
    }
    kube.call("PATCH", path, {"metadata": metadata, "spec": {"taints": kept + new.taints()}})
    kube.call("PATCH", f"{path}/status", {"status": new.status()})


def renew(kube: Kube, name: str) -> None:
    now = datetime.now(UTC).strftime("%FT%T.%fZ")
    spec = {"holderIdentity": name, "leaseDurationSeconds": 40, "renewTime": now}
    if not kube.unless(404, "PATCH", f"{LEASES}/{name}", {"spec": spec}):
        kube.create(LEASES, {"metadata": {"name": name}, "spec": spec})


class Nodes:
    def __init__(self, cluster: etcd.Cluster) -> None:
        self.rendered: dict[str, object] = {}
        self.next_rollout = 0.0
        self.cluster = cluster
        self.known: dict[str, Kubelet] = {}
        self.up: dict[str, float] = {}  # when each Lease is next renewed

    def tick(self) -> None:
        kube = self.cluster.kube
        with lab.lock:
            running = {
                h.nodename: Kubelet(
                    h, h.nodename, h.boot_id, h.disk.version, h.config, h.kubelet_restarts
                )
                for h in hosts.values()
                if h.disk and h.config and h.up and etcd.reachable(h) is self.cluster
            }
        for name in self.up.keys() - running.keys():
            status = {"conditions": [ready("Unknown", "NodeStatusUnknown")]}
            kube.unless(404, "PATCH", f"{NODES}/{name}/status", {"status": status})
            del self.up[name]
        for name, kubelet in running.items():
            if lab.passed(self.up.get(name, 0)):
                renew(kube, name)
                self.up[name] = lab.later(0) + 1.5
            if self.known.get(name) != kubelet:
                if runs.get(kubelet.host.name) != kubelet.run():
                    check_skew(kubelet, list(running.values()))
                if kubelet.config.control_plane:
                    self.create_manifests(kubelet)
                register(kube, kubelet, self.known.get(name))
                if kubelet.config.control_plane:
                    pods.mirror(kube, name, kubelet.config)
                self.known[name] = kubelet
        if lab.passed(self.next_rollout):
            manifests.roll_out(kube, len(running))
            self.next_rollout = lab.later(0) + 1

    def create_manifests(self, server: Kubelet) -> None:
        rendered = manifests.render(server.config, minor(server.talos))
        if self.rendered.get(server.name) != (server.boot_id, rendered):
            for reason in manifests.create_missing(
                self.cluster.kube, rendered, minor(server.talos)
            ):
                server.host.event("manifest-refused", reason=reason)
            self.rendered[server.name] = (server.boot_id, rendered)
            manifests.roll_out(self.cluster.kube, len(self.up))


watched: dict[int, Nodes] = {}


def tick() -> None:
    with lab.lock:
        serving = [cluster for cluster in etcd.clusters if cluster.serving()]
    for cluster in serving:
        if cluster.number not in watched:
            watched[cluster.number] = Nodes(cluster)
        watched[cluster.number].tick()
