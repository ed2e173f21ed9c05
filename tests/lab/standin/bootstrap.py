"""The servers' shared files as the datastore keeps them: under one key, sealed with the token."""

import base64
import hashlib
import json
import re
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from . import cipher
from .client import Json
from .etcd import Etcd
from .log import Fatal

OTHER_TOKEN = "bootstrap data already found and encrypted with different token"
_NUMBER = rb"[\x80-\xff]*[\x00-\x7f]"
# etcd's message KeyValue, as a database file has it. The groups are key, revision, length and value.
_ENTRY = re.compile(
    rb"\n\x17(/bootstrap/\w{12})\x10%b\x18(%b)\x20%b\x2a(%b)(\w{16}:[\w+/=]+)" % ((_NUMBER,) * 4)
)
_AUTHORITIES = {
    "ServerCA": "server-ca",
    "ClientCA": "client-ca",
    "RequestHeaderCA": "request-header-ca",
    "ETCDServerCA": "etcd/server-ca",
    "ETCDPeerCA": "etcd/peer-ca",
}
_FILES = {
    **{field: f"tls/{stem}.crt" for field, stem in _AUTHORITIES.items()},
    **{f"{field}Key": f"tls/{stem}.key" for field, stem in _AUTHORITIES.items()},
    "ServiceKey": "tls/service.key",
    "PasswdFile": "cred/passwd",
    "EncryptionConfig": "cred/encryption-config.json",
}


def _key(password: str) -> bytes:
    return b"/bootstrap/" + hashlib.sha256(password.encode()).hexdigest()[:12].encode()


def _seal(shared: Json, password: str) -> bytes:
    fields = {
        field: {
            "Timestamp": datetime.fromtimestamp(shared[name]["Timestamp"], UTC).isoformat(),
            "Content": _wire(shared[name]["Content"].encode()),
        }
        for field, name in _FILES.items()
        if name in shared
    }
    return cipher.seal(json.dumps(fields).encode() + b"\n", password)


def _unseal(value: bytes, password: str) -> Json:
    return {
        _FILES[field]: {
            "Timestamp": datetime.fromisoformat(file["Timestamp"]).timestamp(),
            "Content": base64.b64decode(file["Content"]).decode(),
        }
        for field, file in json.loads(cipher.unseal(value, password)).items()
    }


def _number(varint: bytes) -> int:
    return sum((byte & 0x7F) << 7 * place for place, byte in enumerate(varint))


def _wire(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _stored(etcd: Etcd, stale: bool = False) -> dict[bytes, bytes]:
    span = {"key": _wire(b"/bootstrap/"), "range_end": _wire(b"/bootstrap0")}
    found = etcd.call("kv/range", span | {"serializable": stale})
    return {base64.b64decode(i["key"]): base64.b64decode(i["value"]) for i in found.get("kvs", [])}


def from_file(database: Path, password: str) -> Json | None:
    if not (found := _ENTRY.findall(database.read_bytes()) if database.exists() else []):
        return None
    newest = max(_number(revision) for _, revision, _, _ in found)
    for key, revision, length, value in found:
        if (key, _number(revision)) == (_key(password), newest):
            with suppress(ValueError):  # a freed page may hold a part of a copy
                return _unseal(value[: _number(length)], password)
    raise Fatal(OTHER_TOKEN)


def from_etcd(etcd: Etcd, password: str) -> Json | None:
    """Needs no quorum, which the server that asks may be the one to restore."""
    if not (stored := _stored(etcd, stale=True)):
        return None
    if _key(password) not in stored:
        raise Fatal(OTHER_TOKEN)
    return _unseal(stored[_key(password)], password)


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
