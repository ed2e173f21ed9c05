"""k3s server --cluster-reset, with or without a snapshot."""

import shutil
import socket
import tempfile
import time
import zipfile
from collections.abc import Callable
from pathlib import Path

from . import bootstrap, files, log, release, s3, snapshots
from .etcd import Etcd
from .log import Fatal


def _check(etcd: Etcd, source: str, port: int) -> None:
    config, flag, token_file = etcd.config, etcd.reset_flag, etcd.credentials.token_file
    if config.string("server"):
        raise Fatal(
            "cannot perform cluster-reset while server URL is set - "
            "remove server from configuration before resetting"
        )
    # K3s looks only at token here, so token-file is not enough on a new host.
    if source and not config.string("token") and not token_file.exists():
        raise Fatal(f"{token_file} does not exist, please pass --token to complete the restoration")
    try:
        socket.create_server(("", port)).close()
    except OSError as error:
        raise Fatal(f"listen tcp :{port}: bind: address already in use") from error
    if not source and flag.exists():
        raise Fatal(
            "Managed etcd cluster membership was previously reset, please remove the "
            "cluster-reset flag and start k3s normally. If you need to perform another "
            f"cluster reset, you must first manually delete the file at {flag}"
        )
    if not source and not etcd.has_data():
        raise log.unsupported("--cluster-reset with neither etcd data nor a snapshot")


def _snapshot(etcd: Etcd, source: str) -> Path:
    if given := s3.settings(etcd.config):
        log.info(f"Retrieving etcd snapshot {source} from S3")
        return s3.Bucket(given).download(source, snapshots.folder_of(etcd))
    if not Path(source).exists():
        raise Fatal(f"etcd: snapshot path does not exist: {source}")
    if Path(source).is_dir():
        raise Fatal(f"etcd: snapshot path must be a file, not a directory: {source}")
    return Path(source)


def run(etcd: Etcd, port: int, make_files: Callable[[], None]) -> None:
    """As in K3s, the data is replaced before the token is tried."""
    credentials, source = etcd.credentials, etcd.config.string("cluster-reset-restore-path")
    _check(etcd, source, port)
    make_files()  # without a token or passwd, this overwrites server/token with a new one
    password = credentials.passwords["server"]
    database = _snapshot(etcd, source) if source else etcd.database
    with tempfile.TemporaryDirectory() as scratch:
        if database.suffix == ".zip":
            with zipfile.ZipFile(database) as archive:
                database = Path(archive.extract(archive.namelist()[0], scratch))
        etcd.rebuild(database, verify=bool(source))
    files.write(etcd.reset_flag, "")
    try:
        shared = bootstrap.from_file(etcd.database, password)
    except Fatal as error:
        if release.MINOR < 34:
            raise
        log.error(f"Shutdown request received: {error}")  # and the exit status is 0
        return
    if shared:
        backup = credentials.folder / f"tls-{int(time.time())}"
        log.info(f"Cluster reset: backing up certificates directory to {backup}")
        shutil.copytree(credentials.folder / "tls", backup, dirs_exist_ok=True)
        credentials.adopt(shared)
    make_files()
    log.info(
        "Managed etcd cluster membership has been reset, restart without --cluster-reset flag "
        "now. Backup and delete ${datadir}/server/db on each peer etcd server and rejoin the nodes"
    )
