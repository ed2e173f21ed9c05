"""K3s's command line."""

import os
import sys
from pathlib import Path

from . import log, release
from .log import Fatal, Retry

_COMMANDS = "server agent kubectl crictl ctr etcd-snapshot token certificate completion"
_USAGE = "usage: k3s --version | " + " | ".join(_COMMANDS.split())


def _daemon(command: str, argv: list[str]) -> None:
    # Imported here to keep the other commands quick, and all at once because an upgrade
    # replaces this file while it runs.
    from . import agent, process, server
    from .config import Config

    config = Config(command, argv)
    config.refuse_unsupported()
    if os.geteuid():
        raise Fatal(f"{command} must run as root")
    log.info(f"Starting k3s {release.VERSION} ({release.HASH[:8]})")
    start = server.start if command == "server" else agent.start
    process.supervise(f"k3s-{command}", lambda: start(config))


def _dispatch(argv: list[str]) -> None:
    match argv:
        case ["--version" | "-v"]:
            print(f"k3s version {release.VERSION} ({release.HASH[:8]})\ngo version go1.24.0")
        case [] | ["--help" | "-h" | "help"]:
            print(_USAGE)
        case ["server" | "agent" as command, *rest]:
            _daemon(command, rest)
        case ["kubectl", *rest]:
            if Path(release.KUBECONFIG).parent.exists():
                os.environ.setdefault("KUBECONFIG", release.KUBECONFIG)
            os.execv(release.KUBE / "kubectl", argv)
        case ["ctr", *rest]:
            os.environ.setdefault("CONTAINERD_ADDRESS", release.CONTAINERD_SOCKET)
            os.environ.setdefault("CONTAINERD_NAMESPACE", "k8s.io")
            os.environ.setdefault("CONTAINERD_SNAPSHOTTER", "native")
            os.execv(release.DEBS / "bin/ctr", argv)
        case ["crictl", *rest]:
            from . import crictl

            crictl.command(rest)
        case ["etcd-snapshot", *rest]:
            from . import snapshots

            snapshots.command(rest)
        case ["token", *rest]:
            from . import rotation

            rotation.command(rest)
        case ["certificate", *rest]:
            from . import certificates

            certificates.command(rest)
        case ["completion", "bash"]:
            print(f"complete -W '{_COMMANDS}' k3s")
        case _:
            raise log.unsupported(f"k3s {argv[0]}")


def main() -> None:
    name = Path(sys.argv[0]).name
    try:
        _dispatch([name] * (name in ("kubectl", "crictl", "ctr")) + sys.argv[1:])
    except (Fatal, Retry, OSError) as error:
        log.write("fatal", error)
        sys.exit(1)
