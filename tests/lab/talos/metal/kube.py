"""A real etcd with a real kube-apiserver, and a client for them."""

import http.client
import itertools
import json
import ssl
import subprocess
import threading
import time
from collections.abc import Iterable

import yaml

from . import lab, pki
from .lab import Json

serial = itertools.count()


class ApiError(Exception):
    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code


def kubeconfig(name: str, server: str, ca: pki.Pair) -> str:
    admin, user = pki.issue(ca, "admin", "system:masters"), f"admin@{name}"
    cluster = {"server": server, "certificate-authority-data": pki.b64(ca.crt)}
    keys = {"client-certificate-data": pki.b64(admin.crt), "client-key-data": pki.b64(admin.key)}
    context = {"cluster": name, "namespace": "default", "user": user}
    document = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": name, "cluster": cluster}],
        "users": [{"name": user, "user": keys}],
        "contexts": [{"name": user, "context": context}],
        "current-context": user,
    }
    return yaml.safe_dump(document, sort_keys=False)


class Kube:
    def __init__(self, ca: pki.Pair, address: tuple[str, int] | None = None) -> None:
        number = next(serial)
        self.dir = lab.STATE / f"kube-{number}"
        self.dir.mkdir()
        self.ca = ca
        port = 20000 + 3 * number
        self.etcd_url, self.peer_url = (f"http://127.0.0.1:{port + n}" for n in (0, 1))
        self.address = address or ("127.0.0.1", port + 2)
        self.tls = ssl.create_default_context(cadata=ca.crt.decode())
        self.tls.load_cert_chain(*pki.issue(ca, "lab", "system:masters").write(self.dir / "lab"))
        self.local = threading.local()
        self.processes: list[subprocess.Popen[bytes]] = []

    def spawn(self, program: str, *args: str) -> None:
        with (self.dir / f"{program}.log").open("ab") as log:
            process = subprocess.Popen([lab.BIN / program, *args], stdout=log, stderr=log)
        self.processes.append(process)

    def start(self, account_key: bytes, sans: Iterable[str]) -> None:
        """With an etcd of its own."""
        self.spawn(
            "etcd",
            f"--data-dir={self.dir}/etcd",
            f"--initial-advertise-peer-urls={self.peer_url}",
            f"--initial-cluster=default={self.peer_url}",
            f"--listen-peer-urls={self.peer_url}",
            f"--listen-client-urls={self.etcd_url}",
            f"--advertise-client-urls={self.etcd_url}",
            "--unsafe-no-fsync",
        )
        self.serve(account_key, sans)

    def serve(self, account_key: bytes, sans: Iterable[str]) -> None:
        """Starts the API server on whatever answers at `etcd_url`, and returns once it is ready."""
        names = {self.address[0], *sans}
        crt, key = pki.issue(self.ca, "kube-apiserver", sans=names).write(self.dir / "server")
        (self.dir / "ca.crt").write_bytes(self.ca.crt)
        (self.dir / "account.key").write_bytes(account_key)
        self.spawn(
            "kube-apiserver",
            f"--etcd-servers={self.etcd_url}",
            f"--bind-address={self.address[0]}",
            f"--secure-port={self.address[1]}",
            f"--advertise-address={lab.GATEWAY}",
            f"--tls-cert-file={crt}",
            f"--tls-private-key-file={key}",
            f"--client-ca-file={self.dir}/ca.crt",
            f"--service-account-key-file={self.dir}/account.key",
            f"--service-account-signing-key-file={self.dir}/account.key",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-cluster-ip-range=10.96.0.0/12",
            "--authorization-mode=RBAC",
            "--anonymous-auth=false",
            "--allow-privileged",
            "--endpoint-reconciler-type=none",
            # No controller is there to lift the taint.
            "--disable-admission-plugins=TaintNodesByCondition",
        )
        self.wait("/readyz")
        self.wait("/api/v1/namespaces/kube-node-lease")
        self.wait("/api/v1/namespaces/default")
        self.create("/api/v1/namespaces/default/serviceaccounts", {"metadata": {"name": "default"}})

    def stop(self) -> None:
        for process in self.processes:
            process.kill()
            process.wait()

    def wait(self, path: str) -> None:
        deadline = time.monotonic() + 120
        while True:
            try:
                self.call("GET", path)
                return
            except ApiError:
                if lab.passed(deadline) or any(p.poll() is not None for p in self.processes):
                    raise
                time.sleep(0.1)

    def call(self, method: str, path: str, body: Json | None = None) -> Json:
        if not hasattr(self.local, "link"):
            link = http.client.HTTPSConnection(*self.address, context=self.tls, timeout=30)
            self.local.link = link
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        try:
            payload = None if body is None else json.dumps(body).encode()
            self.local.link.request(method, path, payload, {"Content-Type": kind})
            response = self.local.link.getresponse()
            data = response.read()
        except (OSError, http.client.HTTPException) as error:
            self.local.link.close()
            raise ApiError(0, f"{method} {path}: {error}") from error
        if response.status >= 300:
            raise ApiError(response.status, f"{method} {path}: {data.decode()}")
        return dict(json.loads(data)) if data.startswith(b"{") else {}

    def unless(self, code: int, method: str, path: str, body: Json | None = None) -> Json | None:
        """Like `call`, but one status code gives None."""
        try:
            return self.call(method, path, body)
        except ApiError as error:
            if error.code != code:
                raise
            return None

    def create(self, path: str, body: Json) -> None:
        self.unless(409, "POST", path, body)
