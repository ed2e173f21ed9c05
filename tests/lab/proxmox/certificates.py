"""The authority and the certificate that an installation of Proxmox makes."""

import subprocess
from pathlib import Path


def make(address: str, folder: Path) -> None:
    key = "-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes"
    (folder / "names").write_text(f"subjectAltName=DNS:pve1,IP:{address}\n")
    for command in (
        f"req -x509 {key} -subj /CN=Proxmox -days 2 -keyout ca.key -out pve-root-ca.pem",
        f"req {key} -subj /CN=pve1 -keyout pve-ssl.key -out request",
        "x509 -req -in request -CA pve-root-ca.pem -CAkey ca.key -set_serial 1 -days 2"
        " -sha256 -extfile names -out pve-ssl.pem",
    ):
        subprocess.run(["openssl", *command.split()], cwd=folder, check=True, capture_output=True)
