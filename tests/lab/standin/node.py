"""What servers and agents both run: containerd, the kubelet, kube-proxy and the pod network."""

import base64
import hashlib
import json
import os
import shutil
from pathlib import Path

from . import files, flags, pki, process, release, runtime
from .client import Address, Api, Json, join
from .config import Config
from .controlplane import launch
from .flannel import Flannel
from .host import Host, node_password
from .log import Fatal
from .pki import Pair


def _configuration_notes(config: Config) -> dict[str, str]:
    """How the node was started, without its secrets."""

    def shown(name: str | None, value: str) -> str:
        return "********" if name in flags.SECRET else value

    given = [p for w in config.words for p in (w.split("=", 1) if w[:2] == "--" else [w])]
    names = ["token" if word == "-t" else word[2:] if word[:2] == "--" else "" for word in given]
    words = [shown(name, word) for name, word in zip(["", *names], given)]
    variables = {
        k: shown(flags.ENVIRONMENT.get(k), v) for k, v in os.environ.items() if k[:4] == "K3S_"
    }
    args, env = (json.dumps(v, separators=(",", ":"), sort_keys=True) for v in (words, variables))
    digest = base64.b32encode(hashlib.sha256((args + env).encode()).digest()).decode()
    return {"k3s.io/node-args": args, "k3s.io/node-env": env, "k3s.io/node-config-hash": digest}


def _taint(text: str) -> Json:
    pair, _, effect = text.partition(":")
    key, _, value = pair.partition("=")
    if effect not in ("NoSchedule", "PreferNoSchedule", "NoExecute"):
        raise Fatal(f"failed to parse node taints: invalid taint spec: {text}")
    return {"key": key, "value": value, "effect": effect}


def _copy_drop_ins(config: Config, folder: Path) -> None:
    """Copies in what kubelet-arg names. Nothing in FOLDER is ever removed."""
    given = dict(x.removeprefix("--").partition("=")[::2] for x in config.values("kubelet-arg"))
    outside = {key: path for key, path in given.items() if not path.startswith(str(folder))}
    if "config" in outside:
        shutil.copyfile(outside["config"], folder / "10-cli-config.conf")
    if "config-dir" in outside:
        shutil.copytree(outside["config-dir"], folder / "20-cli-config-dir", dirs_exist_ok=True)


class Node:
    def __init__(self, config: Config, host: Host, cluster: Json, server: Address) -> None:
        self.config, self.host, self.cluster, self.server = config, host, cluster, server
        self.folder = config.data / "agent"
        self.addresses = host.addresses(cluster["cluster-cidr"])

    def application(self) -> Json:
        """What a server needs to issue this node's certificates."""
        addresses = self.addresses + self.host.external
        return {"name": self.host.name, "password": node_password(), "addresses": addresses}

    def api(self, identity: str) -> Api:
        return Api(self.server, self.folder / "server-ca.crt", Pair(self.folder / identity))

    def start(self, certificates: Json) -> None:
        """Returns once the Node is registered."""
        for name, pem in certificates["authorities"].items():
            files.write(self.folder / f"{name}.crt", pem)
        for name, pem in certificates["pairs"].items():
            Pair(self.folder / name).store(pem)
        programs = runtime.unpack(self.config)
        notes: Json = _configuration_notes(self.config) | {
            "k3s.io/hostname": self.host.name,
            "k3s.io/internal-ip": ",".join(self.addresses),
            "k3s.io/external-ip": ",".join(self.host.external) or None,
        }
        with_flannel = self.cluster["flannel-backend"] != "none"
        runtime.start(self.config, programs, with_flannel)
        if with_flannel:
            network = Flannel(self.config, self.host, self.cluster)
            notes |= network.annotations()
            process.background(
                lambda: self.api("client-k3s-controller").follow("/api/v1/nodes", network.update)
            )
        self._start_kubelet()

        # The kubelet applies labels only when it registers; K3s merges them at every start.
        labels = {k: v for k, _, v in (x.partition("=") for x in self.config.split("node-label"))}
        api, patch = (
            self.api("client-kubelet"),
            {"metadata": {"labels": labels, "annotations": notes}},
        )
        process.retry(
            "Waiting for the node to register",
            lambda: api.call("PATCH", f"/api/v1/nodes/{self.host.name}", patch),
        )
        if not self.cluster["disable-kube-proxy"]:
            self._start_proxy()

    def _kubeconfig(self, name: str, identity: str) -> Path:
        return pki.kubeconfig(
            self.folder / f"{name}.kubeconfig",
            f"https://{join(*self.server)}",
            self.folder / "server-ca.crt",
            Pair(self.folder / identity),
        )

    def _start_kubelet(self) -> None:
        config, serving = self.config, Pair(self.folder / "serving-kubelet")
        static_pods, drop_ins = self.folder / "pod-manifests", self.folder / "etc/kubelet.conf.d"
        static_pods.mkdir(0o750, exist_ok=True)
        drop_ins.mkdir(0o700, parents=True, exist_ok=True)
        _copy_drop_ins(config, drop_ins)
        files.write_json(
            drop_ins / "00-k3s-defaults.conf",
            {
                "apiVersion": "kubelet.config.k8s.io/v1beta1",
                "kind": "KubeletConfiguration",
                "authentication": {
                    "anonymous": {"enabled": False},
                    "webhook": {"enabled": True},
                    "x509": {"clientCAFile": str(self.folder / "client-ca.crt")},
                },
                "authorization": {"mode": "Webhook"},
                "tlsCertFile": str(serving.crt),
                "tlsPrivateKeyFile": str(serving.key),
                "containerRuntimeEndpoint": f"unix://{release.CONTAINERD_SOCKET}",
                "cgroupDriver": "cgroupfs",
                "clusterDNS": self.cluster["cluster-dns"],
                "clusterDomain": self.cluster["cluster-domain"],
                "staticPodPath": str(static_pods),
                "registerWithTaints": [_taint(text) for text in config.split("node-taint")],
                "resolvConf": config.string("resolv-conf", "/etc/resolv.conf"),
                "serializeImagePulls": False,
                "failSwapOn": False,
                "protectKernelDefaults": config.on("protect-kernel-defaults"),
                # The disk is the real machine's, so how full it is must not evict pods or images.
                "localStorageCapacityIsolation": False,
                "evictionHard": {"memory.available": "100Mi"},
                "imageGCHighThresholdPercent": 100,
            },
        )
        launch(
            config,
            "kubelet",
            {
                "config-dir": drop_ins,
                "kubeconfig": self._kubeconfig("kubelet", "client-kubelet"),
                "hostname-override": self.host.name,
                "node-ip": ",".join(self.addresses),
                "node-labels": ",".join(config.values("node-label")),
                "read-only-port": 0,
                "cloud-provider": None if self.cluster["disable-cloud-controller"] else "external",
            },
        )

    def _start_proxy(self) -> None:
        launch(
            self.config,
            "kube-proxy",
            {
                "kubeconfig": self._kubeconfig("kubeproxy", "client-kube-proxy"),
                "hostname-override": self.host.name,
                "cluster-cidr": ",".join(self.cluster["cluster-cidr"]),
                "proxy-mode": "iptables",
                "healthz-bind-address": "127.0.0.1",
                # The conntrack table's size is the real machine's to set.
                "conntrack-max-per-core": 0,
            },
        )
