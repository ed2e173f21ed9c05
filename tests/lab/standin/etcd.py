"""This server's etcd member. Without cluster-init, a private etcd stands in for SQLite."""

import json
import os
import secrets
import shutil
import time
from functools import cached_property
from pathlib import Path

from . import files, log, process, release
from .client import Client, Json, Supervisor, join, trusting
from .credentials import Credentials
from .log import Fatal, Retry

REMOVED = "This node has been removed from the cluster - please restart k3s to rejoin the cluster"


class Etcd:
    def __init__(self, credentials: Credentials, node: str, address: str) -> None:
        self.credentials, self.config, self.node = credentials, credentials.config, node
        self.db = credentials.folder / "db"
        self.sqlite = self.db / "state.db"
        self.clustered = bool(
            (self.db / "etcd/member/wal").exists()
            or self.config.on("cluster-init")
            or self.config.on("cluster-reset")
            or self.config.string("server")
        )
        self.folder = self.db / ("etcd" if self.clustered else "kine")
        self.database, self.reset_flag = self.folder / "member/snap/db", self.db / "reset-flag"
        self.address = address if self.clustered else "127.0.0.1"
        # Other ports keep the stand-in for SQLite from being taken for etcd.
        self.port = 2379 if self.clustered else 12379
        self.local_url = f"https://127.0.0.1:{self.port}"
        self.peer_url = f"https://{join(self.address, self.port + 1)}"
        self._peers: list[str] = []

    def has_data(self) -> bool:
        return (self.folder / "member/wal").exists()

    @cached_property
    def name(self) -> str:
        path = self.folder / "name"
        if not path.exists():
            files.write(path, f"{self.node}-{secrets.token_hex(4)}")
            self.folder.chmod(0o700)
        return path.read_text()

    @cached_property
    def _gateway(self) -> Client:
        pair = self.credentials.pair
        context = trusting(pair("etcd/server-ca").crt, pair("etcd/client"))
        return Client(("127.0.0.1", self.port + 3), context)

    def call(self, path: str, body: Json | None = None) -> Json:
        return self._gateway.call("POST", f"/v3/{path}", body or {})

    def members(self) -> list[Json]:
        return list(self.call("cluster/member/list")["members"])

    def leads(self) -> bool:
        status = self.call("maintenance/status")
        return bool(status.get("leader") == status["header"]["member_id"])

    def etcdctl(self, endpoints: str, *arguments: str | Path) -> str:
        ca, client = self.credentials.pair("etcd/server-ca"), self.credentials.pair("etcd/client")
        return process.run(
            release.ETCD / "etcdctl",
            f"--endpoints={endpoints}",
            f"--cacert={ca.crt}",
            f"--cert={client.crt}",
            f"--key={client.key}",
            *arguments,
        )

    def heed_tombstone(self) -> None:
        """Releases differ: some stay out of the cluster, some come back as a new member."""
        if not (self.folder / "tombstone").exists():
            return
        if release.MINOR < 34:
            raise Fatal(
                "the member has been permanently removed from the cluster: "
                "backup and delete ${datadir}/server/db to rejoin"
            )
        if not self.config.string("server"):
            raise Fatal(
                "tombstone file has been detected but --server is empty: backup and delete "
                "${datadir}/server/db to create a new cluster, or set --server to rejoin"
            )
        log.info("tombstone file has been detected, removing data dir to rejoin the cluster")
        self.folder.rename(self.db / f"etcd-{int(time.time())}")

    def join(self, server: Supervisor) -> None:
        """Adds this member as a learner, through the others' port 2379."""
        members = server.call("GET", "/db/info")["members"]
        endpoints = ",".join(
            url for m in members if not m.get("isLearner") for url in m.get("clientURLs", [])
        )
        listed = json.loads(self.etcdctl(endpoints, "member", "list", "-w", "json"))["members"]
        for member in listed:
            name = member.get("name", "")
            if name != self.name and name.rpartition("-")[0] == self.node:
                raise Fatal(
                    "etcd cluster join failed: "
                    "duplicate node name found, please use a unique name for this node"
                )
            if name not in ("", self.name) and self.peer_url in member["peerURLs"]:
                raise Fatal("etcd cluster join failed: etcdserver: Peer URLs already exists")
        others = [m for m in listed if self.peer_url not in m["peerURLs"]]
        if len(others) == len(listed):
            self.etcdctl(
                endpoints, "member", "add", self.name, "--learner", f"--peer-urls={self.peer_url}"
            )
            log.info(f"Added {self.name}={self.peer_url} to the etcd cluster as a learner")
        self._peers = [f"{m.get('name', m['ID'])}={m['peerURLs'][0]}" for m in others]

    def rebuild(self, database: Path, verify: bool) -> None:
        """Makes this the only member of a cluster that holds DATABASE's keys."""
        name, new = f"{self.node}-{secrets.token_hex(4)}", self.db / "etcd-new"
        shutil.rmtree(new, ignore_errors=True)
        self.db.mkdir(0o700, exist_ok=True)
        process.run(
            release.ETCD / "etcdutl",
            "snapshot",
            "restore",
            database,
            f"--data-dir={new}",
            f"--name={name}",
            f"--initial-cluster={name}={self.peer_url}",
            f"--initial-advertise-peer-urls={self.peer_url}",
            f"--skip-hash-check={not verify}",
        )
        files.write(new / "name", name)
        if self.folder.exists():
            while (old := self.db / f"etcd-old-{int(time.time())}").exists():
                time.sleep(0.2)
            self.folder.rename(old)
        new.rename(self.folder)

    def migrate(self) -> None:
        founding = self.clustered and not self.has_data() and not self.config.string("server")
        if founding and self.sqlite.exists():
            log.info("Migrating content from sqlite to etcd")
            self.rebuild(self.db / "kine/member/snap/db", verify=False)
            self.sqlite.rename(self.db / "state.db.migrated")

    def start(self) -> None:
        """Returns once this member votes and the cluster has a quorum."""
        if not self.clustered:
            files.write(self.sqlite, "")
        pair = self.credentials.pair
        server, peer = pair("etcd/server-client"), pair("etcd/peer-server-client")

        def urls(scheme: str, port: int, public: bool = True) -> str:
            hosts = dict.fromkeys(["127.0.0.1", self.address] if public else ["127.0.0.1"])
            return ",".join(f"{scheme}://{join(host, port)}" for host in hosts)

        arguments = self.config.component(
            "etcd" if self.clustered else "kine",
            {
                "name": self.name,
                "data-dir": self.folder,
                "listen-client-urls": urls("https", self.port),
                "listen-peer-urls": urls("https", self.port + 1),
                "listen-metrics-urls": urls(
                    "http", self.port + 2, self.config.on("etcd-expose-metrics")
                ),
                "listen-client-http-urls": urls("https", self.port + 3, public=False),
                "advertise-client-urls": f"https://{join(self.address, self.port)}",
                "initial-advertise-peer-urls": self.peer_url,
                "initial-cluster": ",".join([*self._peers, f"{self.name}={self.peer_url}"]),
                "initial-cluster-state": "existing" if self._peers else "new",
                "initial-cluster-token": secrets.token_hex(8),
                "cert-file": server.crt,
                "key-file": server.key,
                "client-cert-auth": True,
                "trusted-ca-file": pair("etcd/server-ca").crt,
                "peer-cert-file": peer.crt,
                "peer-key-file": peer.key,
                "peer-client-cert-auth": True,
                "peer-trusted-ca-file": pair("etcd/peer-ca").crt,
                "heartbeat-interval": 500,
                "election-timeout": 5000,
                "snapshot-count": 10000,
                "log-level": "warn",
            },
        )
        process.launch([release.ETCD / "etcd", *arguments], gentle=True, on_line=self._read_log)
        process.retry("Failed to test etcd connection", self._test)

    def _read_log(self, line: bytes) -> None:
        os.write(2, line)
        if b'"server error"' in line and b"permanently removed from the cluster" in line:
            files.write(self.folder / "tombstone", "")
            raise Fatal(REMOVED)

    def _test(self) -> None:
        self.call("kv/range", {"key": "AA=="})
        found = [f"{m.get('name')}={m['peerURLs'][0]}" for m in self.members()]
        if (expected := f"{self.name}={self.peer_url}") not in found:
            raise Retry(
                "this server is a not a member of the etcd cluster. "
                f"Found {found}, expect: {expected}"
            )
