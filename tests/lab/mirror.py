"""Serves releases, charts and images, and logs each request: mirror.py ADDRESS PORT FOLDER."""

import sys
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from os import PathLike
from socketserver import ThreadingTCPServer

import bucket

MANIFEST = "application/vnd.oci.image.manifest.v1+json"


class Handler(SimpleHTTPRequestHandler):
    def log_error(self, format: str, *args: object) -> None:
        """The request's own line has the status already."""

    def do_GET(self) -> None:
        if self.path.startswith(bucket.PREFIX):
            bucket.serve(self)
        else:
            super().do_GET()

    def guess_type(self, path: str | PathLike[str]) -> str:
        return MANIFEST if "/manifests/" in str(path) else super().guess_type(path)

    do_PUT = do_DELETE = bucket.serve


class Server(ThreadingHTTPServer):
    request_queue_size = 256

    def server_bind(self) -> None:
        ThreadingTCPServer.server_bind(self)  # skips a reverse lookup: the lab has no DNS


address, port, folder = sys.argv[1:]
Server((address, int(port)), partial(Handler, directory=folder)).serve_forever()
