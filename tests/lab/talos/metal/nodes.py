"""What kubelets and controllers would write into a workload cluster."""

from dataclasses import dataclass
from datetime import UTC, datetime

from . import etcd, lab, pods
from .config import Config, version_in
from .host import Host, hosts
from .kube import Kube
from .lab import Json

NODES = "/api/v1/nodes"
LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases"
ROLE = "node-role.kubernetes.io/control-plane"


@dataclass(frozen=True)
class Kubelet:
    """A running host, as it was at one moment."""

    host: Host
    name: str
    boot_id: str
    talos: str
    config: Config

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


def register(kube: Kube, new: Kubelet, old: Kubelet | None) -> None:
    path = f"{NODES}/{new.name}"
    # A kubelet makes its Node only when it starts, so a deleted one stays away until then.
    if not (
        old and old.boot_id == new.boot_id and old.config.agrees(new.config, "machine.kubelet")
    ):
        first = new.config.get("machine.kubelet.extraConfig.registerWithTaints")
        kube.create(NODES, {"metadata": {"name": new.name}, "spec": {"taints": first}})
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


def make_proxy(kube: Kube, config: Config) -> None:
    """As in Talos, a later change of the configuration does not update it."""
    if config.get("cluster.proxy.disabled"):
        return
    labels = {"k8s-app": "kube-proxy", "tier": "node"}
    image = config.get("cluster.proxy.image") or "registry.k8s.io/kube-proxy"
    pod = {"containers": [{"name": "kube-proxy", "image": image}]}
    template = {"metadata": {"labels": labels}, "spec": pod}
    kube.create(
        "/apis/apps/v1/namespaces/kube-system/daemonsets",
        {
            "metadata": {"name": "kube-proxy", "labels": labels},
            "spec": {"selector": {"matchLabels": labels}, "template": template},
        },
    )


class Nodes:
    def __init__(self, cluster: etcd.Cluster) -> None:
        make_proxy(cluster.kube, cluster.config)
        self.cluster = cluster
        self.known: dict[str, Kubelet] = {}
        self.up: dict[str, float] = {}  # when each Lease is next renewed

    def tick(self) -> None:
        kube = self.cluster.kube
        with lab.lock:
            running = {
                h.hostname: Kubelet(h, h.hostname, h.boot_id, h.disk.version, h.config)
                for h in hosts.values()
                if h.disk and h.config and etcd.reachable(h) is self.cluster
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
                register(kube, kubelet, self.known.get(name))
                if kubelet.config.control_plane:
                    pods.mirror(kube, name, kubelet.config)
                self.known[name] = kubelet


watched: dict[int, Nodes] = {}


def tick() -> None:
    with lab.lock:
        serving = [cluster for cluster in etcd.clusters if cluster.serving()]
    for cluster in serving:
        if cluster.number not in watched:
            watched[cluster.number] = Nodes(cluster)
        watched[cluster.number].tick()
