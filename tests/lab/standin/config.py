"""Settings from the environment, config.yaml, its drop-ins and the command line."""

import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from . import flags, log, release
from .log import Fatal

sys.path.append(str(release.DEBS / "lib/python3/dist-packages"))
import yaml

TRUE = ("1", "t", "T", "true", "TRUE", "True")
FALSE = ("0", "f", "F", "false", "FALSE", "False")
Pairs = list[tuple[str, str]]


def read_yaml(path: Path) -> dict[str, object]:
    try:
        document = yaml.safe_load(path.read_bytes())
    except (OSError, yaml.YAMLError) as error:
        raise Fatal(f"{path}: {error}") from error
    if not isinstance(document, dict | None):
        raise Fatal(f"{path}: yaml: cannot unmarshal into yaml.MapSlice")
    return {str(key): value for key, value in (document or {}).items()}


def rewrite_yaml(text: str, change: Callable[[Any], object]) -> str:
    try:
        return yaml.safe_dump_all(change(d) for d in yaml.safe_load_all(text) if d is not None)
    except yaml.YAMLError as error:
        raise ValueError(error) from error


def _text(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return "" if value is None else str(value)


def _from_files(path: Path) -> Pairs:
    paths = [path] if path.exists() else []
    paths += sorted(p for p in Path(f"{path}.d").glob("*") if p.suffix.lower() in (".yaml", ".yml"))
    merged: dict[str, list[str]] = {}
    for file in paths:
        for key, value in read_yaml(file).items():
            items = [_text(item) for item in (value if isinstance(value, list) else [value])]
            name = key.removesuffix("+")
            merged[name] = (merged.get(name, []) if name != key else []) + items
    return [(name, item) for name, items in merged.items() for item in items]


class Config:
    def __init__(self, command: str, argv: list[str]) -> None:
        snapshot = command == "etcd-snapshot"
        self._kinds = flags.COMMANDS[command]
        self._aliases = flags.SNAPSHOT_ALIASES if snapshot else flags.ALIASES
        if command == "certificate":
            self._aliases = self._aliases | {"s": "service"}
        self.operands: list[str] = []
        given = self._from_argv(argv)
        path = os.environ.get("K3S_CONFIG_FILE") or dict(given).get("config")
        if path and not Path(path).exists() and not Path(f"{path}.d").exists():
            raise Fatal(f"stat {path}: no such file or directory")
        reads_files = command not in ("token", "certificate")
        stored = _from_files(Path(path or "/etc/rancher/k3s/config.yaml")) if reads_files else []
        # The snapshot command shares the server's file, so it must skip the server's keys.
        stored = [p for p in stored if not snapshot or p[0] in self._kinds]
        self.words = [command, *(f"--{name}={value}" for name, value in stored), *argv]
        self._values: dict[str, list[str]] = {}
        for variable, name in flags.ENVIRONMENT.items():
            if name in self._kinds and os.environ.get(variable):
                self._set(name, os.environ[variable])
        for name, value in stored + given:
            self._set(self._known(name), value)
        self.data = Path(self.string("data-dir", "/var/lib/rancher/k3s")).absolute()

    def _known(self, name: str) -> str:
        name = self._aliases.get(name, name)
        if name not in self._kinds:
            raise Fatal(f"flag provided but not defined: -{name}")
        return name

    def _from_argv(self, argv: list[str]) -> Pairs:
        pairs = []
        words = iter(argv)
        for word in words:
            if not word.startswith("-"):
                self.operands.append(word)
                continue
            name, equals, inline = word.lstrip("-").partition("=")
            name = self._known(name)
            value = (
                inline if equals else "true" if self._kinds[name] == "bool" else next(words, None)
            )
            if value is None:
                raise Fatal(f"flag needs an argument: -{name}")
            pairs.append((name, value))
        return pairs

    def _set(self, name: str, value: str) -> None:
        kind = self._kinds[name]
        if kind == "bool" and value not in TRUE + FALSE or kind == "int" and not value.isdigit():
            raise Fatal(f'invalid value "{value}" for flag -{name}: parse error')
        self._values.setdefault(name, []).append(value)

    def values(self, name: str) -> list[str]:
        return list(self._values.get(name, []))

    def split(self, name: str, default: str = "") -> list[str]:
        """The items of a list whose values may also hold commas."""
        joined = ",".join(self.values(name)) or default
        return [item.strip() for item in joined.split(",") if item.strip()]

    def string(self, name: str, default: str = "") -> str:
        return self._values.get(name, [""])[-1] or default

    def on(self, name: str) -> bool:
        return self.string(name) in TRUE

    def secret(self, name: str) -> str:
        """A token. Its file wins over the inline value, and is waited for."""
        file = self.string(f"{name}-file")
        if not file:
            return self.string(name)
        for _ in range(120):
            if Path(file).exists():
                return Path(file).read_text().strip()
            log.info(f'Waiting for file "{file}" to be created')
            time.sleep(2)
        raise Fatal(f"Timeout while trying to read the file {file}")

    def refuse_unsupported(self) -> None:
        if self.operands:
            raise Fatal(f"unexpected argument: {self.operands[0]}")
        self.refuse(flags.UNSUPPORTED + flags.UNSUPPORTED_S3)

    def refuse(self, names: list[str]) -> None:
        for name in names:
            if self.string(name) not in ("", *FALSE):
                raise log.unsupported(f"--{name}")

    def component(self, name: str, defaults: dict[str, object]) -> list[str]:
        """A component's flags: the defaults, overridden by the NAME-arg setting."""
        initial = {k: [_text(v)] for k, v in defaults.items() if v not in (None, "")}
        chosen: dict[str, list[str]] = {}
        for item in self.values(f"{name}-arg"):
            given, equals, value = item.removeprefix("--").partition("=")
            key, new = given.rstrip("+-"), [value if equals else "true"]
            if name == "kubelet" and key in ("config", "config-dir"):
                continue  # these become drop-ins
            default, earlier = initial.pop(key, []), chosen.get(key, [])
            if given.endswith("-"):
                chosen[key] = new + default + earlier
            else:
                chosen[key] = (default if given.endswith("+") else []) + earlier + new
        return [f"--{k}={value}" for k, values in (initial | chosen).items() for value in values]
