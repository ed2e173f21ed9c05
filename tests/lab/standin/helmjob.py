"""The Job that installs or deletes a HelmChart, and the data that it mounts."""

import base64
import hashlib
import os
import re
from collections.abc import Callable

from . import release
from .client import Json

LABEL = "helmcharts.helm.cattle.io/chart"
HASH = "helmcharts.helm.cattle.io/configHash"
_CONTROL_PLANE = "node-role.kubernetes.io/control-plane"
_BOOTSTRAP_TAINTS = [
    "node.kubernetes.io/not-ready",
    "node.cloudprovider.kubernetes.io/uninitialized",
    "CriticalAddonsOnly",
    "node-role.kubernetes.io/etcd",
    _CONTROL_PLANE,
]
_POD_SECURITY = {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
_SECURITY = {
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "readOnlyRootFilesystem": True,
}


def _install_arguments(spec: Json) -> list[str]:
    words = ["install"]
    for field, flag in (
        ("targetNamespace", "--namespace"),
        ("createNamespace", "--create-namespace"),
        ("takeOwnership", "--take-ownership"),
        ("version", "--version"),
    ):
        if value := spec.get(field):
            words += [flag] if value is True else [flag, value]
    for key, value in sorted(spec.get("set", {}).items()):
        if isinstance(value, int) or value.lower() in ("true", "false", "null"):
            words += ["--set", f"{key}={value}"]
        else:
            escaped = re.sub(r"(?<!\\)((?:\\\\)*),", r"\1\\,", value)
            words += ["--set-string", f"{key}={escaped}"]
    return words


class Work:
    """What one HelmChart asks for. CONFIG is the spec of its HelmChartConfig, or empty."""

    def __init__(self, chart: Json, config: Json, read_secret: Callable[[str], Json]) -> None:
        self.name, self.namespace = chart["metadata"]["name"], chart["metadata"]["namespace"]
        self.spec, self.config = chart["spec"], config
        self.deleting = "deletionTimestamp" in chart["metadata"]
        self.job_name = f"helm-{'delete' if self.deleting else 'install'}-{self.name}"
        archive = self.spec.get("chartContent")
        self.content: Json = {f"{self.name}.tgz.base64": archive} if archive else {}
        self.values: Json = {}
        self._hashed = [self.content, self.values]
        self._sources: list[Json] = [{"name": f"chart-values-{self.name}", "items": []}]
        if authority := self.spec.get("repoCA"):
            self.values["RepoCA"] = base64.b64encode(authority.encode()).decode()
            self._sources[0]["items"].append({"key": "RepoCA", "path": "ca-file.pem"})
        self._add_values(0, "HelmChart", self.spec, read_secret)
        self._add_values(1, "HelmChartConfig", config, read_secret)

    def _add_values(self, rank: int, kind: str, spec: Json, read: Callable[[str], Json]) -> None:
        """The files' names decide which values win."""
        own, count = self._sources[0], 0
        if text := spec.get("valuesContent"):
            key, path = f"{kind}ValuesContent", f"values-{rank}-000-{kind}-ValuesContent.yaml"
            self.values[key] = base64.b64encode(text.encode()).decode()
            own["items"].append({"key": key, "path": path})
        for secret in spec.get("valuesSecrets", []):
            name, optional = secret.get("name", ""), secret.get("ignoreUpdates", False)
            if name == own["name"]:
                continue
            if name and not optional:
                self._hashed.append(read(name))
            items = [
                {"key": key, "path": f"values-{rank}-{number:03}-{kind}-ValuesSecret.yaml"}
                for number, key in enumerate(secret.get("keys", []), count + 1)
            ]
            count += len(items)
            if items:
                self._sources.append({"name": name, "optional": optional, "items": items})

    def _environment(self, port: int) -> Json:
        spec, repo = self.spec, self.spec.get("repo", "")
        variables = {
            "NAME": self.name,
            "VERSION": spec.get("version", ""),
            "REPO": repo,
            "HELM_DRIVER": "secret",
            "CHART_NAMESPACE": self.namespace,
            "CHART": (f"{self.name}/" if repo else "") + spec.get("chart", ""),
            "HELM_VERSION": spec.get("helmVersion", ""),
            "TARGET_NAMESPACE": spec.get("targetNamespace") or self.namespace,
            "AUTH_PASS_CREDENTIALS": str(spec.get("authPassCredentials", False)).lower(),
            "INSECURE_SKIP_TLS_VERIFY": str(spec.get("insecureSkipTLSVerify", False)).lower(),
            "PLAIN_HTTP": str(spec.get("plainHTTP", False)).lower(),
        }
        if "timeout" in spec:
            variables["TIMEOUT"] = spec["timeout"]
        if spec.get("bootstrap"):
            variables["KUBERNETES_SERVICE_HOST"] = "127.0.0.1"
            variables["KUBERNETES_SERVICE_PORT"] = str(port)
            variables["BOOTSTRAP"] = "true"
        for name in ("all_proxy", "http_proxy", "https_proxy", "no_proxy"):
            variables |= {k: os.environ[k] for k in (name, name.upper()) if os.environ.get(k)}
        policy = self.config.get("failurePolicy") or spec.get("failurePolicy", "reinstall")
        return variables | {"FAILURE_POLICY": policy}

    def _pod(self, port: int) -> Json:
        volumes: dict[str, Json] = {
            "/tmp": {"name": "tmp", "emptyDir": {"medium": "Memory"}},
            "/config": {
                "name": "values",
                "projected": {"sources": [{"secret": source} for source in self._sources]},
            },
            "/chart": {"name": "content", "configMap": {"name": f"chart-content-{self.name}"}},
        }
        if login := self.spec.get("authSecret"):
            volumes["/auth"] = {"name": "auth", "secret": {"secretName": login["name"]}}
        if login := self.spec.get("dockerRegistrySecret"):
            items = [{"key": ".dockerconfigjson", "path": "config.json"}]
            secret = {"secretName": login["name"], "items": items}
            volumes["/tmp/.docker"] = {"name": "dockerconfig", "secret": secret}
        container = {
            "name": "helm",
            "image": self.spec.get("jobImage", "").strip() or release.HELM_IMAGE,
            "imagePullPolicy": "IfNotPresent",
            "args": ["delete"] if self.deleting else _install_arguments(self.spec),
            "env": [{"name": k, "value": v} for k, v in self._environment(port).items()],
            "securityContext": self.spec.get("securityContext", _SECURITY),
            "volumeMounts": [{"name": v["name"], "mountPath": k} for k, v in volumes.items()],
        }
        pod: Json = {
            "restartPolicy": "OnFailure",
            "serviceAccountName": f"helm-{self.name}",
            "priorityClassName": "system-cluster-critical",
            "securityContext": self.spec.get("podSecurityContext", _POD_SECURITY),
            "nodeSelector": {"kubernetes.io/os": "linux"},
            "containers": [container],
            "volumes": list(volumes.values()),
        }
        if self.spec.get("bootstrap"):
            pod["hostNetwork"] = True
            pod["nodeSelector"][_CONTROL_PLANE] = "true"
            pod["tolerations"] = [{"key": key, "operator": "Exists"} for key in _BOOTSTRAP_TAINTS]
        return pod

    def job_spec(self, port: int) -> Json:
        text = "".join(key + data[key] for data in self._hashed for key in sorted(data))
        digest = hashlib.sha256(text.encode()).hexdigest().upper()
        metadata = {"labels": {LABEL: self.name}, "annotations": {HASH: f"SHA256={digest}"}}
        return {
            "backoffLimit": self.spec.get("backOffLimit", 1000),
            "template": {"metadata": metadata, "spec": self._pod(port)},
        }
