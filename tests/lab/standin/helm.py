"""The Helm controller: keeps one Job for each HelmChart. It acts where etcd's leader is."""

import hashlib
import json
import threading
import time

from . import log, process
from .client import Api, Json, Refused
from .etcd import Etcd
from .helmjob import LABEL, Work
from .helmkinds import GROUP
from .log import Retry

_NAME = "helm-controller"
_MANAGER = "helmcharts.cattle.io/managed-by"
_UNMANAGED = "helmcharts.helm.cattle.io/unmanaged"
_FINALIZER = "wrangler.cattle.io/on-helm-chart-remove"
_APPLIED = "objectset.rio.cattle.io/applied"
_BINDINGS = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings"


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
        metadata["resourceVersion"] = chart["metadata"]["resourceVersion"]
        self.api.call("PATCH", _path(chart), {"metadata": metadata})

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

    def _keep_job(self, chart: Json, work: Work) -> Json:
        """Moves one step towards the right Job. Returns its status once it exists."""
        spec, path = work.job_spec(self.api.address[1]), f"{_jobs(work)}/{work.job_name}"
        digest = hashlib.sha256(json.dumps([chart["metadata"]["uid"], spec]).encode()).hexdigest()
        job = self.api.find(path)
        if not job:
            self._supply(chart, work)
            marks = {"labels": {LABEL: work.name}, "annotations": {_APPLIED: digest}}
            self.api.create(
                _jobs(work), {"metadata": _owned(chart, work.job_name) | marks, "spec": spec}
            )
        elif job["metadata"].get("annotations", {}).get(_APPLIED) == digest:
            return dict(job["status"])
        elif "deletionTimestamp" not in job["metadata"]:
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
