"""Serves the releases, and prints one line per request: mirror.py ADDRESS PORT FOLDER."""

import sys
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from socketserver import ThreadingTCPServer


class Handler(SimpleHTTPRequestHandler):
    def log_error(self, format: str, *args: object) -> None:
        """The request's own line has the status already."""


class Server(ThreadingHTTPServer):
    request_queue_size = 256

    def server_bind(self) -> None:
        ThreadingTCPServer.server_bind(self)  # skips a reverse lookup: the lab has no DNS


address, port, folder = sys.argv[1:]
Server((address, int(port)), partial(Handler, directory=folder)).serve_forever()
