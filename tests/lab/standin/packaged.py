"""The one packaged component: a CoreDNS whose pod only sleeps."""

from . import files, release
from .config import Config

_COREDNS = f"""\
apiVersion: v1
kind: ServiceAccount
metadata: {{name: coredns, namespace: kube-system}}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: coredns
  namespace: kube-system
  labels: {{k8s-app: kube-dns, kubernetes.io/name: CoreDNS}}
spec:
  revisionHistoryLimit: 0
  strategy:
    rollingUpdate: {{maxUnavailable: 1}}
  selector:
    matchLabels: {{k8s-app: kube-dns}}
  template:
    metadata:
      labels: {{k8s-app: kube-dns}}
    spec:
      serviceAccountName: coredns
      priorityClassName: system-cluster-critical
      dnsPolicy: Default
      nodeSelector: {{kubernetes.io/os: linux}}
      tolerations:
      - {{key: CriticalAddonsOnly, operator: Exists}}
      - {{key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}}
      containers:
      - name: coredns
        image: lab.invalid/busybox:1
        env:
        - {{name: K3S_VERSION, value: "{release.VERSION}"}}
"""


def stage(config: Config) -> None:
    if "coredns" not in config.split("disable"):
        folder = config.data / "server/manifests"
        folder.mkdir(0o700, exist_ok=True)
        files.write(folder / "coredns.yaml", _COREDNS)
