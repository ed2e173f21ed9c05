"""The servers' shared files as the datastore keeps them: under one key, sealed with the token."""

import base64
import hashlib
import json
import re
import secrets
import time
from pathlib import Path

from .client import Json
from .etcd import Etcd
from .log import Fatal

OTHER_TOKEN = "bootstrap data already found and encrypted with different token"
# A value names its time and key, so the newest can be found in a database file without etcd.
_VALUE = re.compile(rb"sealed:(\d{19}):(/bootstrap/\w{12}):(\w{16}):([\w+/=]+);")


def _key(password: str) -> bytes:
    return b"/bootstrap/" + hashlib.sha256(password.encode()).hexdigest()[:12].encode()


def _mask(data: bytes, password: str, salt: bytes) -> bytes:
    stream = hashlib.shake_256(salt + password.encode()).digest(len(data))
    return bytes(a ^ b for a, b in zip(data, stream))


def _seal(shared: Json, password: str) -> bytes:
    salt = secrets.token_hex(8).encode()
    data = base64.b64encode(_mask(json.dumps(shared).encode(), password, salt))
    return b"sealed:%d:%b:%b:%b;" % (time.time_ns(), _key(password), salt, data)


def _unseal(values: bytes, password: str) -> Json | None:
    if not (found := _VALUE.findall(values)):
        return None
    _, key, salt, data = max(found)
    if key != _key(password):
        raise Fatal(OTHER_TOKEN)
    shared: Json = json.loads(_mask(base64.b64decode(data), password, salt))
    return shared


def _wire(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _stored(etcd: Etcd, stale: bool = False) -> dict[bytes, bytes]:
    span = {"key": _wire(b"/bootstrap/"), "range_end": _wire(b"/bootstrap0")}
    found = etcd.call("kv/range", span | {"serializable": stale})
    return {base64.b64decode(i["key"]): base64.b64decode(i["value"]) for i in found.get("kvs", [])}


def from_file(database: Path, password: str) -> Json | None:
    return _unseal(database.read_bytes(), password) if database.exists() else None


def from_etcd(etcd: Etcd, password: str) -> Json | None:
    """Needs no quorum, which the server that asks may be the one to restore."""
    return _unseal(b"".join(_stored(etcd, stale=True).values()), password)


def save(etcd: Etcd, password: str, replacing: str | None = None) -> None:
    """Stores the files once. Only a rotation, which names the old password, stores them again."""
    key, present = _key(password), set(_stored(etcd))
    old = {_key(replacing)} - {key} if replacing else set()
    if present - old - {key}:
        raise Fatal(f"failed to save bootstrap data: {OTHER_TOKEN}")
    if replacing or not present:
        value = _seal(etcd.credentials.export(), password)
        steps = [{"requestPut": {"key": _wire(key), "value": _wire(value)}}]
        steps += [{"requestDeleteRange": {"key": _wire(stale)}} for stale in old]
        etcd.call("kv/txn", {"success": steps})
