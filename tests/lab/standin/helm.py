"""The Helm controller: keeps one Job for each HelmChart. It acts where etcd's leader is."""

import hashlib
import json
import re
import threading
import time

from . import log, process, release
from .client import Api, Json, Refused
from .etcd import Etcd
from .helmjob import HASH, LABEL, Work
from .helmkinds import GROUP
from .log import Retry

_NAME = "helm-controller"
_MANAGER = "helmcharts.cattle.io/managed-by"
_UNMANAGED = "helmcharts.helm.cattle.io/unmanaged"
_FINALIZER = "wrangler.cattle.io/on-helm-chart-remove"
_APPLIED = "objectset.rio.cattle.io/applied"
_BINDINGS = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings"
_EXPECTS_REVISION = release.HELM_CONTROLLER >= (0, 17, 0)
_SUSPENDS = release.HELM_CONTROLLER >= (0, 17, 4)
_CHECKS_HASH = release.HELM_CONTROLLER >= (0, 17, 7)


def _jobs(work: Work) -> str:
    return f"/apis/batch/v1/namespaces/{work.namespace}/jobs"


def _binding(work: Work) -> str:
    return f"helm-{work.namespace}-{work.name}"


def _path(chart: Json, plural: str = "helmcharts") -> str:
    metadata = chart["metadata"]
    return f"{GROUP}/namespaces/{metadata['namespace']}/{plural}/{metadata['name']}"


def _owned(chart: Json, name: str) -> Json:
    owner = {key: chart["metadata"][key] for key in ("name", "uid")}
    owner |= {"apiVersion": "helm.cattle.io/v1", "kind": "HelmChart", "controller": True}
    return {"name": name, "ownerReferences": [owner]}


def _holds(job: Json, kind: str) -> bool:
    conditions = job["status"].get("conditions", [])
    return any(c["type"] == kind and c["status"] == "True" for c in conditions)


def _respelled(duration: str) -> str:
    """As Go prints it, if it is in whole seconds."""
    if not re.fullmatch(r"(\d+[hms])+", duration):
        return duration
    units = {"h": 3600, "m": 60, "s": 1}
    total = sum(int(n) * units[unit] for n, unit in re.findall(r"(\d+)(.)", duration))
    hours, minutes = f"{total // 3600}h", f"{total // 60 % 60}m"
    return hours * (total >= 3600) + minutes * (total >= 60) + f"{total % 60}s"


class Helm:
    def __init__(self, etcd: Etcd, api: Api) -> None:
        self.etcd, self.api = etcd, api
        self.due = threading.Event()
        self.watched: set[str] = set()

    def run(self) -> None:
        self._watch(f"{GROUP}/helmcharts")
        while self.due.wait():
            self.due.clear()
            try:
                settled = self.etcd.leads() and self._pass()
            except (Retry, OSError):
                settled = False
            if not settled:
                self.due.set()
            time.sleep(0.5 if settled else 3)

    def _watch(self, path: str, query: str = "") -> None:
        if path not in self.watched:
            self.watched.add(path)
            process.background(lambda: self.api.follow(path, lambda _: self.due.set(), query))

    def _pass(self) -> bool:
        settled = True
        for chart in self.api.call("GET", f"{GROUP}/helmcharts")["items"]:
            # A cluster without charts is spared these.
            self._watch(f"{GROUP}/helmchartconfigs")
            self._watch("/apis/batch/v1/jobs", f"labelSelector={LABEL}")
            self._watch("/api/v1/secrets", "labelSelector=owner!=helm")
            try:
                self._sync(chart)
            except Refused as error:
                settled = False
                if error.status != 409:
                    log.error(f"error syncing '{chart['metadata']['name']}': {error}, requeuing")
        return settled

    def _mark(self, chart: Json, **metadata: object) -> None:
        """K3s's controller writes the whole chart back, from its own types."""
        metadata["resourceVersion"] = chart["metadata"]["resourceVersion"]
        timeout = chart["spec"].get("timeout")
        change = {"metadata": metadata, "spec": {"timeout": timeout and _respelled(timeout)}}
        self.api.call("PATCH", f"{_path(chart)}?fieldManager={_NAME}@{self.etcd.node}", change)

    def _report(self, chart: Json, **status: object) -> None:
        if any(chart.get("status", {}).get(key) != value for key, value in status.items()):
            self.api.call("PATCH", f"{_path(chart)}/status", {"status": status})

    def _sync(self, chart: Json) -> None:
        metadata, spec = chart["metadata"], chart.get("spec", {})
        notes, finalizers = metadata.get("annotations", {}), metadata.get("finalizers", [])
        ours = _UNMANAGED not in notes and notes.get(_MANAGER, _NAME) == _NAME
        if not ours or not (spec.get("chart") or spec.get("chartContent")):
            return
        secrets = f"/api/v1/namespaces/{metadata['namespace']}/secrets"
        work = Work(
            chart,
            self.api.find(_path(chart, "helmchartconfigs")).get("spec", {}),
            lambda name: self.api.find(f"{secrets}/{name}").get("data", {}),
        )
        supported = spec.get("helmVersion", "") in ("", "v3")
        if work.deleting:
            if _FINALIZER in finalizers and (not supported or self._uninstalled(chart, work)):
                self.api.delete(f"{_BINDINGS}/{_binding(work)}")
                self._mark(chart, finalizers=[f for f in finalizers if f != _FINALIZER])
        elif _FINALIZER not in finalizers:
            self._mark(chart, annotations={_MANAGER: _NAME}, finalizers=[*finalizers, _FINALIZER])
        elif supported:
            self._keep_job(chart, work)
            message = f"Applying HelmChart using Job {work.namespace}/{work.job_name}"
            conditions = [
                {
                    "type": "JobCreated",
                    "status": "True",
                    "reason": "Job created",
                    "message": message,
                },
                {"type": "Failed", "status": "False"},  # even when the Job fails
            ]
            self._report(chart, jobName=work.job_name, conditions=conditions)
        else:
            conditions = [
                {"type": "JobCreated", "status": "False"},
                {"type": "Failed", "status": "True", "reason": "Unsupported version"},
            ]
            self._report(chart, conditions=conditions)

    def _uninstalled(self, chart: Json, work: Work) -> bool:
        self.api.delete(f"{_jobs(work)}/helm-install-{work.name}")
        return bool(self._keep_job(chart, work).get("succeeded"))

    def _latest(self, work: Work) -> Json:
        """The labels of the release's latest revision, if there is one."""
        namespace = work.spec.get("targetNamespace") or work.namespace
        path = f"/api/v1/namespaces/{namespace}/secrets?labelSelector=owner=helm,name={work.name}"
        labels = [secret["metadata"]["labels"] for secret in self.api.call("GET", path)["items"]]
        return max(labels, key=lambda found: int(found["version"]), default={})

    def _expectations(self, work: Work, config_hash: str) -> list[Json]:
        if work.deleting or not _EXPECTS_REVISION:
            return []
        revision = self._latest(work).get("version", "0" if _CHECKS_HASH else "")
        variables = {
            "EXPECTED_RELEASE_REVISION": revision,
            "CONFIG_HASH": config_hash if _CHECKS_HASH else "",
        }
        return [{"name": name, "value": value} for name, value in variables.items() if value]

    def _was_in_vain(self, work: Work, job: Json, config_hash: str) -> bool:
        if work.deleting or not _CHECKS_HASH or not _holds(job, "Complete"):
            return False
        latest = self._latest(work)
        return (latest.get("status"), latest.get(HASH)) != ("deployed", config_hash)

    def _keep_job(self, chart: Json, work: Work) -> Json:
        """Moves one step towards the right Job. Returns its status once it exists."""
        spec, path = work.job_spec(self.api.address[1]), f"{_jobs(work)}/{work.job_name}"
        inputs = [chart["metadata"]["uid"], spec, release.HELM_CONTROLLER]
        digest = hashlib.sha256(json.dumps(inputs).encode()).hexdigest()[:63]
        job = self.api.find(path)
        if not job:
            self._supply(chart, work)
            spec["template"]["spec"]["containers"][0]["env"] += self._expectations(work, digest)
            marks = {"labels": {LABEL: work.name}, "annotations": {_APPLIED: digest}}
            metadata = _owned(chart, work.job_name) | marks
            self.api.create(
                _jobs(work), {"metadata": metadata, "spec": spec | {"suspend": _SUSPENDS}}
            )
            return {}
        if "deletionTimestamp" in job["metadata"]:
            return {}
        suspended, status = job["spec"].get("suspend"), job["status"]
        is_current = job["metadata"].get("annotations", {}).get(_APPLIED) == digest
        if is_current and not self._was_in_vain(work, job, digest):
            if suspended and _holds(job, "Suspended"):
                time.sleep(2)  # so that whoever polls is sure to see it suspended
                self.api.call("PATCH", path, {"spec": {"suspend": False}})
            return dict(status)
        if _SUSPENDS and not suspended:
            self.api.call("PATCH", path, {"spec": {"suspend": True}})
        elif not (_SUSPENDS and (status.get("active") or status.get("terminating"))):
            self.api.delete(path)
        return {}

    def _supply(self, chart: Json, work: Work) -> None:
        """Makes what the Job's pod needs."""
        core, account = f"/api/v1/namespaces/{work.namespace}", f"helm-{work.name}"
        for plural, name, body in (
            (
                "secrets",
                f"chart-values-{work.name}",
                {"type": "helmcharts.helm.cattle.io/values", "data": work.values},
            ),
            ("configmaps", f"chart-content-{work.name}", {"data": work.content}),
            ("serviceaccounts", account, {}),
        ):
            self.api.put(f"{core}/{plural}", {"metadata": _owned(chart, name), **body})
        self.api.create(
            _BINDINGS,
            {
                "metadata": {"name": _binding(work)},
                "roleRef": {"kind": "ClusterRole", "name": "cluster-admin"},
                "subjects": [
                    {"kind": "ServiceAccount", "name": account, "namespace": work.namespace}
                ],
            },
        )
