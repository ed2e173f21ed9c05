"""Reading and writing documents, and which of them a release knows."""

import functools
import os
import re
import subprocess
from pathlib import Path
from typing import Any

import yaml

Json = dict[str, Any]
REAL = f"{os.environ['LAB_DIR']}/bin/talosctl"
NEWEST = 14
EMPTY_SCHEMATIC = "376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba"


class Invalid(Exception):
    pass


def yaml12() -> dict[Any, Any]:
    """To Talos, `off`, `1:30` and a date are strings."""
    resolvers = yaml.CSafeLoader.yaml_implicit_resolvers
    strict = {
        "bool": "(true|false|True|False|TRUE|FALSE)$",
        "timestamp": "$^",
        "int": r"[-+]?(\d+|0x[\da-f]+)$",
    }
    return {
        first: [(tag, re.compile(strict.get(tag.rpartition(":")[2], form))) for tag, form in forms]
        for first, forms in resolvers.items()
    }


class Loader(yaml.CSafeLoader):
    yaml_implicit_resolvers = yaml12()


class Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
        return super().represent_scalar(tag, value, "|" if "\n" in value else style)


def load(text: str | bytes) -> list[Any]:
    try:
        return [document for document in yaml.load_all(text, Loader) if document]
    except yaml.YAMLError as error:
        raise Invalid(f"decode error: yaml: {error}") from error


def dump(documents: list[Json]) -> str:
    return yaml.dump_all(documents, Dumper=Dumper, indent=4, sort_keys=False, width=9999)


def dig(value: Any, *keys: str) -> Any:
    """The value at a path of keys, or None."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def get(value: Any, dotted_path: str) -> Any:
    return dig(value, *filter(None, dotted_path.split(".")))


def put(value: Json, path: str, leaf: Any) -> None:
    *parents, last = path.split(".")
    for key in parents:
        value[key] = value.get(key) or {}
        value = value[key]
    value[last] = leaf


def main_of(documents: list[Json]) -> Json:
    return next((d for d in documents if "kind" not in d), {})


def of_kind(documents: list[Json], kind: str) -> list[Json]:
    return [d for d in documents if d.get("kind") == kind]


def real(*arguments: str, stdin: str | None = None) -> str:
    """The output of talosctl 1.12. Arguments may name descriptors that we were given."""
    done = subprocess.run(
        [REAL, *arguments],
        input=stdin,
        capture_output=True,
        text=True,
        close_fds=False,
        check=False,
    )
    if done.returncode:
        raise Invalid(done.stderr.removesuffix("\n"))
    return done.stdout


@functools.cache
def fields(release: int) -> dict[str, Json]:
    """Only of the kinds that differ between releases. talosctl 1.12 judges the others."""
    table = load(Path(__file__).with_name("kinds.yaml").read_text())[0]
    return {
        kind: known for since in table if since <= release for kind, known in table[since].items()
    }


def only(value: Any, known: Json | None) -> Any:
    """`value` without the fields that `known` lacks."""
    if known and isinstance(value, list):
        return [only(item, known) for item in value]
    if known and isinstance(value, dict):
        return {k: only(v, known.get(k)) for k, v in value.items() if k in known or k == "$patch"}
    return value


def as_known(document: Json, release: int) -> Json:
    return dict(
        only(document, {"apiVersion": None, "kind": None, **fields(release)[document["kind"]]})
    )


def unknown(value: Any, kept: Any) -> Any:
    """The shape of what `only` took away, as the decoder prints it."""
    if isinstance(value, list):
        return [unknown(a, b) for a, b in zip(value, kept, strict=True) if a != b]
    return {
        k: unknown(v, kept[k]) if k in kept else v
        for k, v in value.items()
        if k not in kept or v != kept[k]
    }


def decode(documents: list[Json], release: int) -> None:
    """Refuses the kinds and fields that `release` does not have."""
    for document in documents:
        if not isinstance(document, dict):
            raise Invalid("decode error: expected a mapping")
        if (kind := document.get("kind")) not in fields(NEWEST):
            continue
        version = document.get("apiVersion", "")
        if kind not in fields(release) or version != "v1alpha1":
            raise Invalid(f'"{kind}" "{version}": not registered')
        if (kept := as_known(document, release)) != document:
            raise Invalid(f"unknown keys found during decoding:\n{dump([unknown(document, kept)])}")
