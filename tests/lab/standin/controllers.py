"""K3s's own controllers: learners, member removal, node passwords and the cloud provider.

They act on the server whose member leads etcd, where K3s holds an election of its own.
"""

import time
from contextlib import suppress

from . import log, process
from .client import Api, Json, Refused
from .etcd import Etcd
from .log import Retry
from .supervisor import SECRETS, password_secret

ETCD_ROLE = "node-role.kubernetes.io/etcd"
NAME, ADDRESS, REMOVE, REMOVED = (
    f"etcd.k3s.cattle.io/{key}"
    for key in ("node-name", "node-address", "remove", "removed-node-name")
)
_FINALIZER = "wrangler.cattle.io/managed-etcd-controller"
_UNINITIALIZED = "node.cloudprovider.kubernetes.io/uninitialized"
_LEARNER_PATIENCE = 300


class Controllers:
    def __init__(self, etcd: Etcd, api: Api) -> None:
        self.etcd, self.api = etcd, api
        self.nodes: list[Json] = []
        self.owning: set[str] = set()
        self.learners: dict[str, float] = {}

    def run(self) -> None:
        process.background(lambda: self.api.follow("/api/v1/nodes", self._remember))
        while True:
            with suppress(Retry, OSError):
                if self.etcd.leads():
                    self._pass()
            time.sleep(1)

    def _remember(self, nodes: list[Json]) -> None:
        self.nodes = nodes

    def _pass(self) -> None:
        steps = [self._own_password]
        if not self.etcd.config.on("disable-cloud-controller"):
            steps.append(self._initialize)
        if self.etcd.clustered:
            self._promote()
            steps += [self._finalize, self._remove_on_request]
        for node in self.nodes:
            try:
                any(step(node) for step in steps)  # after one change, the copy is stale
            except Refused as error:
                if error.status not in (404, 409):
                    log.error(f"error syncing '{node['metadata']['name']}': {error}, requeuing")

    def _patch(self, node: Json, metadata: Json, path: str = "", **rest: Json) -> bool:
        old = node["metadata"]
        body = {"metadata": metadata | {"resourceVersion": old["resourceVersion"]}, **rest}
        self.api.call("PATCH", f"/api/v1/nodes/{old['name']}{path}", body)
        return True

    def _promote(self) -> None:
        for member in self.etcd.members():
            if member.get("isLearner"):
                since = self.learners.setdefault(member["ID"], time.monotonic())
                stalled = time.monotonic() - since > _LEARNER_PATIENCE
                action = "remove" if stalled else "promote"
                with suppress(Refused):  # it has not caught up
                    self.etcd.call(f"cluster/member/{action}", {"ID": member["ID"]})
                    log.info(f"{action.title()}d learner {member['peerURLs'][0]}")

    def _own_password(self, node: Json) -> bool:
        """Lets the garbage collector delete the password together with the Node."""
        name, uid = node["metadata"]["name"], node["metadata"]["uid"]
        if uid not in self.owning:
            owner = {"apiVersion": "v1", "kind": "Node", "name": name, "uid": uid}
            try:
                self.api.call(
                    "PATCH",
                    f"{SECRETS}/{password_secret(name)}",
                    {"metadata": {"ownerReferences": [owner]}},
                )
            except Refused as error:
                if error.status != 404:
                    raise
            self.owning.add(uid)
        return False

    def _initialize(self, node: Json) -> bool:
        name, notes = node["metadata"]["name"], node["metadata"].get("annotations", {})
        if "k3s.io/internal-ip" not in notes:
            return False
        addresses = [
            {"type": kind, "address": address}
            for kind, key in (
                ("InternalIP", "internal-ip"),
                ("ExternalIP", "external-ip"),
                ("Hostname", "hostname"),
            )
            for address in notes.get(f"k3s.io/{key}", "").split(",")
            if address
        ]
        if node["status"].get("addresses") != addresses:
            return self._patch(node, {}, "/status", status={"addresses": addresses})
        taints = node["spec"].get("taints", [])
        kept = [taint for taint in taints if taint["key"] != _UNINITIALIZED]
        return kept != taints and self._patch(
            node,
            {"labels": {"node.kubernetes.io/instance-type": "k3s"}},
            spec={"taints": kept, "providerID": f"k3s://{name}"},
        )

    def _finalize(self, node: Json) -> bool:
        metadata = node["metadata"]
        finalizers, notes = metadata.get("finalizers", []), metadata.get("annotations", {})
        if "deletionTimestamp" not in metadata:
            return _FINALIZER not in finalizers and self._patch(
                node, {"finalizers": [*finalizers, _FINALIZER]}
            )
        if _FINALIZER not in finalizers:
            return False
        if ETCD_ROLE in metadata.get("labels", {}) and NAME in notes:
            self._remove(notes[NAME])
        return self._patch(node, {"finalizers": [f for f in finalizers if f != _FINALIZER]})

    def _remove_on_request(self, node: Json) -> bool:
        notes = node["metadata"].get("annotations", {})
        if REMOVE not in notes or NAME not in notes:
            return False
        if REMOVED in notes:  # the host has come back as a new member
            return notes[REMOVED] != notes[NAME] and self._patch(
                node, {"annotations": {REMOVED: None, REMOVE: "false"}}
            )
        if notes[REMOVE].lower() != "true":
            return False
        self._remove(notes[NAME])
        return self._patch(node, {"annotations": {REMOVED: notes[NAME], NAME: None, ADDRESS: None}})

    def _remove(self, name: str) -> None:
        for member in self.etcd.members():
            if member.get("name") == name:
                log.info(f"Removing name={name} id={member['ID']} from etcd")
                self.etcd.call("cluster/member/remove", {"ID": member["ID"]})
