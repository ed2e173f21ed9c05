"""Serves releases, charts and images, and logs each request: mirror.py ADDRESS PORT FOLDER.

It also keeps one bucket in memory, for the k3s stand-in's snapshots.
"""

import base64
import json
import sys
import time
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from os import PathLike
from socketserver import ThreadingTCPServer
from urllib.parse import unquote

BUCKET = "/s3/snapshots/"
LOGIN = "Basic " + base64.b64encode(b"lab:lab-secret").decode()
MANIFEST = "application/vnd.oci.image.manifest.v1+json"
objects: dict[str, tuple[bytes, float]] = {}


class Handler(SimpleHTTPRequestHandler):
    def log_error(self, format: str, *args: object) -> None:
        """The request's own line has the status already."""

    def do_GET(self) -> None:
        if self.path.startswith("/s3/"):
            self.use_bucket()
        else:
            super().do_GET()

    def guess_type(self, path: str | PathLike[str]) -> str:
        return MANIFEST if "/manifests/" in str(path) else super().guess_type(path)

    def use_bucket(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        key, answer = unquote(self.path.removeprefix(BUCKET)), b""
        if self.headers.get("Authorization") != LOGIN:
            return self.send_error(403, "Access Denied")
        if not self.path.startswith(BUCKET):
            return self.send_error(404, "The specified bucket does not exist")
        if self.command == "PUT" and key.startswith("read-only/"):
            return self.send_error(403, "Access Denied")
        if self.command == "PUT":
            objects[key] = body, time.time()
        elif self.command == "DELETE":
            objects.pop(key, None)
        elif not key:
            listing = {k: {"size": len(d), "when": t} for k, (d, t) in objects.copy().items()}
            answer = json.dumps(listing).encode()
        elif key in objects:
            answer = objects[key][0]
        else:
            return self.send_error(404, "The specified key does not exist")
        self.send_response(200)
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)

    do_PUT = do_DELETE = use_bucket


class Server(ThreadingHTTPServer):
    request_queue_size = 256

    def server_bind(self) -> None:
        ThreadingTCPServer.server_bind(self)  # skips a reverse lookup: the lab has no DNS


address, port, folder = sys.argv[1:]
Server((address, int(port)), partial(Handler, directory=folder)).serve_forever()
