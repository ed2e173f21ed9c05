"""k3s etcd-snapshot, the server's half of it, and k3s server --cluster-reset."""

import json
import tempfile
import time
import zipfile
from pathlib import Path

from . import files, log, tokens
from .client import Json, Supervisor, split
from .config import Config
from .etcd import Etcd
from .log import Fatal


def command(argv: list[str]) -> None:
    config = Config("etcd-snapshot", argv)
    action, *names = config.operands or [""]
    action = "list" if action == "ls" else action
    if action not in ("save", "list", "delete", "prune") or bool(names) != (action == "delete"):
        raise Fatal("usage: k3s etcd-snapshot save | ls | prune | delete NAME...")
    if config.on("etcd-s3"):
        raise log.unsupported("S3")
    token = config.string("etcd-token") or (config.data / "server/token").read_text().strip()
    address = split(config.string("etcd-server", "https://127.0.0.1:6443"))
    answer = Supervisor(address, tokens.parse(token), "server").call(
        "POST",
        "/db/snapshot",
        {
            "action": action,
            "names": names,
            "base": config.string("name", "on-demand"),
            "folder": config.string("etcd-snapshot-dir"),
            "compress": config.on("etcd-snapshot-compress"),
            "retention": int(config.string("etcd-snapshot-retention", "5")),
        },
        timeout=120,
    )
    for name in answer.get("created", []):
        log.info(f"Snapshot {name} saved.")
    for name in answer.get("deleted", []):
        log.info(f"Snapshot {name} deleted.")
    for name in set(names) - set(answer.get("deleted", [])):
        log.warning(f"Snapshot {name} not found.")
    if action == "list":
        _print(answer, config.string("output", "table"))


def _print(listing: Json, output: str) -> None:
    if output == "json":
        print(json.dumps(listing, indent=2))
        return
    if output != "table":
        raise log.unsupported(f"--output {output}")
    rows = [("Name", "Location", "Size", "Created")] + [
        (
            i["spec"]["snapshotName"],
            i["spec"]["location"],
            i["status"]["size"],
            i["status"]["creationTime"],
        )
        for i in listing["items"]
    ]
    widths = [max(map(len, column)) for column in zip(*rows)]
    for row in rows:
        print(" ".join(cell.ljust(width) for cell, width in zip(row, widths)).rstrip())


def _describe(path: Path, node: str) -> Json:
    created = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(path.stat().st_mtime))
    return {
        "kind": "ETCDSnapshotFile",
        "apiVersion": "k3s.cattle.io/v1",
        "metadata": {"name": f"local-{path.name}"},
        "spec": {"snapshotName": path.name, "nodeName": node, "location": f"file://{path}"},
        "status": {"size": str(path.stat().st_size), "creationTime": created, "readyToUse": True},
    }


def serve(etcd: Etcd, request: Json) -> Json:
    folder = Path(
        request["folder"] or etcd.config.string("etcd-snapshot-dir") or etcd.db / "snapshots"
    )
    folder.mkdir(0o700, parents=True, exist_ok=True)
    present = sorted(folder.iterdir(), key=lambda path: path.stat().st_mtime)
    if request["action"] == "list":
        items = [_describe(path, etcd.node) for path in present]
        return {"kind": "ETCDSnapshotFileList", "apiVersion": "k3s.cattle.io/v1", "items": items}
    if request["action"] == "save":
        path = folder / f"{request['base']}-{etcd.node}-{int(time.time())}"
        etcd.etcdctl(etcd.local_url, "snapshot", "save", path)
        if not request["compress"]:
            return {"created": [path.name]}
        with zipfile.ZipFile(
            files.write(Path(f"{path}.zip"), ""), "w", zipfile.ZIP_DEFLATED
        ) as out:
            out.write(path, path.name)
        path.unlink()
        return {"created": [f"{path.name}.zip"]}
    doomed = [path for path in present if path.name in request["names"]]
    if request["action"] == "prune":
        doomed = [p for p in present if p.name.startswith(request["base"])][: -request["retention"]]
    for path in doomed:
        path.unlink()
    return {"deleted": [path.name for path in doomed]}


def reset(etcd: Etcd) -> None:
    flag, source = etcd.db / "reset-flag", etcd.config.string("cluster-reset-restore-path")
    if etcd.config.string("server"):
        raise Fatal(
            "cannot perform cluster-reset while server URL is set - "
            "remove server from configuration before resetting"
        )
    if flag.exists():
        raise Fatal(
            "Managed etcd cluster membership was previously reset, please remove the "
            "cluster-reset flag and start k3s normally. If you need to perform another "
            f"cluster reset, you must first manually delete the file at {flag}"
        )
    if not etcd.clustered or not etcd.credentials.service_key.exists():
        raise log.unsupported("--cluster-reset on a host that is not an etcd server already")
    database = Path(source or etcd.folder / "member/snap/db")
    with tempfile.TemporaryDirectory() as scratch:
        if database.suffix == ".zip":
            with zipfile.ZipFile(database) as archive:
                database = Path(archive.extract(archive.namelist()[0], scratch))
        etcd.rebuild(database, verify=bool(source))
    files.write(flag, "")
    log.info(
        "Managed etcd cluster membership has been reset, restart without --cluster-reset flag "
        "now. Backup and delete ${datadir}/server/db on each peer etcd server and rejoin the nodes"
    )
