"""kube-apiserver, kube-controller-manager and kube-scheduler."""

import os

from . import pki, process, release
from .client import Api, Json
from .config import Config
from .credentials import Credentials
from .etcd import Etcd
from .front import API_HOST

_RBAC = "/apis/rbac.authorization.k8s.io/v1"
_SIGNERS = {
    "kube-apiserver-client": "client-ca",
    "kubelet-client": "client-ca",
    "kubelet-serving": "server-ca",
    "legacy-unknown": "client-ca",
}


def launch(config: Config, program: str, defaults: dict[str, object]) -> None:
    flags = config.component(program, defaults)
    command = [str(release.KUBE / program), f"--version={release.VERSION}", *flags]
    process.launch(command, on_line=_log if program == "kubelet" else None)


def _log(line: bytes) -> None:
    """Drops the kubelet's complaint, every ten seconds, that it cannot measure an overlay."""
    if b"cannot find filesystem info for device" not in line:
        os.write(2, line)


def start_api(etcd: Etcd, cluster: Json, api: Api, advertised: str) -> None:
    """Returns once the API is ready."""
    credentials, pair = etcd.credentials, etcd.credentials.pair
    serving, client = pair("serving-kube-apiserver"), pair("client-kube-apiserver")
    issuer = f"https://kubernetes.default.svc.{cluster['cluster-domain']}"
    launch(
        etcd.config,
        "kube-apiserver",
        {
            "bind-address": API_HOST,
            "secure-port": api.address[1],
            "permit-port-sharing": True,
            "advertise-address": advertised,
            "tls-cert-file": serving.crt,
            "tls-private-key-file": serving.key,
            "client-ca-file": pair("client-ca").crt,
            "anonymous-auth": False,
            "allow-privileged": True,
            "profiling": False,
            "authorization-mode": "Node,RBAC",
            "enable-admission-plugins": "NodeRestriction",
            "etcd-servers": etcd.local_url,
            "etcd-cafile": pair("etcd/server-ca").crt,
            "etcd-certfile": pair("etcd/client").crt,
            "etcd-keyfile": pair("etcd/client").key,
            "kubelet-certificate-authority": pair("server-ca").crt,
            "kubelet-client-certificate": client.crt,
            "kubelet-client-key": client.key,
            "kubelet-preferred-address-types": "InternalIP,ExternalIP,Hostname",
            "requestheader-client-ca-file": pair("request-header-ca").crt,
            "requestheader-allowed-names": "system:auth-proxy",
            "requestheader-username-headers": "X-Remote-User",
            "requestheader-group-headers": "X-Remote-Group",
            "service-account-issuer": issuer,
            "api-audiences": f"{issuer},k3s",
            "service-account-key-file": credentials.service_key,
            "service-account-signing-key-file": credentials.service_key,
            "service-cluster-ip-range": ",".join(cluster["service-cidr"]),
            "service-node-port-range": etcd.config.string("service-node-port-range"),
            "encryption-provider-config": credentials.encryption
            if cluster["secrets-encryption"]
            else None,
        },
    )
    process.retry("Waiting for API server to become available", lambda: api.text("/readyz"))
    process.retry("Waiting to create RBAC rules", lambda: _let_agents_read(api))


def _let_agents_read(api: Api) -> None:
    name = "system:k3s-controller"
    rule = {
        "apiGroups": ["", "discovery.k8s.io"],
        "resources": ["nodes", "endpointslices"],
        "verbs": ["get", "list", "watch"],
    }
    api.create(f"{_RBAC}/clusterroles", {"metadata": {"name": name}, "rules": [rule]})
    api.create(
        f"{_RBAC}/clusterrolebindings",
        {
            "metadata": {"name": name},
            "roleRef": {"kind": "ClusterRole", "name": name},
            "subjects": [{"kind": "User", "name": name}],
        },
    )


def start_rest(credentials: Credentials, cluster: Json, api: Api, elect: bool) -> None:
    config, pair = credentials.config, credentials.pair

    def common(name: str, port: int) -> dict[str, object]:
        path = pki.kubeconfig(
            credentials.folder / f"cred/{name}.kubeconfig",
            f"https://{API_HOST}:{api.address[1]}",
            pair("server-ca").crt,
            pair(f"client-{name}"),
        )
        serving = pair("serving-kube-apiserver")  # making one of its own would slow the start
        return {
            "kubeconfig": path,
            "authentication-kubeconfig": path,
            "authorization-kubeconfig": path,
            "bind-address": "127.0.0.1",
            "secure-port": port,
            "tls-cert-file": serving.crt,
            "tls-private-key-file": serving.key,
            "leader-elect": elect,
            "profiling": False,
        }

    if not config.on("disable-scheduler"):
        launch(config, "kube-scheduler", common("scheduler", 10259))
    if config.on("disable-controller-manager"):
        return
    launch(
        config,
        "kube-controller-manager",
        common("controller", 10257)
        | {
            # Shorter than Kubernetes's 5 s and 50 s, so that tests see a dead node sooner.
            "node-monitor-period": "1s",
            "node-monitor-grace-period": "35s",
            "allocate-node-cidrs": True,
            "cluster-cidr": ",".join(cluster["cluster-cidr"]),
            "service-cluster-ip-range": ",".join(cluster["service-cidr"]),
            "root-ca-file": pair("server-ca").crt,
            "service-account-private-key-file": credentials.service_key,
        }
        | {
            f"cluster-signing-{signer}-{kind}-file": path
            for signer, authority in _SIGNERS.items()
            for kind, path in (("cert", pair(authority).crt), ("key", pair(authority).key))
        },
    )
