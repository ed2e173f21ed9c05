"""The bootstrap manifests: small objects under Talos's ids and names. A node only creates them."""

import contextlib

from machinery.documents import Invalid, dig, load

from .config import Config
from .kube import ApiError, Kube
from .lab import Json

SYSTEM = "kube-system"
MAPS = f"/api/v1/namespaces/{SYSTEM}/configmaps"
INVENTORY = "talos-bootstrap-manifests-inventory"
# 1.14's first candidate has 1.13's CoreDNS. This one is made up, so that upgrades change it.
COREDNS = {12: "v1.14.2", 13: "v1.14.6", 14: "v1.14.7"}
FLANNEL = {12: "v0.27.4", 13: "0.28.8", 14: "0.28.9"}


def core(kind: str, name: str, **rest: object) -> Json:
    return {
        "apiVersion": "v1",
        "kind": kind,
        "metadata": {"name": name, "namespace": SYSTEM},
        **rest,
    }


def workload(kind: str, name: str, app: str, container: Json, **rest: object) -> Json:
    labels = {"k8s-app": app}
    template = {
        "metadata": {"labels": labels},
        "spec": {"containers": [{"name": name, **container}]},
    }
    spec = {"selector": {"matchLabels": labels}, "template": template, **rest}
    metadata = {"name": name, "namespace": SYSTEM, "labels": labels}
    return {"apiVersion": "apps/v1", "kind": kind, "metadata": metadata, "spec": spec}


def render(config: Config, release: int) -> dict[str, list[Json]]:
    release = min(max(release, 12), 14)
    pods = ",".join(config.get("cluster.network.podSubnets") or ["10.244.0.0/16"])
    name, _, secret = (config.get("cluster.token") or "").partition(".")
    token = {
        "type": "bootstrap.kubernetes.io/token",
        "stringData": {"token-id": name, "token-secret": secret},
    }
    found = {"00-kubelet-bootstrapping-token": [core("Secret", f"bootstrap-token-{name}", **token)]}
    if config.get("cluster.network.cni.name") in (None, "flannel"):
        arguments = [
            "--ip-masq",
            "--kube-subnet-mgr",
            *(config.get("cluster.network.cni.flannel.extraArgs") or []),
        ]
        container: Json = {
            "image": f"ghcr.io/siderolabs/flannel:{FLANNEL[release]}",
            "args": arguments,
        }
        found["05-flannel"] = [
            core(
                "ConfigMap", "kube-flannel-cfg", data={"net-conf.json": f'{{"Network": "{pods}"}}'}
            ),
            workload("DaemonSet", "kube-flannel", "flannel", container),
        ]
    if not config.get("cluster.proxy.disabled"):
        flags = {"cluster-cidr": pods, "proxy-mode": config.get("cluster.proxy.mode") or "nftables"}
        flags |= config.get("cluster.proxy.extraArgs") or {}
        command = [
            "/usr/local/bin/kube-proxy",
            *(f"--{flag}={value}" for flag, value in sorted(flags.items())),
        ]
        container = {
            "image": config.get("cluster.proxy.image") or "registry.k8s.io/kube-proxy",
            "command": command,
        }
        found["10-kube-proxy"] = [workload("DaemonSet", "kube-proxy", "kube-proxy", container)]
    if not config.get("cluster.coreDNS.disabled"):
        image = (
            config.get("cluster.coreDNS.image")
            or f"registry.k8s.io/coredns/coredns:{COREDNS[release]}"
        )
        domain = config.get("cluster.network.dnsDomain") or "cluster.local"
        found["11-core-dns"] = [
            core(
                "ConfigMap", "coredns", data={"Corefile": f".:53 {{\n    kubernetes {domain}\n}}\n"}
            ),
            workload("Deployment", "coredns", "kube-dns", {"image": image}, replicas=2),
        ]
        service = {
            "selector": {"k8s-app": "kube-dns"},
            "ports": [{"name": "dns", "port": 53, "protocol": "UDP"}],
        }
        found["11-core-dns-svc"] = [core("Service", "kube-dns", spec=service)]
    for inline in config.get("cluster.inlineManifests") or []:
        with contextlib.suppress(Invalid):
            found[f"99-{inline['name']}"] = [
                d for d in load(inline.get("contents") or "") if isinstance(d, dict)
            ]
    return found


def create(kube: Kube, item: Json, listed: Json | None) -> None:
    """From 1.13 there is an inventory, and what it lists is not made again."""
    group = item.get("apiVersion", "").rpartition("/")[0]
    root = f"/{'apis' if group else 'api'}/{item.get('apiVersion')}"
    kinds = [r for r in kube.call("GET", root)["resources"] if r["kind"] == item.get("kind")]
    if not kinds:
        raise ApiError(404, f"no matches for kind {item.get('kind')}")
    namespace = (dig(item, "metadata", "namespace") or "default") if kinds[0]["namespaced"] else ""
    key = f"{namespace}_{dig(item, 'metadata', 'name')}_{group}_{item['kind']}".replace(":", "__")
    if listed is not None:
        if key in listed:
            return
        notes = (dig(item, "metadata", "annotations") or {}) | {
            "config.k8s.io/owning-inventory": INVENTORY
        }
        item = item | {"metadata": item.get("metadata", {}) | {"annotations": notes}}
    scope = f"/namespaces/{namespace}" if namespace else ""
    kube.create(f"{root}{scope}/{kinds[0]['name']}?fieldManager=talos", item)
    if listed is not None:
        kube.call("PATCH", f"{MAPS}/{INVENTORY}", {"data": {key: ""}})


def create_missing(kube: Kube, rendered: dict[str, list[Json]], release: int) -> list[str]:
    """Returns what the API server had against some of them."""
    listed, refusals = None, []
    if release >= 13:
        kube.create(MAPS, core("ConfigMap", INVENTORY))
        listed = kube.call("GET", f"{MAPS}/{INVENTORY}").get("data", {})
    items = [item for name in sorted(rendered) for item in rendered[name]]
    first = {"Namespace": 0, "CustomResourceDefinition": 1}
    for item in sorted(items, key=lambda item: first.get(item.get("kind", ""), 2)):
        try:
            create(kube, item, listed)
        except ApiError as error:
            if not 400 <= error.code < 500:
                raise
            refusals.append(str(error))
    return refusals


def run_dns(kube: Kube, deployment: Json) -> None:
    """One ready pod. It is on no node, since nothing here would replace it after a drain."""
    root, template = f"/api/v1/namespaces/{SYSTEM}", deployment["spec"]["template"]
    kube.create(f"{root}/serviceaccounts", core("ServiceAccount", "default"))
    kube.unless(404, "DELETE", f"{root}/pods/coredns?gracePeriodSeconds=0")
    metadata = {"name": "coredns", "labels": template["metadata"]["labels"]}
    kube.create(f"{root}/pods", {"metadata": metadata, "spec": template["spec"]})
    status = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
    kube.call("PATCH", f"{root}/pods/coredns/status", {"status": status})


def roll_out(kube: Kube, nodes: int) -> None:
    """No controller runs here, so Talos's workloads get the status of a finished rollout."""
    for name in "deployments/coredns", "daemonsets/kube-proxy", "daemonsets/kube-flannel":
        path = f"/apis/apps/v1/namespaces/{SYSTEM}/{name}"
        if not (item := kube.unless(404, "GET", path)):
            continue
        if item["kind"] == "Deployment":
            counts = ["replicas", "updatedReplicas", "readyReplicas", "availableReplicas"]
            status = dict.fromkeys(counts, item["spec"]["replicas"])
        else:
            counts = [f"{word}NumberScheduled" for word in ("desired", "current", "updated")]
            status = dict.fromkeys([*counts, "numberReady", "numberAvailable"], nodes)
        status["observedGeneration"] = item["metadata"]["generation"]
        if any(item["status"].get(key, 0) != value for key, value in status.items()):
            if item["kind"] == "Deployment":
                run_dns(kube, item)
            kube.unless(404, "PATCH", f"{path}/status", {"status": status})
