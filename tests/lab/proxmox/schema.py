"""Routes, and the checking of their parameters. compare.py holds them to the published schema."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .access import Caller
from .errors import invalid

Params = dict[str, str]
Handler = Callable[[Caller, Params], Any]

LABEL = r"[a-zA-Z0-9]([a-zA-Z0-9-]*[a-zA-Z0-9])?"
TRUE, FALSE = ("1", "on", "yes", "true"), ("0", "off", "no", "false")


@dataclass(frozen=True)
class Param:
    type: str = "string"
    required: bool = False
    enum: tuple[str, ...] = ()
    minimum: int | None = None
    maximum: int | None = None
    max_length: int | None = None
    pattern: str | None = None
    requires: str | None = None

    def objection(self, value: str) -> str | None:
        if self.type == "boolean" and value.lower() not in TRUE + FALSE:
            return f"type check ('boolean') failed - got '{value}'"
        if self.type == "integer" and not re.fullmatch(r"[+-]?\d+", value):
            return f"type check ('integer') failed - got '{value}'"
        if self.minimum is not None and int(value) < self.minimum:
            return f"value must have a minimum value of {self.minimum}"
        if self.maximum is not None and int(value) > self.maximum:
            return f"value must have a maximum value of {self.maximum}"
        if self.max_length is not None and len(value) > self.max_length:
            return f"value may only be {self.max_length} characters long"
        if self.enum and value not in self.enum:
            return f"value '{value}' does not have a value in the enumeration '{self.enum}'"
        if self.pattern and not re.fullmatch(self.pattern, value):
            return "value does not match the regex pattern"
        return None


TEXT, FLAG = Param(), Param("boolean")
COUNT = Param("integer", minimum=0)
VMID = Param("integer", minimum=100, maximum=999_999_999)
NEW_VMID = Param("integer", required=True, minimum=100, maximum=999_999_999)
NAME = Param(pattern=rf"({LABEL}\.)*{LABEL}")
DIGEST = Param(max_length=40)
# How many of each numbered option there are.
SLOTS = {"ide": 4, "sata": 6, "scsi": 31, "virtio": 16, "net": 32, "serial": 4, "unused": 256}


def family(key: str) -> str:
    """`scsi[n]` for `scsi3`, as the schema spells it."""
    match = re.fullmatch(r"([a-z]+)(0|[1-9]\d*)", key)
    return f"{match[1]}[n]" if match and int(match[2]) < SLOTS.get(match[1], 0) else key


@dataclass(frozen=True)
class Route:
    method: str
    path: str
    params: dict[str, Param]
    # On the VM or the storage in the path. Any one is enough.
    privileges: tuple[str, ...]
    # Whether the node in the path is the one that answers.
    proxied: bool
    handler: Handler

    def match(self, path: str) -> Params | None:
        pattern = re.sub(
            r"\{(\w+)\}", r"(?P<\1>[^/]+)", self.path.replace("{volume}", "(?P<volume>.+)")
        )
        found = re.fullmatch(pattern, path)
        return found.groupdict() if found else None

    def check(self, given: Params) -> Params:
        errors = {
            key: "property is missing and it is not optional"
            for key, param in self.params.items()
            if param.required and key not in given
        }
        checked = {}
        for key, value in given.items():
            if not (param := self.params.get(family(key))):
                errors[key] = (
                    "property is not defined in schema"
                    " and the schema does not allow additional properties"
                )
            elif why := param.objection(value):
                errors[key] = why
            elif param.requires and param.requires not in given:
                errors[param.requires] = f"missing property - '{key}' requires this property"
            else:
                checked[key] = str(int(value.lower() in TRUE)) if param.type == "boolean" else value
        if errors:
            raise invalid(errors)
        return checked


routes: list[Route] = []


def route(
    request: str, params: dict[str, Param] | None = None, *privileges: str, proxied: bool = True
) -> Callable[[Handler], Handler]:
    method, path = request.split()

    def register(handler: Handler) -> Handler:
        is_proxied = proxied and "{node}" in path
        routes.append(Route(method, path, params or {}, privileges, is_proxied, handler))
        return handler

    return register
