"""The unpacked programs in data/<hash>/bin, containerd, and its images."""

import gzip
import os
import shutil
import tempfile
from pathlib import Path

from . import files, log, process, release
from .config import Config, read_yaml
from .log import Fatal, Retry
from .release import DEBS, RUNTIME

_CTR = (DEBS / "bin/ctr", "--address", release.CONTAINERD_SOCKET, "--namespace", "k8s.io")


def unpack(config: Config) -> Path:
    """Fills data/<hash>/bin, and puts it on the PATH."""
    folder = config.data / "data" / release.HASH / "bin"
    shim = folder / "containerd-shim-runc-v2"
    if not shim.exists():
        for program in (
            DEBS / "bin/containerd",
            RUNTIME / "bin/runc",
            *(RUNTIME / "lib/cni").iterdir(),
        ):
            files.link(folder / program.name, program)
        libraries = DEBS / "lib/x86_64-linux-gnu"
        bundled = {
            f"{t}{s}": f"xtables-nft-multi {t}{s}"
            for t in ("iptables", "ip6tables")
            for s in ("", "-save", "-restore")
        }
        for name, command in (bundled | {"conntrack": "conntrack"}).items():
            files.write(
                folder / "aux" / name,
                (
                    "#!/bin/sh\n"
                    f"export LD_LIBRARY_PATH={libraries} XTABLES_LIBDIR={libraries}/xtables\n"
                    f'exec {DEBS}/sbin/{command} "$@"\n'
                ),
                0o755,
            )
        # A copy, because k3s-killall.sh finds shims by the path that they run from.
        files.write(shim, (DEBS / "bin" / shim.name).read_bytes(), 0o755)
    files.link(config.data / "data/current", folder.parent)
    rest = [os.environ.get("PATH", os.defpath), str(folder / "aux")]
    os.environ["PATH"] = ":".join(
        [str(folder), *(rest[::-1] if config.on("prefer-bundled-bin") else rest)]
    )
    return folder


def _require_docker() -> None:
    """Only checks that Docker answers: pods run in containerd all the same."""
    try:
        process.run("docker", "info")
    except (Retry, OSError) as error:
        raise Fatal(
            "cri-dockerd exited: failed to get docker version from dockerd: Cannot connect to the "
            "Docker daemon at unix:///var/run/docker.sock. Is the docker daemon running?"
        ) from error


def start(config: Config, programs: Path, flannel: bool) -> None:
    """Returns once containerd runs and holds the images."""
    if config.on("docker"):
        _require_docker()
    agent = config.data / "agent"
    registries = Path(config.string("private-registry", "/etc/rancher/k3s/registries.yaml"))
    if registries.exists():
        read_yaml(registries)
        log.info(f"Using private registry config file at {registries}")
    settings = files.write(
        agent / "etc/containerd/config.toml",
        f"""\
version = 2
root = "{agent}/containerd"
state = "/run/k3s/containerd"
disabled_plugins = ["io.containerd.internal.v1.opt"]
grpc.address = "{release.CONTAINERD_SOCKET}"
debug.level = "error"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "lab.invalid/busybox:1"
restrict_oom_score_adj = true # lowering it needs CAP_SYS_RESOURCE
disable_apparmor = true
containerd.snapshotter = "native" # an overlay cannot write to another overlay
registry.mirrors."{release.REGISTRY}".endpoint = ["{release.MIRROR}"]
cni.bin_dir = "{programs if flannel else "/opt/cni/bin"}"
cni.conf_dir = "{agent / "etc/cni/net.d" if flannel else "/etc/cni/net.d"}"
""",
    )
    Path(release.CONTAINERD_SOCKET).unlink(missing_ok=True)
    process.launch([programs / "containerd", "--config", settings])
    process.retry("Waiting for containerd startup", Path(release.CONTAINERD_SOCKET).stat, pause=0.1)
    process.retry("Waiting to import images", lambda: _import(release.SHARE / "busybox/image.tar"))
    for archive in sorted((agent / "images").glob("[!.]*")):
        try:
            _import(archive)
            log.info(f"Imported images from {archive}")
        except (Retry, OSError) as error:
            log.error(f"Error encountered while importing {archive}: {error}")


def _import(archive: Path) -> None:
    if archive.name.endswith((".tar.gz", ".tgz")):
        with gzip.open(archive) as packed, tempfile.NamedTemporaryFile(suffix=".tar") as plain:
            shutil.copyfileobj(packed, plain)
            plain.flush()
            _import(Path(plain.name))
    elif archive.suffix == ".tar":
        process.run(*_CTR, "images", "import", "--snapshotter", "native", archive)
    else:
        raise Retry("unhandled file type")
