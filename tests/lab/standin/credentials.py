"""What servers share on disk (CAs, keys, passwords), and each server's own certificates."""

import base64
import csv
import grp
import io
import json
import os
import secrets
from pathlib import Path

from . import files, log, pki, release, tokens
from .client import Json, join
from .config import Config
from .log import Fatal
from .pki import Pair

_AUTHORITIES = {
    "server-ca": "k3s-server",
    "client-ca": "k3s-client",
    "request-header-ca": "k3s-request-header",
    "etcd/server-ca": "etcd-server",
    "etcd/peer-ca": "etcd-peer",
}
_SHARED = [f"tls/{stem}.{end}" for stem in _AUTHORITIES for end in ("crt", "key")]
_SHARED += ["tls/service.key", "cred/passwd", "cred/encryption-config.json"]
# Port 6443's pair, which K3s keeps only in dynamic-cert.json.
LISTENER = "temporary-certs/listener"
_CLOCK_SKEW = 3
_CLIENTS = {
    "client-admin": ("client-ca", "/O=system:masters/CN=system:admin"),
    "client-supervisor": ("client-ca", "/O=system:masters/CN=system:k3s-supervisor"),
    "client-kube-apiserver": ("client-ca", "/O=system:masters/CN=system:apiserver"),
    # One all-powerful identity starts much faster than a service account per controller.
    "client-controller": ("client-ca", "/O=system:masters/CN=system:kube-controller-manager"),
    "client-scheduler": ("client-ca", "/CN=system:kube-scheduler"),
    "client-k3s-cloud-controller": ("client-ca", "/CN=k3s-cloud-controller-manager"),
    "client-auth-proxy": ("request-header-ca", "/CN=system:auth-proxy"),
    "etcd/client": ("etcd/server-ca", "/CN=etcd-client"),
}


class Credentials:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.folder = config.data / "server"
        self.service_key = self.folder / "tls/service.key"
        self.encryption = self.folder / "cred/encryption-config.json"
        self.passwd, self.token_file = self.folder / "cred/passwd", self.folder / "token"
        self.passwords: dict[str, str] = {}  # those accepted, which are fixed at the start

    def pair(self, stem: str) -> Pair:
        return Pair(self.folder / "tls" / stem)

    def export(self) -> Json:
        return {
            name: {"Timestamp": path.stat().st_mtime, "Content": path.read_text()}
            for name in _SHARED
            if (path := self.folder / name).exists()
        }

    def adopt(self, shared: Json) -> None:
        for name in set(_SHARED) & set(shared):
            path = files.write(self.folder / name, shared[name]["Content"])
            os.utime(path, (shared[name]["Timestamp"],) * 2)

    def reconcile(self, shared: Json) -> None:
        """Takes the datastore's files, unless one on disk differs and is newer."""
        own = self.export()
        differing = [n for n in shared if own.get(n, {}).get("Content") != shared[n]["Content"]]
        newer = [
            str(self.folder / name)
            for name in differing
            if name in own and own[name]["Timestamp"] - shared[name]["Timestamp"] >= _CLOCK_SKEW
        ]
        if newer and all(any((self.folder / d).glob("*")) for d in ("cred", "tls/etcd")):
            raise Fatal(
                f"{', '.join(newer)} newer than datastore and could cause a cluster outage. "
                "Remove the file(s) from disk and restart to be recreated from datastore."
            )
        if differing:
            log.warning("Updating bootstrap data on disk from datastore")
            self.adopt(shared)

    def make_shared(self, provider: str | None) -> None:
        for stem, name in _AUTHORITIES.items():
            self.pair(stem).become_authority(name)
        for stem in ("client-ca", "server-ca"):
            files.write(self.pair(f"{stem}.nochain").crt, self.pair(stem).crt.read_text(), 0o644)
        if not self.service_key.exists():
            files.write(self.service_key, pki.new_key())
        if provider and not self.encryption.exists():
            key = {"name": f"{provider}key", "secret": base64.b64encode(os.urandom(32)).decode()}
            providers = [{provider: {"keys": [key]}}, {"identity": {}}]
            files.write(
                self.encryption,
                json.dumps(
                    {
                        "kind": "EncryptionConfiguration",
                        "apiVersion": "apiserver.config.k8s.io/v1",
                        "resources": [{"resources": ["secrets"], "providers": providers}],
                    }
                ),
            )

    def known_password(self) -> str:
        """What opens the datastore's files: the configured token, or else server/token."""
        token = self.config.secret("token")
        if not token and self.token_file.exists():
            token = self.token_file.read_text().strip()
        return tokens.parse(token).password if token else ""

    def read_passwords(self) -> dict[str, str]:
        lines = self.passwd.read_text().splitlines() if self.passwd.exists() else []
        return {row[1]: row[0] for row in csv.reader(lines)}

    def write_passwords(self, passwords: dict[str, str]) -> None:
        """Leaves an unchanged passwd alone, because its time counts."""
        server, node = passwords["server"], passwords["node"]
        if passwords != self.read_passwords():
            rows = [[server, "server", "server", "k3s:server"], [node, "node", "node", "k3s:agent"]]
            csv.writer(text := io.StringIO(), lineterminator="\n").writerows(rows)
            files.write(self.passwd, text.getvalue())
        files.write(self.token_file, f"{tokens.Token(self._ca_hash(), 'server', server)}\n")

    def _ca_hash(self) -> str:
        return tokens.ca_hash(self.pair("server-ca").crt.read_text())

    def settle_passwords(self) -> None:
        """Writes the configured tokens to passwd and to the token files."""
        token = self.config.secret("token") or self.read_passwords().get("server")
        given = tokens.parse(token or secrets.token_hex(16))
        if given.user not in ("", "server"):
            raise Fatal(
                "failed to normalize server token; must be in format "
                "K10<CA-HASH>::<USERNAME>:<PASSWORD> or <PASSWORD>"
            )
        if given.ca_hash not in ("", self._ca_hash()) and not self.config.on("cluster-reset"):
            raise Fatal("token CA hash does not match the Cluster CA certificate hash")
        agent = tokens.parse(self.config.secret("agent-token") or given.password)
        if agent.user not in ("", "node"):
            raise Fatal("invalid agent token: its user must be node")

        self.passwords = {"server": given.password, "node": agent.password}
        self.write_passwords(self.passwords)
        agent_token = self.folder / "agent-token"
        files.link(self.folder / "node-token", self.token_file)
        if agent.password == given.password:
            files.link(agent_token, self.token_file)
        else:
            files.write(agent_token, f"{tokens.Token(self._ca_hash(), 'node', agent.password)}\n")

    def _renew(self, stem: str, authority: str, subject: str, usage: str, alt: list[str]) -> None:
        if not self.pair(stem).is_good(self.pair(authority), alt):
            self.pair(stem).store(self.pair(authority).sign(subject, usage, alt))

    def make_own(self, names: list[str], addresses: list[str]) -> None:
        for stem, (authority, subject) in _CLIENTS.items():
            self._renew(stem, authority, subject, "clientAuth", [])
        listener, cache = self.pair(LISTENER), self.folder / "tls/dynamic-cert.json"
        trigger = cache.with_name("dynamic-cert-regenerate")
        if trigger.exists() or not cache.exists():
            listener.crt.unlink(missing_ok=True)
            trigger.unlink(missing_ok=True)
        local = ["localhost", "127.0.0.1", "::1", *addresses]
        parts = ("kube-scheduler", "kube-controller-manager")
        for stem, authority, subject, alt in (
            (LISTENER, "server-ca", "/O=k3s/CN=k3s", local + names),
            ("serving-kube-apiserver", "server-ca", "/CN=kube-apiserver", [pki.DIRECT_NAME]),
            ("etcd/server-client", "etcd/server-ca", "/CN=etcd-server", local),
            ("etcd/peer-server-client", "etcd/peer-ca", "/CN=etcd-peer", local),
            *((f"{part}/{part}", "server-ca", f"/CN={part}", local[:3]) for part in parts),
        ):
            self._renew(stem, authority, subject, "serverAuth,clientAuth", alt)
        data = {f"tls{p.suffix}": p.read_bytes() for p in (listener.crt, listener.key)}
        files.write_json(
            cache,
            {
                "metadata": {"name": "k3s-serving", "namespace": "kube-system"},
                "data": {name: base64.b64encode(pem).decode() for name, pem in data.items()},
                "type": "kubernetes.io/tls",
            },
        )

    def for_node(self, name: str, addresses: list[str]) -> Json:
        client, server = self.pair("client-ca"), self.pair("server-ca")
        alt = [name, "localhost", "127.0.0.1", "::1", *addresses]
        return {
            "authorities": {
                "client-ca": client.crt.read_text(),
                "server-ca": server.crt.read_text(),
            },
            "pairs": {
                "client-kubelet": client.sign(f"/O=system:nodes/CN=system:node:{name}"),
                "client-kube-proxy": client.sign("/CN=system:kube-proxy"),
                "client-k3s-controller": client.sign("/CN=system:k3s-controller"),
                "serving-kubelet": server.sign(f"/CN={name}", "serverAuth", alt),
            },
        }

    def write_admin_kubeconfig(self, host: str, port: int) -> None:
        path = Path(self.config.string("write-kubeconfig", release.KUBECONFIG))
        url, ca = f"https://{join(host, port)}", self.pair("server-ca").crt
        pki.kubeconfig(path, url, ca, self.pair("client-admin"), direct=False)
        try:
            path.chmod(int(self.config.string("write-kubeconfig-mode", "600"), 8))
            if group := self.config.string("write-kubeconfig-group"):
                os.chown(path, -1, int(group) if group.isdigit() else grp.getgrnam(group).gr_gid)
        except (ValueError, KeyError) as error:
            raise Fatal(f"failed to set the mode or group of {path}: {error}") from error
