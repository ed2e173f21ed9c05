"""The two layouts of a configuration: the fields of v1alpha1, and the documents of 1.14."""

import base64
import copy
from typing import Any

from .documents import NEWEST, Json, as_known, fields, get, main_of, of_kind, put

ROLE = "node-role.kubernetes.io/control-plane"
# The directories that a newer Talos can give a partition of their own.
PROMOTABLE = ("ETCD", "CRI", "KUBELET", "LOG")
POD = ("image", "extraArgs", "env", "resources")
# For each kind, where v1alpha1 has its fields.
MOVED: dict[str, dict[str, str]] = {
    "DiscoveryIdentityConfig": {"clusterID": "cluster.id", "clusterSecret": "cluster.secret"},
    "UnattendedInstallConfig": {"installer.image": "machine.install.image"},
    "KubeClusterConfig": {
        "clusterName": "cluster.clusterName",
        "endpoint": "cluster.controlPlane.endpoint",
    },
    "KubeNodeConfig": {
        **{
            key: f"machine.kubelet.{key}"
            for key in ("nodeIP", "registerWithFQDN", "skipNodeRegistration")
        },
        **{key: f"machine.node{key.title()}" for key in ("labels", "annotations", "taints")},
    },
    "KubeletConfig": {
        **{key: f"machine.kubelet.{key}" for key in ("image", "extraArgs", "clusterDNS")},
        "config": "machine.kubelet.extraConfig",
    },
    "KubeNetworkConfig": {
        key: f"cluster.network.{key}" for key in ("dnsDomain", "podSubnets", "serviceSubnets")
    },
    "KubeAuditPolicyConfig": {"configuration": "cluster.apiServer.auditPolicy"},
    "KubeAPIServerConfig": {
        **{key: f"cluster.apiServer.{key}" for key in POD},
        "certExtraSANs": "cluster.apiServer.certSANs",
        "apiPort": "cluster.controlPlane.localAPIServerPort",
    },
    "KubeControllerManagerConfig": {key: f"cluster.controllerManager.{key}" for key in POD},
    "KubeSchedulerConfig": {key: f"cluster.scheduler.{key}" for key in (*POD, "config")},
    "KubeProxyConfig": {key: f"cluster.proxy.{key}" for key in ("image", "extraArgs", "mode")},
    "KubeCoreDNSConfig": {"image": "cluster.coreDNS.image"},
    "KubeFlannelCNIConfig": {"extraArgs": "cluster.network.cni.flannel.extraArgs"},
    "KubeTalosAPIAccessConfig": {
        key: f"machine.features.kubernetesTalosAPIAccess.{key}"
        for key in ("allowedRoles", "allowedKubernetesNamespaces")
    },
}
SWITCHED = {
    "KubeProxyConfig": "cluster.proxy",
    "KubeCoreDNSConfig": "cluster.coreDNS",
    "KubeSchedulerConfig": "machine.controlPlane.scheduler",
    "KubeControllerManagerConfig": "machine.controlPlane.controllerManager",
}
AUTHORITIES = {
    "KubeAPIServerCAConfig": "cluster.ca",
    "KubeAggregatorCAConfig": "cluster.aggregatorCA",
}


def b64(text: str | None) -> str:
    return base64.b64encode((text or "").encode()).decode()


def append(main: Json, path: str, item: Any) -> None:
    put(main, path, [*(get(main, path) or []), item])


def fold(main: Json, document: Json) -> None:
    kind = document.get("kind", "")
    for new, old in MOVED.get(kind, {}).items():
        if value := get(document, new):
            put(main, old, copy.deepcopy(value))
    if kind in SWITCHED and document.get("enabled") is False:
        put(main, f"{SWITCHED[kind]}.disabled", True)
    if kind in AUTHORITIES:
        pair = document.get("issuingCA") or {"cert": (document.get("acceptedCAs") or [""])[0]}
        put(main, AUTHORITIES[kind], {"crt": b64(pair.get("cert")), "key": b64(pair.get("key"))})
    match kind:
        case "UnattendedInstallConfig":
            quoted = (
                (get(document, "provisioning.diskSelector.match") or "")
                .replace("'", '"')
                .split('"')
            )
            put(
                main,
                "machine.install.disk",
                next((q for q in quoted if q.startswith("/dev/")), "/dev/sda"),
            )
            put(main, "machine.install.grubUseUKICmdline", True)
        case "KubeNodeConfig":
            put(
                main,
                "cluster.allowSchedulingOnControlPlanes",
                ROLE not in (document.get("taints") or {}),
            )
        case "KubeServiceAccountConfig":
            put(main, "cluster.serviceAccount.key", b64(get(document, "issuer.privateKey")))
        case "KubeEtcdEncryptionConfig":
            providers = [
                p for r in get(document, "config.resources") or [] for p in r.get("providers", [])
            ]
            for key in [
                key for provider in providers for key in get(provider, "secretbox.keys") or []
            ][:1]:
                put(main, "cluster.secretboxEncryptionSecret", key["secret"])
        case "KubeTalosAPIAccessConfig":
            put(main, "machine.features.kubernetesTalosAPIAccess.enabled", True)
        case "KubeInlineManifestConfig":
            append(
                main,
                "cluster.inlineManifests",
                {"name": document.get("name"), "contents": document.get("manifest")},
            )
        case "KubeStaticPodConfig":
            append(main, "machine.pods", document.get("pod"))


def flatten(documents: list[Json]) -> Json:
    """A v1alpha1 document that also says what the documents of 1.14 say."""
    main = copy.deepcopy(main_of(documents))
    for document in documents:
        fold(main, document)
    if of_kind(documents, "KubeNetworkConfig"):
        put(
            main,
            "cluster.network.cni.name",
            "flannel" if of_kind(documents, "KubeFlannelCNIConfig") else "none",
        )
    return main


def for_1_12(documents: list[Json]) -> list[Json]:
    """As much of a configuration as talosctl 1.12 can judge."""
    main = flatten(documents)
    for section in (
        "machine.kubelet",
        *(f"cluster.{s}" for s in ("apiServer", "controllerManager", "scheduler", "proxy")),
    ):
        arguments = get(main, f"{section}.extraArgs") or {}
        arguments.update(
            {k: ",".join(map(str, v)) for k, v in arguments.items() if isinstance(v, list)}
        )
    kept = [main] if main else []
    for document in documents:
        kind = document.get("kind")
        if kind == "VolumeConfig" and document.get("name") in PROMOTABLE:
            continue
        if kind in fields(12):
            kept.append(as_known(document, 12))
        elif kind and kind not in fields(NEWEST):
            kept.append(document)
    return kept


def spread(documents: list[Json], disk: str) -> list[Json]:
    """What `gen config` writes for v1.14, from what it writes for v1.12."""
    old = main_of(documents)
    server = get(old, "machine.type") != "worker"

    def pem(path: str) -> str:
        return base64.b64decode(get(old, path)).decode()

    def issuing(path: str) -> Json:
        return {"issuingCA": {"cert": pem(f"{path}.crt"), "key": pem(f"{path}.key")}}

    def new(kind: str, **rest: Any) -> Json:
        document = {"apiVersion": "v1alpha1", "kind": kind}
        for field, path in MOVED.get(kind, {}).items():
            if value := get(old, path):
                put(document, field, value)
        return document | rest

    machine = {key: old["machine"][key] for key in ("type", "token", "ca", "certSANs")}
    main = {key: old[key] for key in ("version", "debug", "persist")}
    main["machine"] = machine | {"features": {"diskQuotaSupport": True}}
    main["cluster"] = {
        key: old["cluster"][key] for key in ("token", "etcd") if key in old["cluster"]
    }
    provisioning = {"diskSelector": {"match": f'disk.dev_path == "{disk}"'}, "wipe": False}
    node = {
        "labels": {ROLE: "", **(get(old, "machine.nodeLabels") or {})},
        "taints": {ROLE: "NoSchedule"},
    }
    common = [
        main,
        new("DiscoveryServiceConfig", name="default", endpoint="https://discovery.talos.dev/"),
        new("DiscoveryIdentityConfig"),
        *([new("UnattendedInstallConfig", provisioning=provisioning)] if disk else []),
        new("ResolverConfig", hostDNS={"enabled": True, "forwardKubeDNSToHost": True}),
        new("VolumeConfig", name="EPHEMERAL", mount={"secure": True}),
        new("FilesystemTrimConfig", interval="168h0m0s"),
        new("SecurityProfileConfig", workloadIsolation=True),
        *(d for d in documents if d is not old),
        new("KubeClusterConfig"),
        new("KubeNodeConfig", nodeIP={}, **(node if server else {})),
        new("KubeletConfig", config={}, defaultRuntimeSeccompProfileEnabled=True),
        new("KubeNetworkConfig"),
        new(
            "KubeAPIServerCAConfig",
            **(issuing("cluster.ca") if server else {"acceptedCAs": [pem("cluster.ca.crt")]}),
        ),
        new("KubePrismConfig", port=7445),
    ]
    if not server:
        return common
    anonymous = {
        "conditions": [{"path": f"/{path}z"} for path in ("live", "ready", "health")],
        "enabled": True,
    }
    secretbox = {
        "keys": [{"name": "key2", "secret": get(old, "cluster.secretboxEncryptionSecret")}]
    }
    encrypted = {"providers": [{"secretbox": secretbox}], "resources": ["secrets"]}
    issuer = {
        "privateKey": pem("cluster.serviceAccount.key"),
        "issuerURL": get(old, "cluster.controlPlane.endpoint"),
    }
    return [
        *common,
        new("KubeAggregatorCAConfig", **issuing("cluster.aggregatorCA")),
        *(
            new("KubeAdmissionControlConfig", **plugin)
            for plugin in get(old, "cluster.apiServer.admissionControl")
        ),
        new("KubeAuditPolicyConfig"),
        new("KubeAuthenticationConfig", configuration={"anonymous": anonymous, "jwt": []}),
        new("KubeAuthorizerConfig", name="node", type="Node"),
        new("KubeAuthorizerConfig", name="rbac", type="RBAC"),
        new("KubeEtcdEncryptionConfig", config={"resources": [encrypted]}),
        new("KubeServiceAccountConfig", issuer=issuer),
        new("KubeAPIServerConfig"),
        new("KubeControllerManagerConfig"),
        new("KubeSchedulerConfig", config={}),
        new("KubeProxyConfig", config={}),
        new("KubeFlannelCNIConfig", backendType="vxlan", backendPort=4789),
        new("KubeCoreDNSConfig", enabled=True),
    ]
