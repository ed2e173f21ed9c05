"""Certificates and kubeconfigs, made with openssl."""

import base64
import ipaddress
import os
import re
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from . import files
from .log import Retry
from .process import run

# Clients that ask for this TLS name reach kube-apiserver without being decrypted on the way.
DIRECT_NAME = "apiserver.k3s.invalid"
_REQUEST = [
    "openssl",
    "req",
    "-x509",
    "-config",
    "/dev/null",
    "-nodes",
    "-keyout",
    "-",
    "-newkey",
    "ec",
]
_REQUEST += ["-pkeyopt", "ec_paramgen_curve:P-256"]
_RENEWAL = 120 * 86400
_BEGIN = "-----BEGIN CERTIFICATE-----"


def new_key() -> str:
    return run("openssl", "ecparam", "-name", "prime256v1", "-genkey", "-noout")


def _days() -> str:
    days = os.environ.get("CATTLE_NEW_SIGNED_CERT_EXPIRATION_DAYS", "")
    return days if re.fullmatch(r"[-+]?\d+", days) else "365"


def _alt_name(name: str) -> str:
    try:
        return f"IP:{ipaddress.ip_address(name)}"
    except ValueError:
        return f"DNS:{name}"


@dataclass(frozen=True)
class Pair:
    """STEM.crt and STEM.key."""

    stem: Path

    @property
    def crt(self) -> Path:
        return Path(f"{self.stem}.crt")

    @property
    def key(self) -> Path:
        return Path(f"{self.stem}.key")

    def store(self, pem: str) -> None:
        key, begin, rest = pem.partition(_BEGIN)
        files.write(self.key, key)
        files.write(self.crt, begin + rest, 0o644)

    def become_authority(self, name: str) -> None:
        if not self.crt.exists():
            self.store(
                run(
                    *_REQUEST,
                    "-days",
                    "3650",
                    "-subj",
                    f"/CN={name}-ca@{int(time.time())}",
                    "-addext",
                    "basicConstraints=critical,CA:TRUE",
                    "-addext",
                    "keyUsage=critical,digitalSignature,keyCertSign",
                )
            )

    def sign(self, subject: str, usage: str = "clientAuth", names: Iterable[str] = ()) -> str:
        """A new key, its certificate and this authority's, as PEM."""
        alt = ",".join(dict.fromkeys(map(_alt_name, names)))
        return (
            run(
                *_REQUEST,
                "-days",
                _days(),
                "-subj",
                subject,
                "-CA",
                self.crt,
                "-CAkey",
                self.key,
                "-addext",
                "keyUsage=critical,digitalSignature",
                "-addext",
                f"extendedKeyUsage={usage}",
                *(["-addext", f"subjectAltName={alt}"] if alt else []),
            )
            + self.crt.read_text()
        )

    def is_good(self, authority: "Pair", names: Iterable[str]) -> bool:
        """Whether a start keeps this: from AUTHORITY, with all NAMES, and not about to expire."""
        if not self.crt.exists() or not self.key.exists():
            return False
        try:
            text = run(
                *("openssl", "x509", "-in", self.crt, "-noout", "-ext", "subjectAltName"),
                *("-checkend", str(_RENEWAL)),
            )
        except Retry:
            return False
        held = map(_alt_name, re.findall(r"(?:DNS|IP Address):([^,\s]+)", text))
        same_authority = self.crt.read_text().endswith(authority.crt.read_text())
        return same_authority and set(map(_alt_name, names)) <= set(held)


def kubeconfig(path: Path, url: str, ca: Path, user: Pair, direct: bool = True) -> Path:
    def data(file: Path) -> str:
        return base64.b64encode(file.read_bytes()).decode()

    server_name = f"\n    tls-server-name: {DIRECT_NAME}" if direct else ""
    return files.write(
        path,
        f"""\
apiVersion: v1
clusters:
- cluster:
    certificate-authority-data: {data(ca)}
    server: {url}{server_name}
  name: default
contexts:
- context:
    cluster: default
    user: default
  name: default
current-context: default
kind: Config
preferences: {{}}
users:
- name: default
  user:
    client-certificate-data: {data(user.crt)}
    client-key-data: {data(user.key)}
""",
    )
