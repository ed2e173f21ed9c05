"""Metal3's admission checks on a BareMetalHost."""

import json
import re
import ssl
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from machinery.documents import dig

from . import pki
from .kube import Kube
from .lab import Json


def objections(new: Json, old: Json | None) -> Iterator[str]:
    spec = new.get("spec", {})
    if image := spec.get("image"):
        url = image["url"]
        if not (urlsplit(url).scheme or url.startswith("/")):
            yield f"image URL {url} is invalid"
        exempt = image.get("format") == "live-iso" or url.startswith("oci://")
        if not (image.get("checksum") or exempt):
            yield "checksum is required for normal images"
    if spec.get("disablePowerOff") and not spec.get("online"):
        yield "node can't simultaneously have online set to false and have power off disabled"
    device = dig(spec, "rootDeviceHints", "deviceName")
    if device and not re.fullmatch("/dev/(disk/by-path/)?[^/]+", device):
        yield f"device name in root device hint must be a /dev/ path, not {device}"
    for key in "userData", "networkData", "metaData":
        if dig(spec, key, "namespace") not in (None, "", new["metadata"]["namespace"]):
            yield f"{key}: cross-namespace Secret references are not allowed"
    for path in ["bootMACAddress"], ["bmc", "address"]:
        if (before := dig(old, "spec", *path)) and before != dig(spec, *path):
            yield f"{'.'.join(path)} can not be changed once it is set"


class Review(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request = review.pop("request")
        message = ", ".join(objections(request["object"], request.get("oldObject")))
        review["response"] = {"uid": request["uid"], "allowed": not message}
        if message:
            review["response"]["status"] = {"code": 403, "reason": "Forbidden", "message": message}
        body = json.dumps(review).encode()
        self.send_response_only(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def install(kube: Kube) -> None:
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(*pki.issue(kube.ca, "hook", sans=["127.0.0.1"]).write(kube.dir / "hook"))
    server = ThreadingHTTPServer(("127.0.0.1", 9443), Review)
    server.socket = tls.wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    rule = {
        "apiGroups": ["metal3.io"],
        "apiVersions": ["v1alpha1"],
        "resources": ["baremetalhosts"],
        "operations": ["CREATE", "UPDATE"],
    }
    hook = {
        "name": "baremetalhost.metal3.io",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "clientConfig": {"url": "https://127.0.0.1:9443", "caBundle": pki.b64(kube.ca.crt)},
        "rules": [rule],
    }
    kube.create(
        "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations",
        {"metadata": {"name": "metal3"}, "webhooks": [hook]},
    )
