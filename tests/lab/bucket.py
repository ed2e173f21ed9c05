"""One bucket in memory, for the K3s stand-in's snapshots."""

import base64
import json
import time
from http.server import BaseHTTPRequestHandler
from urllib.parse import unquote

PREFIX = "/s3/"
BUCKET = f"{PREFIX}snapshots/"
LOGIN = "Basic " + base64.b64encode(b"lab:lab-secret").decode()
objects: dict[str, tuple[bytes, float]] = {}


def serve(request: BaseHTTPRequestHandler) -> None:
    body = request.rfile.read(int(request.headers.get("Content-Length", 0)))
    key, answer = unquote(request.path.removeprefix(BUCKET)), b""
    if request.headers.get("Authorization") != LOGIN:
        return request.send_error(403, "Access Denied")
    if not request.path.startswith(BUCKET):
        return request.send_error(404, "The specified bucket does not exist")
    if request.command == "PUT" and key.startswith("read-only/"):
        return request.send_error(403, "Access Denied")
    if request.command == "PUT":
        objects[key] = body, time.time()
    elif request.command == "DELETE":
        objects.pop(key, None)
    elif not key:
        listing = {k: {"size": len(d), "when": t} for k, (d, t) in objects.copy().items()}
        answer = json.dumps(listing).encode()
    elif key in objects:
        answer = objects[key][0]
    else:
        return request.send_error(404, "The specified key does not exist")
    request.send_response(200)
    request.send_header("Content-Length", str(len(answer)))
    request.end_headers()
    request.wfile.write(answer)
