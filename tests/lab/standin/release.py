"""Which release this file stands for, and where the real programs are."""

import hashlib
import pkgutil
from pathlib import Path

VERSION = (pkgutil.get_data("standin", "VERSION") or b"").decode().strip()
KUBE_VERSION = VERSION[1:].partition("+")[0]
MINOR = int(KUBE_VERSION.split(".")[1])
HASH = hashlib.sha256(VERSION.encode()).hexdigest()

SHARE = Path("/opt/lab")
KUBE = SHARE / f"kube-{KUBE_VERSION}/bin"
ETCD = SHARE / "etcd/usr/bin"
DEBS = SHARE / "debs/usr"
RUNTIME = SHARE / "runtime"
MIRROR = "http://10.77.0.1:8000"
REGISTRY = "mirror.lab.invalid"
HELM_IMAGE = f"{REGISTRY}/klipper-helm:1"
CONTAINERD_SOCKET = "/run/k3s/containerd/containerd.sock"
KUBECONFIG = "/etc/rancher/k3s/k3s.yaml"
