"""crictl's images, ps and pods, answered through ctr: the lab's sources have no crictl."""

import json

from . import log, release
from .process import run


def _ctr(*arguments: str) -> str:
    return run(
        release.DEBS / "bin/ctr", "-a", release.CONTAINERD_SOCKET, "-n", "k8s.io", *arguments
    )


def _running(kind: str, label: str) -> list[tuple[str, str]]:
    tasks = [line.split() for line in _ctr("tasks", "list").splitlines()]
    labels = {
        t[0]: json.loads(_ctr("containers", "info", t[0]))["Labels"]
        for t in tasks
        if t[2] == "RUNNING"
    }
    return [(key, v[label]) for key, v in labels.items() if v["io.cri-containerd.kind"] == kind]


def command(argv: list[str]) -> None:
    words = [word for word in argv if word not in ("-q", "--quiet")]
    if words in (["images"], ["image"], ["img"]):
        head = "IMAGE TAG"
        names = [n for n in _ctr("images", "list", "-q").split() if "sha256:" not in n]
        rows = [(name.rpartition(":")[0], name.rpartition(":")[2]) for name in names]
    elif words == ["ps"]:
        head, rows = "CONTAINER NAME", _running("container", "io.kubernetes.container.name")
    elif words == ["pods"]:
        head, rows = "POD NAME", _running("sandbox", "io.kubernetes.pod.name")
    else:
        raise log.unsupported(" ".join(["crictl", *argv]))
    for line in [head, *map(" ".join, rows)] if words == argv else [row[0] for row in rows]:
        print(line)
