"""What servers share on disk (CAs, keys, passwords), and each server's own certificates."""

import base64
import grp
import json
import os
import secrets
from pathlib import Path

from . import files, pki, release, tokens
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
_CLIENTS = {
    "client-admin": ("client-ca", "/O=system:masters/CN=system:admin"),
    "client-supervisor": ("client-ca", "/O=system:masters/CN=system:k3s-supervisor"),
    "client-kube-apiserver": ("client-ca", "/O=system:masters/CN=system:apiserver"),
    # One all-powerful identity starts much faster than a service account per controller.
    "client-controller": ("client-ca", "/O=system:masters/CN=system:kube-controller-manager"),
    "client-scheduler": ("client-ca", "/CN=system:kube-scheduler"),
    "client-auth-proxy": ("request-header-ca", "/CN=system:auth-proxy"),
    "etcd/client": ("etcd/server-ca", "/CN=etcd-client"),
}


class Credentials:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.folder = config.data / "server"
        self.service_key = self.folder / "tls/service.key"
        self.encryption = self.folder / "cred/encryption-config.json"
        self.passwords: dict[str, str] = {}

    def pair(self, stem: str) -> Pair:
        return Pair(self.folder / "tls" / stem)

    def export(self) -> Json:
        return {n: (self.folder / n).read_text() for n in _SHARED if (self.folder / n).exists()}

    def adopt(self, shared: Json) -> None:
        for name in set(_SHARED) & set(shared):
            files.write(self.folder / name, shared[name])
        for stem in _CLIENTS:
            self.pair(stem).crt.unlink(missing_ok=True)

    def make_shared(self, provider: str | None) -> None:
        for stem, name in _AUTHORITIES.items():
            self.pair(stem).become_authority(name)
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

    def settle_passwords(self, token: str, has_data: bool) -> None:
        """Checks the configured tokens against the stored ones, and writes the token files."""
        passwd, ca = self.folder / "cred/passwd", self.pair("server-ca").crt
        ca_hash = tokens.ca_hash(ca.read_text())
        stored = ""
        if passwd.exists():
            stored = passwd.read_text().splitlines()[0].removesuffix(",server,server,k3s:server")
        given = tokens.parse(token or stored or secrets.token_hex(16))
        if given.user not in ("", "server"):
            raise Fatal(
                "failed to normalize server token; must be in format "
                "K10<CA-HASH>::<USERNAME>:<PASSWORD> or <PASSWORD>"
            )
        if has_data and given.password != stored:
            raise Fatal("bootstrap data already found and encrypted with different token")
        if given.ca_hash not in ("", ca_hash):
            raise Fatal("token CA hash does not match the Cluster CA certificate hash")
        agent = tokens.parse(self.config.secret("agent-token") or given.password)
        if agent.user not in ("", "node"):
            raise Fatal("invalid agent token: its user must be node")

        self.passwords = {"server": given.password, "node": agent.password}
        files.write(
            passwd,
            f"{given.password},server,server,k3s:server\n{agent.password},node,node,k3s:agent\n",
        )
        server_token, agent_token = self.folder / "token", self.folder / "agent-token"
        files.write(server_token, f"{tokens.Token(ca_hash, 'server', given.password)}\n")
        files.link(self.folder / "node-token", server_token)
        if agent.password == given.password:
            files.link(agent_token, server_token)
        else:
            files.write(agent_token, f"{tokens.Token(ca_hash, 'node', agent.password)}\n")

    def make_own(self, names: list[str], addresses: list[str]) -> None:
        for stem, (authority, subject) in _CLIENTS.items():
            if not self.pair(stem).crt.exists():
                self.pair(stem).store(self.pair(authority).sign(subject))
        local = ["localhost", "127.0.0.1", "::1", *addresses]
        for stem, authority, subject, alt in (
            ("serving-supervisor", "server-ca", "/O=k3s/CN=k3s", local + names),
            ("serving-kube-apiserver", "server-ca", "/CN=kube-apiserver", [pki.DIRECT_NAME]),
            ("etcd/server-client", "etcd/server-ca", "/CN=etcd-server", local),
            ("etcd/peer-server-client", "etcd/peer-ca", "/CN=etcd-peer", local),
        ):
            self.pair(stem).store(self.pair(authority).sign(subject, "serverAuth,clientAuth", alt))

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
