"""Applies the files in server/manifests. Deleting a file deletes nothing."""

import time
from pathlib import Path

from . import log, process, release
from .client import Api
from .config import Config
from .log import Retry


def _define_helm_kinds(api: Api) -> None:
    """Lets HelmCharts be stored. Nothing installs them."""
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    for kind in ("HelmChart", "HelmChartConfig"):
        plural = f"{kind.lower()}s"
        api.create(
            "/apis/apiextensions.k8s.io/v1/customresourcedefinitions",
            {
                "metadata": {"name": f"{plural}.helm.cattle.io"},
                "spec": {
                    "group": "helm.cattle.io",
                    "scope": "Namespaced",
                    "names": {"kind": kind, "plural": plural},
                    "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
                },
            },
        )
    api.call("GET", "/apis/helm.cattle.io/v1/helmcharts")


def deploy(config: Config, api: Api, kubeconfig: Path) -> None:
    if not config.on("disable-helm-controller"):
        process.retry("Waiting to create CRDs", lambda: _define_helm_kinds(api))
    folder = config.data / "server/manifests"
    folder.mkdir(0o700, exist_ok=True)
    applied: dict[Path, float] = {}
    while True:
        for path in sorted(folder.rglob("*")):
            skipped = Path(f"{path}.skip").exists() or path.name.startswith(".")
            if skipped or path.suffix not in (".yaml", ".yml", ".json"):
                continue
            try:
                if applied.get(path) != (changed := path.stat().st_mtime):
                    disabled = path.name.partition(".")[0] in config.split("disable")
                    process.run(
                        release.KUBE / "kubectl",
                        f"--kubeconfig={kubeconfig}",
                        "--cache-dir=/run/k3s/kubectl",
                        f"--filename={path}",
                        *(
                            ("delete", "--ignore-not-found", "--wait=false")
                            if disabled
                            else ("apply", "--server-side", "--force-conflicts")
                        ),
                    )
                    if disabled:
                        path.unlink()
                    applied[path] = changed
            except (Retry, OSError) as error:
                log.error(f"Failed to process config: failed to process {path}: {error}")
        time.sleep(15)
