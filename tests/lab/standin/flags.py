"""The flags of K3s's commands, as its documentation lists them."""

from typing import Literal

Kind = Literal["string", "list", "bool", "int"]


def _table(strings: str, lists: str = "", bools: str = "", ints: str = "") -> dict[str, Kind]:
    groups: dict[Kind, str] = {"string": strings, "list": lists, "bool": bools, "int": ints}
    return {name: kind for kind, names in groups.items() for name in names.split()}


_COMMON = _table("config log data-dir node-name token", bools="debug alsologtostderr")

AGENT = _COMMON | _table(
    """vmodule token-file server bind-address image-credential-provider-bin-dir
    image-credential-provider-config container-runtime-endpoint default-runtime
    image-service-endpoint pause-image snapshotter private-registry resolv-conf flannel-iface
    flannel-conf flannel-cni-conf vpn-auth vpn-auth-file""",
    """node-label node-taint node-ip node-external-ip node-internal-dns node-external-dns
    kubelet-arg kube-proxy-arg airgap-extra-registry""",
    """with-node-id docker disable-default-registry-endpoint nonroot-devices selinux rootless
    protect-kernel-defaults enable-pprof prefer-bundled-bin""",
    "v lb-server-port",
)

_STORAGE = _table(
    """etcd-snapshot-dir etcd-s3-endpoint etcd-s3-endpoint-ca etcd-s3-access-key
    etcd-s3-secret-key etcd-s3-session-token etcd-s3-bucket etcd-s3-bucket-lookup-type
    etcd-s3-region etcd-s3-folder etcd-s3-proxy etcd-s3-config-secret etcd-s3-timeout""",
    bools="etcd-snapshot-compress etcd-s3 etcd-s3-skip-ssl-verify etcd-s3-insecure",
    ints="etcd-snapshot-retention etcd-s3-retention",
)

SERVER = (
    AGENT
    | _STORAGE
    | _table(
        """advertise-address service-node-port-range cluster-domain flannel-backend
    egress-selector-mode servicelb-namespace write-kubeconfig write-kubeconfig-mode
    write-kubeconfig-group helm-job-image agent-token agent-token-file
    cluster-reset-restore-path datastore-endpoint datastore-cafile datastore-certfile
    datastore-keyfile etcd-snapshot-name etcd-snapshot-schedule-cron
    etcd-snapshot-reconcile-interval default-local-storage-path system-default-registry
    secrets-encryption-provider""",
        """tls-san cluster-cidr service-cidr cluster-dns disable etcd-arg kube-apiserver-arg
    kube-controller-manager-arg kube-scheduler-arg kube-cloud-controller-manager-arg""",
        """tls-san-security flannel-ipv6-masq flannel-external-ip cluster-init cluster-reset
    etcd-expose-metrics etcd-disable-snapshots disable-scheduler disable-cloud-controller
    disable-kube-proxy disable-network-policy disable-helm-controller disable-agent
    disable-apiserver disable-controller-manager disable-etcd embedded-registry
    supervisor-metrics secrets-encryption""",
        "https-listen-port advertise-port",
    )
)

SNAPSHOT = _COMMON | _STORAGE | _table("name output etcd-server etcd-token")

COMMANDS = {
    "server": SERVER,
    "agent": AGENT,
    "etcd-snapshot": SNAPSHOT,
    "token": _table("data-dir kubeconfig token server new-token"),
    "certificate": _table("config log data-dir", "service", "debug alsologtostderr"),
}

ALIASES = {
    "c": "config",
    "d": "data-dir",
    "i": "node-ip",
    "l": "log",
    "o": "write-kubeconfig",
    "s": "server",
    "t": "token",
}

SNAPSHOT_ALIASES = {
    "c": "config",
    "d": "data-dir",
    "o": "output",
    "s": "etcd-server",
    "t": "etcd-token",
    "dir": "etcd-snapshot-dir",
    "snapshot-compress": "etcd-snapshot-compress",
    "snapshot-retention": "etcd-snapshot-retention",
} | {name.removeprefix("etcd-"): name for name in _STORAGE if name.startswith("etcd-s3")}

ENVIRONMENT = {
    "K3S_URL": "server",
    "AWS_ACCESS_KEY_ID": "etcd-s3-access-key",
    "AWS_SECRET_ACCESS_KEY": "etcd-s3-secret-key",
    "K3S_KUBECONFIG_OUTPUT": "write-kubeconfig",
    "K3S_KUBECONFIG_MODE": "write-kubeconfig-mode",
} | {
    "K3S_" + name.upper().replace("-", "_"): name
    for name in [
        "token",
        "token-file",
        "agent-token",
        "agent-token-file",
        "data-dir",
        "node-name",
        "cluster-init",
        "cluster-reset",
        "datastore-endpoint",
        "resolv-conf",
        "selinux",
        "debug",
        "vpn-auth",
        "vpn-auth-file",
    ]
}

SECRET = {"token", "agent-token", "datastore-endpoint", "etcd-s3-access-key", "etcd-s3-secret-key"}

# Ignoring these would let a test pass without the behaviour that it asked for.
UNSUPPORTED_S3 = ["etcd-s3-config-secret", "etcd-s3-proxy", "etcd-s3-session-token"]
UNSUPPORTED = [
    "rootless",
    "vpn-auth",
    "vpn-auth-file",
    "container-runtime-endpoint",
    "datastore-endpoint",
]
