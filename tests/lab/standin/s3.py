"""Snapshots in the mirror's bucket, which takes K3s's S3 settings but not S3's protocol."""

import base64
import http.client
import json
from contextlib import closing
from pathlib import Path
from urllib.parse import quote

from . import files
from .client import Json, Refused
from .config import Config
from .log import Retry


def settings(config: Config) -> Json | None:
    if not config.on("etcd-s3"):
        return None
    names = ("endpoint", "bucket", "folder", "access-key", "secret-key")
    return {name: config.string(f"etcd-s3-{name}") for name in names} | {
        "insecure": config.on("etcd-s3-insecure"),
        "retention": int(config.string("etcd-s3-retention", "5")),
    }


class Bucket:
    def __init__(self, given: Json) -> None:
        self.given, self.name = given, given["bucket"]
        self.prefix = f"{given['folder'].strip('/')}/".lstrip("/")
        try:
            if not self.name:
                raise Retry("s3 bucket name was not set")
            if not given["endpoint"] or "/" in given["endpoint"]:
                raise Retry("the endpoint must be the lab's mirror, as HOST:PORT")
            self.list()
        except (Retry, OSError) as error:
            raise Refused(400, f"failed to initialize S3 client: {error}") from error

    def _send(self, method: str, key: str, body: bytes | None = None) -> bytes:
        given = self.given
        kind = http.client.HTTPConnection if given["insecure"] else http.client.HTTPSConnection
        login = base64.b64encode(f"{given['access-key']}:{given['secret-key']}".encode()).decode()
        try:
            with closing(kind(given["endpoint"], timeout=10)) as connection:
                path = quote(f"/s3/{self.name}/{key}")
                connection.request(method, path, body, {"Authorization": f"Basic {login}"})
                response = connection.getresponse()
                if response.status != 200:
                    raise Retry(response.reason)
                return response.read()
        except http.client.HTTPException as error:
            raise Retry(repr(error)) from error

    def list(self) -> dict[str, Json]:
        """The size and time of each snapshot in the folder, oldest first."""
        found = json.loads(self._send("GET", ""))
        return {k[len(self.prefix) :]: v for k, v in found.items() if k.startswith(self.prefix)}

    def upload(self, path: Path) -> None:
        self._send("PUT", self.prefix + path.name, path.read_bytes())

    def download(self, name: str, folder: Path) -> Path:
        return files.write(folder / name.lstrip("/"), self._send("GET", self.prefix + name))

    def delete(self, name: str) -> None:
        self._send("DELETE", self.prefix + name)
