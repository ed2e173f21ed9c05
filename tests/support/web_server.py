"""Serves a folder and the git repositories in it, on a free port: web_server.py ADDRESS FOLDER.

It prints its URL. With `tls.pem` in the folder it speaks HTTPS. What is under `private/` needs the
header in the file `login`, and `moved?URL` redirects to that URL.
"""

import os
import ssl
import subprocess
import sys
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from socketserver import ThreadingTCPServer


class Handler(SimpleHTTPRequestHandler):
    def do_GET(self) -> None:
        path, _, query = self.path.partition("?")
        name, _, value = Path("login").read_text().partition(": ")
        if path.startswith("/private/") and self.headers.get(name) != value:
            self.send_error(401)
        elif path.endswith("/moved"):
            self.reply(302, [f"Location: {query}"], b"")
        elif ".git/" in path:
            self.run_git(path, query)
        else:
            super().do_GET()

    do_POST = do_GET

    def run_git(self, path: str, query: str) -> None:
        variables = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": os.getcwd(),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "REQUEST_METHOD": self.command,
        }
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        output = subprocess.check_output(["git", "http-backend"], input=sent, env=variables)
        head, _, body = output.partition(b"\r\n\r\n")
        self.reply(200, head.decode().splitlines(), body)

    def reply(self, status: int, headers: list[str], body: bytes) -> None:
        self.send_response(status)
        for header in [*headers, f"Content-Length: {len(body)}"]:
            self.send_header(*header.split(": ", 1))
        self.end_headers()
        self.wfile.write(body)


class Server(ThreadingHTTPServer):
    def server_bind(self) -> None:
        ThreadingTCPServer.server_bind(self)  # skips a reverse lookup: the lab has no DNS


address, folder = sys.argv[1:]
os.chdir(folder)
server, scheme = Server((address, 0), Handler), "http"
if Path("tls.pem").exists():
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("tls.pem")
    server.socket, scheme = context.wrap_socket(server.socket, server_side=True), "https"
print(f"{scheme}://{address}:{server.server_address[1]}", flush=True)
server.serve_forever()
