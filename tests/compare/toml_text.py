"""Writes TOML, which the standard library only reads."""

import json
import re
from typing import Any

Table = dict[str, Any]


def key(name: str) -> str:
    return name if re.fullmatch(r"[\w-]+", name, re.ASCII) else json.dumps(name)


def inline(value: object) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key(k)} = {inline(v)}" for k, v in value.items()) + " }"
    if isinstance(value, list):
        return "[" + ", ".join(map(inline, value)) + "]"
    return json.dumps(value, ensure_ascii=False)


def dumps(table: Table, path: tuple[str, ...] = ()) -> str:
    """Tables get headings down to the second level, and are inline below it."""
    below = {k: v for k, v in table.items() if isinstance(v, dict) and len(path) < 2}
    heading = f"\n[{'.'.join(map(key, path))}]\n" if path else ""
    entries = "".join(f"{key(k)} = {inline(v)}\n" for k, v in table.items() if k not in below)
    return heading + entries + "".join(dumps(v, (*path, k)) for k, v in below.items())
