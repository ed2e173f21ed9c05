"""One real member of etcd: its data, its process and its JSON API."""

import http.client
import itertools
import json
import os
import shutil
import subprocess
import time

from . import lab
from .host import Host
from .lab import Json

serial = itertools.count()


class Refused(Exception):
    pass


def etcdctl(*arguments: str) -> None:
    command, environment = (
        [str(lab.BIN / "etcdctl"), *arguments],
        {**os.environ, "ETCDCTL_API": "3"},
    )
    done = subprocess.run(
        command, env=environment, capture_output=True, text=True, timeout=60, check=False
    )
    if done.returncode:
        raise Refused(done.stderr.strip().rpartition("\n")[2])


class Member:
    def __init__(self, host: Host, cluster: int) -> None:
        self.host, self.hostname, self.cluster = host, host.hostname, cluster
        # An address for each cluster, so that the peers of one never reach a member of another.
        self.ip = f"127.88.{cluster}.{host.address.rpartition('.')[2]}"
        self.peer_url = f"http://{self.ip}:2380"
        self.dir = lab.STATE / f"etcd-{host.name}-{next(serial)}"
        self.peers: list[str] = []  # the members that this one joins
        self.learner = False
        self.process: subprocess.Popen[bytes] | None = None
        self.boot_id = ""
        self.answers = False

    def identity(self) -> list[str]:
        return [
            f"--name={self.hostname}",
            f"--data-dir={self.dir}",
            f"--initial-advertise-peer-urls={self.peer_url}",
            f"--initial-cluster={','.join([*self.peers, f'{self.hostname}={self.peer_url}'])}",
            f"--initial-cluster-token=lab-{self.cluster}",
        ]

    def start(self) -> None:
        command = [
            str(lab.BIN / "etcd"),
            *self.identity(),
            f"--initial-cluster-state={'existing' if self.peers else 'new'}",
            f"--listen-peer-urls={self.peer_url}",
            f"--listen-client-urls=http://{self.ip}:2379",
            f"--advertise-client-urls=http://{self.ip}:2379",
            # etcd's check wants five quiet seconds, which is many reboots here.
            # `Cluster.remove` counts the votes instead.
            "--strict-reconfig-check=false",
            "--log-level=warn",
        ]
        with self.dir.with_suffix(".log").open("ab") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log)
        self.boot_id = self.host.boot_id

    def stop(self) -> None:
        self.answers = False
        if self.process:
            self.process.kill()
            self.process.wait()
            self.process = None

    def erase(self) -> None:
        self.stop()
        shutil.rmtree(self.dir, ignore_errors=True)

    def once(self, path: str, body: Json | None = None, timeout: float = 10) -> Json:
        link = http.client.HTTPConnection(self.ip, 2379, timeout=timeout)
        try:
            link.request("POST", f"/v3/{path}", json.dumps(body or {}))
            answer: Json = json.loads(link.getresponse().read())
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise Refused("context deadline exceeded") from error
        finally:
            link.close()
        if "code" in answer:
            raise Refused(answer["message"])
        return answer

    def status(self, patience: float) -> Json:
        """Waits for the member to start and to know a leader, at most `patience` seconds."""
        deadline = time.monotonic() + patience
        while True:
            try:
                status = self.once("maintenance/status", timeout=max(patience, 0.1))
                self.answers = True
                if "leader" in status or lab.passed(deadline):
                    return status
            except Refused:
                if lab.passed(deadline):
                    raise
            time.sleep(0.05)
