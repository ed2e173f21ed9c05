"""Which release this file stands for, and where the real programs are."""

import hashlib
import pkgutil
from pathlib import Path

VERSION = (pkgutil.get_data("standin", "VERSION") or b"").decode().strip()
KUBE_VERSION = VERSION[1:].partition("+")[0]
MINOR = int(KUBE_VERSION.split(".")[1])
HASH = hashlib.sha256(VERSION.encode()).hexdigest()
# The release of helm-controller whose ways the Helm controller has.
HELM_CONTROLLER = (0, 16, 0) if MINOR < 34 else (0, 17, 7 if VERSION.endswith("k3s1") else 1)

SHARE = Path("/opt/lab")
KUBE = SHARE / f"kube-{KUBE_VERSION}/bin"
# A test may link this to the programs of another etcd.
_CHOSEN_ETCD = Path("/etc/lab-etcd")
ETCD = _CHOSEN_ETCD if _CHOSEN_ETCD.is_symlink() else SHARE / "etcd/usr/bin"
DEBS = SHARE / "debs/usr"
RUNTIME = SHARE / "runtime"
MIRROR = "http://10.77.0.1:8000"
REGISTRY = "mirror.lab.invalid"
HELM_IMAGE = f"{REGISTRY}/klipper-helm:1"
CONTAINERD_SOCKET = "/run/k3s/containerd/containerd.sock"
KUBECONFIG = "/etc/rancher/k3s/k3s.yaml"
