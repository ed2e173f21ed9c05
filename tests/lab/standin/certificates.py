"""k3s certificate rotate: moves certificates aside, for the next start to replace."""

import shutil
import time

from . import files, log
from .config import Config
from .log import Fatal

# Stems below server/tls, and below agent.
_SERVER = {
    "api-server": ["client-kube-apiserver", "serving-kube-apiserver"],
    "admin": ["client-admin"],
    "auth-proxy": ["client-auth-proxy"],
    "cloud-controller": ["client-k3s-cloud-controller"],
    "controller-manager": ["client-controller", "kube-controller-manager/kube-controller-manager"],
    "etcd": ["etcd/client", "etcd/server-client", "etcd/peer-server-client"],
    "scheduler": ["client-scheduler", "kube-scheduler/kube-scheduler"],
    "supervisor": ["client-supervisor"],
    "k3s-server": [],
}
_AGENT = {
    "kube-proxy": ["client-kube-proxy"],
    "kubelet": ["client-kubelet", "serving-kubelet"],
    "k3s-controller": ["client-k3s-controller"],
}


def command(argv: list[str]) -> None:
    config = Config("certificate", argv)
    if config.operands != ["rotate"]:
        raise log.unsupported(" ".join(["k3s certificate", *config.operands[:1]]))
    agent, tls = config.data / "agent", config.data / "server/tls"
    services = config.split("service")
    for service in services:
        if service not in _SERVER | _AGENT:
            raise Fatal(f"service {service} is not recognized")
    if not services and tls.parent.exists():
        log.info("Server detected, rotating agent and server certificates")
        services = [*_SERVER, *_AGENT]
    elif not services:
        log.info("Agent detected, rotating agent certificates")
        services = [*_AGENT]

    backup = (tls.parent if tls.exists() else agent) / f"tls-{int(time.time())}"
    if tls.exists():
        shutil.copytree(tls, backup, dirs_exist_ok=True)
    if "k3s-server" in services:
        (tls / "dynamic-cert-regenerate").touch(0o600)
    for service in services:
        log.info(f"Rotating certificates for {service}")
        for end in ("crt", "key"):
            for stem in _SERVER.get(service, []):
                (tls / f"{stem}.{end}").unlink(missing_ok=True)
            for stem in _AGENT.get(service, []):
                if (path := agent / f"{stem}.{end}").exists():
                    files.write(backup / path.name, path.read_bytes())
                    path.unlink()
    log.info(
        f"Successfully backed up certificates to {backup}, "
        "please restart k3s server or agent to rotate certificates"
    )
