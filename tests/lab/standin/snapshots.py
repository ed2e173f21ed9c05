"""k3s etcd-snapshot, the server's half of it, and scheduled snapshots."""

import json
import time
import zipfile
from pathlib import Path

from . import cron, files, flags, log, process, s3, tokens
from .client import Json, Supervisor, split
from .config import Config
from .etcd import Etcd
from .log import Fatal, Retry


def _options(config: Config) -> Json:
    return {
        "folder": config.string("etcd-snapshot-dir"),
        "compress": config.on("etcd-snapshot-compress"),
        "retention": int(config.string("etcd-snapshot-retention", "5")),
        "s3": s3.settings(config),
    }


def command(argv: list[str]) -> None:
    if "--help" in argv:
        print("OPTIONS:", *(f"   --{name}" for name in flags.SNAPSHOT), sep="\n")
        return
    config = Config("etcd-snapshot", argv)
    action, *names = config.operands or [""]
    action = "list" if action == "ls" else action
    if action not in ("save", "list", "delete", "prune") or bool(names) != (action == "delete"):
        raise Fatal("usage: k3s etcd-snapshot save | ls | prune | delete NAME...")
    config.refuse(flags.UNSUPPORTED_S3)
    token = config.string("etcd-token") or (config.data / "server/token").read_text().strip()
    address = split(config.string("etcd-server", "https://127.0.0.1:6443"))
    answer = Supervisor(address, tokens.parse(token), "server").call(
        "POST",
        "/db/snapshot",
        {
            "action": action,
            "names": names,
            "base": config.string("name", "on-demand"),
            **_options(config),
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


def _describe(name: str, node: str, location: str, size: int, when: float) -> Json:
    created = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(when))
    return {
        "kind": "ETCDSnapshotFile",
        "apiVersion": "k3s.cattle.io/v1",
        "metadata": {"name": f"{'s3' if location.startswith('s3:') else 'local'}-{name}"},
        "spec": {"snapshotName": name, "nodeName": node, "location": location},
        "status": {"size": str(size), "creationTime": created, "readyToUse": True},
    }


def folder_of(etcd: Etcd, chosen: str = "") -> Path:
    """K3s makes only the default folder."""
    default = etcd.db / "snapshots"
    folder = Path(chosen or etcd.config.string("etcd-snapshot-dir") or default)
    if folder == default:
        folder.mkdir(0o700, parents=True, exist_ok=True)
    if not folder.is_dir():
        raise Retry(f"failed to get etcd-snapshot-dir: stat {folder}: no such file or directory")
    return folder


def _save(etcd: Etcd, folder: Path, request: Json) -> Path:
    path = folder / f"{request['base']}-{etcd.node}-{int(time.time())}"
    etcd.etcdctl(etcd.local_url, "snapshot", "save", path)
    if not request["compress"]:
        return path
    packed = files.write(Path(f"{path}.zip"), "")
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as out:
        out.write(path, path.name)
    path.unlink()
    return packed


def _surplus(names: list[str], base: str, retention: int) -> list[str]:
    """All whose names begin alike count together, whichever server took them."""
    return [name for name in names if name.startswith(base)][:-retention] if retention > 0 else []


def _upload(bucket: s3.Bucket, path: Path, base: str) -> None:
    bucket.upload(path)
    for name in _surplus([*bucket.list()], base, bucket.given["retention"]):
        bucket.delete(name)


def serve(etcd: Etcd, request: Json) -> Json:
    bucket = s3.Bucket(request["s3"]) if request["s3"] else None
    folder = folder_of(etcd, request["folder"])
    if request["action"] == "save":
        # K3s only logs a save or an upload that fails, and its command still exits with 0.
        created = []
        try:
            path = _save(etcd, folder, request)
            created.append(path.name)
            if bucket:
                _upload(bucket, path, request["base"])
                created.append(path.name)
        except (Retry, OSError) as error:
            log.error(f"Failed to take etcd snapshot: {error}")
        return {"created": created}
    local = {p.name: p.stat() for p in sorted(folder.iterdir(), key=lambda p: p.stat().st_mtime)}
    remote = bucket.list() if bucket else {}
    if request["action"] == "list":
        items = [
            _describe(name, etcd.node, f"file://{folder / name}", stat.st_size, stat.st_mtime)
            for name, stat in local.items()
        ]
        if bucket:
            items += [
                _describe(name, "s3", f"s3://{bucket.name}/{bucket.prefix}{name}", **facts)
                for name, facts in remote.items()
            ]
        return {"kind": "ETCDSnapshotFileList", "apiVersion": "k3s.cattle.io/v1", "items": items}

    def doomed(names: list[str], retention: int) -> list[str]:
        if request["action"] == "prune":
            return _surplus(names, request["base"], retention)
        return [name for name in names if name in request["names"]]

    deleted = doomed([*local], request["retention"])
    for name in deleted:
        (folder / name).unlink()
    if bucket:
        for name in doomed([*remote], request["s3"]["retention"]):
            bucket.delete(name)
            deleted.append(name)
    return {"deleted": deleted}


def schedule(etcd: Etcd) -> None:
    config = etcd.config
    if not etcd.clustered or config.on("etcd-disable-snapshots"):
        return
    wait = cron.waiter(config.string("etcd-snapshot-schedule-cron", "0 */12 * * *"))
    request = _options(config)
    request["base"] = config.string("etcd-snapshot-name", "etcd-snapshot")

    def take() -> None:
        """The local snapshot is kept even if the bucket fails."""
        path = _save(etcd, folder_of(etcd), request)
        serve(etcd, request | {"action": "prune", "s3": None})
        if request["s3"]:
            _upload(s3.Bucket(request["s3"]), path, request["base"])

    def repeat() -> None:
        while True:
            wait()
            try:
                take()
            except (Retry, OSError) as error:
                log.error(f"Failed to take scheduled snapshot: {error}")

    process.background(repeat)
