"""Writing files so that a power cut never leaves half of one."""

import json
import os
import threading
from pathlib import Path


def _beside(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".{path.name}.{threading.get_native_id()}")


def write(path: Path, content: str | bytes, mode: int = 0o600) -> Path:
    new = _beside(path)
    with open(os.open(new, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
        file.write(content.encode() if isinstance(content, str) else content)
    new.chmod(mode)
    return new.replace(path)


def write_json(path: Path, value: object, mode: int = 0o600) -> Path:
    return write(path, json.dumps(value, indent=2) + "\n", mode)


def link(path: Path, target: Path) -> None:
    new = _beside(path)
    new.unlink(missing_ok=True)
    new.symlink_to(target)
    new.replace(path)
