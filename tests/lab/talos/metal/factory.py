"""The Image Factory's schematics, and which installers can be pulled."""

import hashlib
import json
import re
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, NamedTuple

from machinery.documents import EMPTY_SCHEMATIC, Invalid, get, load, only

from . import lab
from .config import minor, version_in
from .lab import Json

ADDRESS = (lab.GATEWAY, 8080)
HOST = f"{ADDRESS[0]}:{ADDRESS[1]}"
# In the order in which the factory writes them, on which the id depends.
FIELDS: Json = {
    "overlay": dict.fromkeys(["image", "name", "options"]),
    "customization": {
        "embeddedMachineConfiguration": None,
        "extraKernelArgs": None,
        "meta": dict.fromkeys(["key", "value"]),
        "systemExtensions": {"officialExtensions": None},
        "bootloader": None,
        "secureboot": dict.fromkeys(["enrollKeys", "includeWellKnownCertificates"]),
        "diskImage": {"sectorSize": None},
    },
}
posted: dict[str, Json] = {}
booted = {EMPTY_SCHEMATIC}  # what the public factory must know, since a host's image came from it


class System(NamedTuple):
    version: str
    schematic: str | None
    platform: str


def scalar(value: Any) -> str:
    if not isinstance(value, str):
        return json.dumps(value)
    if re.search(r"""(: | #|:$|^ | $|^[#,\[\]{}&*!|>'"%@`]|^---|^\.\.\.|^[-?]( |$))""", value):
        return "'" + value.replace("'", "''") + "'"
    return value if value.isprintable() and load(f"- {value}") == [[value]] else json.dumps(value)


def lines(value: Json, order: Json | None) -> Iterator[str]:
    for key in order or sorted(value):
        item, inner = value.get(key), (order or {}).get(key)
        if isinstance(item, dict):
            body = list(lines(item, inner))
        elif isinstance(item, list):
            entries = (
                lines(entry, inner) if isinstance(entry, dict) else [scalar(entry)]
                for entry in item
            )
            body = [
                ("  " if n else "- ") + line for entry in entries for n, line in enumerate(entry)
            ]
        else:
            if item or (order is None and item is not None):
                yield f"{key}: {scalar(item)}"
            body = []
        if body:
            yield from [f"{key}:", *(f"    {line}" for line in body)]
        elif key == "customization":
            yield "customization: {}"


def canonical(schematic: Json) -> str:
    return "".join(f"{line}\n" for line in lines(schematic, FIELDS))


def identify(schematic: Json) -> str:
    return hashlib.sha256(canonical(schematic).encode()).hexdigest()


def extensions(schematic: str) -> list[str]:
    """Two schematics of the public factory are known without being posted."""
    public = [
        ["siderolabs/qemu-guest-agent"],
        ["siderolabs/iscsi-tools", "siderolabs/util-linux-tools"],
    ]
    bodies = [
        {"customization": {"systemExtensions": {"officialExtensions": names}}} for names in public
    ]
    known = {identify(body): body for body in bodies} | posted
    names = get(known.get(schematic), "customization.systemExtensions.officialExtensions") or []
    return [name.rpartition("/")[2] for name in names]


def note_image(url: str) -> str | None:
    """The schematic of an image that a host was given."""
    found = re.findall(r"\b[0-9a-f]{64}\b", url)
    booted.update(found[:1] if HOST not in url else [])
    return next(iter(found), None)


def pull(image: str) -> System | None:
    """What an installer installs, or None if its registry does not have it."""
    if not (version := version_in(image)):
        return None
    host = image.partition("/")[0]
    built = re.search(r"/(?:([a-z-]+)-)?installer(?:-secureboot)?/([0-9a-f]{64}):", image)
    known = {HOST: posted.keys(), "factory.talos.dev": booted}.get(host)
    if known is not None and not (built and built[2] in known):
        return None
    if image.startswith("ghcr.io/siderolabs/installer:") and minor(version) >= 14:
        return None
    return (
        System(version, built[2], built[1] or "metal") if built else System(version, None, "metal")
    )


class Handler(BaseHTTPRequestHandler):
    def answer(self, code: int, text: str, kind: str = "text/plain") -> None:
        self.send_response(code)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.path != "/schematics":
            return self.answer(404, "404 page not found\n")
        try:
            schematic = next(iter(load(body)), {})
        except Invalid as error:
            return self.answer(400, f"{error}\n")
        if not isinstance(schematic, dict) or only(schematic, FIELDS) != schematic:
            return self.answer(
                400, "yaml: unmarshal errors: field not found in type schematic.Schematic\n"
            )
        name = identify(schematic)
        posted[name] = schematic
        lab.event("factory", "schematic-posted", id=name)
        return self.answer(
            201, json.dumps({"id": name, "schematic": canonical(schematic)}), "application/json"
        )

    def do_GET(self) -> None:
        schematic = posted.get(self.path.removeprefix("/schematics/"))
        if schematic is None:
            return self.answer(404, "schematic not found\n")
        return self.answer(200, canonical(schematic), "application/yaml")


def start() -> None:
    threading.Thread(
        target=ThreadingHTTPServer(ADDRESS, Handler).serve_forever, daemon=True
    ).start()
