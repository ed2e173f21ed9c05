"""Tokens: a bare password, or K10<CA hash>::<user>:<password>."""

import hashlib
import re
from dataclasses import dataclass

from .log import Fatal


@dataclass(frozen=True)
class Token:
    ca_hash: str
    user: str
    password: str

    def __str__(self) -> str:
        return f"K10{self.ca_hash}::{self.user}:{self.password}"


def parse(text: str) -> Token:
    if not text:
        raise Fatal("token must not be empty")
    if re.fullmatch(r"(K10\w*::)?[a-z0-9]{6}\.[a-z0-9]{16}", text):
        raise Fatal("failed to normalize token; bootstrap tokens cannot be used here")
    if not text.startswith("K10"):
        return Token("", "", text)
    match = re.fullmatch(r"K10([0-9a-f]{64})?::([^:]*):(.+)", text)
    if not match:
        raise Fatal("invalid token format")
    return Token(match[1] or "", match[2], match[3])


def ca_hash(pem: str) -> str:
    return hashlib.sha256(pem.encode()).hexdigest()
