"""What 1.13 and 1.14 check beyond 1.12."""

import re
from collections.abc import Iterator

from .documents import Invalid, Json, decode, dump, get, main_of, of_kind, real
from .layouts import for_1_12

SET = "is already set in v1alpha1 config"
USE = (
    "is already set in the v1alpha1 config ({}). "
    "Please remove it and use only the new {} document to avoid conflicts"
)
MIXED = (
    "config in v1alpha1 config ({}) can't be used with {} document, "
    "please remove it to avoid conflicts"
)
NODE = """machine.nodeAnnotations machine.nodeLabels machine.nodeTaints machine.kubelet.nodeIP
    machine.kubelet.registerWithFQDN machine.kubelet.skipNodeRegistration
    cluster.allowSchedulingOnControlPlanes"""
# A kind, the field that it cannot stand beside, and the complaint, which may name both.
CONFLICTS = [
    *(("KubeNodeConfig", path, f"{{}} {SET}") for path in NODE.split()),
    ("KubeletConfig", "machine.kubelet", f"kubelet config {SET} ({{}})"),
    (
        "UnattendedInstallConfig",
        "machine.install",
        "{1} config is incompatible with v1alpha1 config ({0})",
    ),
    ("KubeAPIServerConfig", "cluster.apiServer", f"kube-apiserver config {SET} ({{}})"),
    (
        "KubeAPIServerConfig",
        "cluster.controlPlane.localAPIServerPort",
        f"kube-apiserver API port {SET} ({{}})",
    ),
    (
        "KubeAdmissionControlConfig",
        "cluster.apiServer.admissionControl",
        f"admission control plugin config {SET}",
    ),
    ("KubeAuditPolicyConfig", "cluster.apiServer.auditPolicy", f"audit policy config {SET}"),
    ("KubeClusterConfig", "cluster.controlPlane.endpoint", f"cluster endpoint {USE}"),
    ("KubeClusterConfig", "cluster.clusterName", f"cluster name {USE}"),
    (
        "KubeNetworkConfig",
        "cluster.network",
        "cluster network config " + USE.replace("({})", "(.machine{})"),
    ),
    (
        "KubeFlannelCNIConfig",
        "cluster.network",
        "cluster network " + MIXED.replace("({})", "(.machine{})"),
    ),
    ("KubeProxyConfig", "cluster.proxy", "cluster proxy " + MIXED.replace("({})", "(.machine{})")),
    *(
        (kind, f"{section}.{key}", f"{program} config {SET} (.{section.lower()}.{key})")
        for section in ("cluster", "machine.controlPlane")
        for kind, key, program in (
            ("KubeControllerManagerConfig", "controllerManager", "kube-controller-manager"),
            ("KubeSchedulerConfig", "scheduler", "kube-scheduler"),
        )
    ),
    ("KubeCoreDNSConfig", "cluster.coreDNS", f"CoreDNS config {SET} ({{}})"),
    ("KubeTalosAPIAccessConfig", "machine.features.kubernetesTalosAPIAccess", f"{{}} {SET}"),
    ("KubePrismConfig", "machine.features.kubePrism", f"KubePrism config {SET} ({{}})"),
    ("KubeAPIServerCAConfig", "cluster.ca", f"kube-apiserver CA {SET} ({{}})"),
    ("KubeServiceAccountConfig", "cluster.serviceAccount", f"service account {SET} ({{}})"),
    (
        "KubeAggregatorCAConfig",
        "cluster.aggregatorCA",
        f"kube-apiserver aggregator CA {SET} ({{}})",
    ),
]
CONTROL_PLANE = """AggregatorCA AdmissionControl AuditPolicy Authentication Authorizer
    EtcdEncryption ServiceAccount APIServer ControllerManager Scheduler Proxy
    FlannelCNI CoreDNS TalosAPIAccess"""
REQUIRED = {
    "KubeletConfig": "image",
    "KubeAPIServerConfig": "image",
    "UnattendedInstallConfig": "provisioning.diskSelector.match",
}
RESERVED = {
    "KubeAuthenticationConfig": ("anonymous-auth", "oidc-", "authentication-config"),
    "KubeAuthorizationConfig": (
        "authorization-config",
        "authorization-mode",
        "authorization-webhook-",
    ),
}
DEPRECATED = {
    "files": "use dedicated configuration documents instead",
    "baseRuntimeSpecOverrides": "use a CRIBaseRuntimeSpecConfig document instead",
}


def errors(documents: list[Json]) -> Iterator[str]:
    main = main_of(documents)
    for kind, path, complaint in CONFLICTS:
        if of_kind(documents, kind) and get(main, path) is not None:
            yield complaint.format(f".{path}", kind)
    misplaced = [
        f"Kube{name}Config"
        for name in CONTROL_PLANE.split()
        if of_kind(documents, f"Kube{name}Config")
    ]
    if misplaced and get(main, "machine.type") == "worker":
        kinds = " ".join(sorted(misplaced))
        yield f"the following document kinds are only allowed on control plane machines: [{kinds}]"
    dns = get(main, "machine.features.hostDNS") or {}
    if dns.get("forwardKubeDNSToHost") and not dns.get("enabled"):
        yield (
            "feature hostDNS.forwardKubeDNSToHost requires hostDNS.enabled to be true"
            " (.machine.features.hostDNS)"
        )
    seen = set()
    for document in documents:
        kind, name = document.get("kind", ""), document.get("name", "")
        if (kind, name) in seen:
            yield f"duplicate document: {kind}/{name}"
        seen.add((kind, name))
        if kind in REQUIRED and not get(document, REQUIRED[kind]):
            yield f"{kind}: {REQUIRED[kind]} is required"
        named = kind in ("KubeStaticPodConfig", "KubeInlineManifestConfig")
        if named and not re.fullmatch(r"[a-z0-9]([-a-z0-9.]*[a-z0-9])?", str(name)):
            yield f'{kind}: name "{name}" is not a valid DNS-1123 name'
        for flag in (document.get("extraArgs") or {}) if kind == "KubeAPIServerConfig" else ():
            for instead in (
                instead for instead, prefixes in RESERVED.items() if flag.startswith(prefixes)
            ):
                yield f'kube-apiserver extra argument "{flag}" is not allowed: use {instead}'


def validate(documents: list[Json], release: int, mode: str, strict: bool) -> list[str]:
    """For a release from 1.13 on. Returns the warnings."""
    decode(documents, release)
    main = main_of(documents)
    warnings = [
        f".machine.{key} is deprecated; {advice}"
        for key, advice in DEPRECATED.items()
        if release >= 14 and get(main, f"machine.{key}")
    ]
    if found := [*errors(documents), *(f"warning: {text}" for text in warnings if strict)]:
        count = "1 error" if len(found) == 1 else f"{len(found)} errors"
        raise Invalid(f"{count} occurred:\n" + "".join(f"\t* {text}\n" for text in found))
    real(
        "validate",
        "-c",
        "/dev/stdin",
        "-m",
        mode,
        f"--strict={strict}",
        stdin=dump(for_1_12(documents)),
    )
    return warnings
