"""Certificates and keys, as PEM."""

import base64
import ipaddress
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives import serialization as ser
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.x509.oid import NameOID


class Pair(NamedTuple):
    crt: bytes
    key: bytes

    def write(self, stem: Path) -> tuple[Path, Path]:
        crt, key = stem.with_suffix(".crt"), stem.with_suffix(".key")
        crt.write_bytes(self.crt)
        key.write_bytes(self.key)
        return crt, key


def b64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def alt_name(name: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(name))
    except ValueError:
        return x509.DNSName(name)


def issue(ca: Pair | None, name: str, group: str = "", sans: Iterable[str] = ()) -> Pair:
    """A certificate signed by `ca`, or a new authority if there is none."""
    key = ec.generate_private_key(ec.SECP256R1())
    parts = [(NameOID.ORGANIZATION_NAME, group), (NameOID.COMMON_NAME, name)]
    subject = x509.Name([x509.NameAttribute(oid, text) for oid, text in parts if text])
    # Talos has a PEM label of its own for Ed25519 keys.
    signer = ser.load_pem_private_key(ca.key.replace(b"ED25519 ", b""), None) if ca else key
    assert isinstance(
        signer, ec.EllipticCurvePrivateKey | ed25519.Ed25519PrivateKey | rsa.RSAPrivateKey
    )
    now = datetime.now(UTC)
    builder = x509.CertificateBuilder(
        issuer_name=x509.load_pem_x509_certificate(ca.crt).subject if ca else subject,
        subject_name=subject,
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=now - timedelta(minutes=1),
        not_valid_after=now + timedelta(days=365),
    ).add_extension(x509.BasicConstraints(ca is None, None), critical=True)
    if names := [alt_name(san) for san in sans]:
        builder = builder.add_extension(x509.SubjectAlternativeName(names), critical=False)
    digest = None if isinstance(signer, ed25519.Ed25519PrivateKey) else hashes.SHA256()
    form = ser.PrivateFormat.TraditionalOpenSSL
    return Pair(
        builder.sign(signer, digest).public_bytes(ser.Encoding.PEM),
        key.private_bytes(ser.Encoding.PEM, form, ser.NoEncryption()),
    )


def starts(crt: bytes) -> float:
    return x509.load_pem_x509_certificate(crt).not_valid_before_utc.timestamp()


def groups(crt: bytes) -> set[str]:
    subject = x509.load_pem_x509_certificate(crt).subject
    return {str(part.value) for part in subject.get_attributes_for_oid(NameOID.ORGANIZATION_NAME)}
