"""python3 -m proxmox.compare APIDATA.JS

Checks that the mock accepts no route, parameter or value that the published schema does not, and
asks for the privileges that it lists. The file is api-viewer/apidata.js in Proxmox's pve-docs.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

from . import server  # noqa: F401 (it registers the routes)
from .model import Json
from .schema import Route, routes


def published(entries: list[Json]) -> Iterator[tuple[tuple[str, str], Json]]:
    for entry in entries:
        for method, info in entry.get("info", {}).items():
            yield (method, entry["path"]), info
        yield from published(entry.get("children", []))


def differences(route: Route, info: Json) -> Iterator[str]:
    theirs = info["parameters"].get("properties", {})
    if not info["allowtoken"] or route.proxied != (info.get("proxyto") == "node"):
        yield "tokens or proxying"
    check = info["permissions"].get("check", [""])
    if check[0] == "perm" and set(check[2]) != set(route.privileges):
        yield f"privileges {check[2]}"
    for name, their in theirs.items():
        is_required = not their.get("optional") and f"{{{name}}}" not in route.path
        if is_required != (name in route.params and route.params[name].required):
            yield f"whether {name} is required"
    for name, ours in route.params.items():
        if (their := theirs.get(name)) is None:
            yield f"no parameter {name}"
            continue
        limits = [their.get(key) for key in ("type", "minimum", "maximum", "maxLength", "requires")]
        if limits != [ours.type, ours.minimum, ours.maximum, ours.max_length, ours.requires]:
            yield f"{name} has the limits {limits}"
        if not set(ours.enum) <= set(their.get("enum") or []):
            yield f"{name} has the values {their.get('enum')}"


text = Path(sys.argv[1]).read_text()
schema = dict(published(json.JSONDecoder().raw_decode(text[text.index("[") :])[0]))
found = [
    f"{route.method} {route.path}: {difference}"
    for route in routes
    for difference in differences(route, schema[route.method, route.path])
]
count = sum(len(route.params) for route in routes)
print("\n".join(found) or f"{len(routes)} routes and {count} parameters agree")
sys.exit(bool(found))
