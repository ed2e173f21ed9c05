"""Just enough of protobuf's encoding. Messages are keyed by field number."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

Value: TypeAlias = "int | str | bytes | Message | Sequence[Value]"
Message: TypeAlias = Mapping[int, Value]


def varint(number: int) -> bytes:
    out = bytearray()
    while number > 0x7F:
        out.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*out, number])


def field(number: int, value: Value) -> bytes:
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    if isinstance(value, str):
        return field(number, value.encode())
    if isinstance(value, bytes):
        return varint(number << 3 | 2) + varint(len(value)) + value
    if isinstance(value, Mapping):
        return field(number, encode(value))
    return b"".join(field(number, item) for item in value)


def encode(message: Message) -> bytes:
    return b"".join(field(number, value) for number, value in message.items())


def read_varint(data: bytes, at: int) -> tuple[int, int]:
    number = shift = 0
    while data[at] & 0x80:
        number |= (data[at] & 0x7F) << shift
        at, shift = at + 1, shift + 7
    return number | data[at] << shift, at + 1


class Fields:
    """A received message. No request here has fixed-width fields."""

    def __init__(self, data: bytes) -> None:
        self.numbers: dict[int, int] = {}
        self.blobs: dict[int, list[bytes]] = {}
        at = 0
        while at < len(data):
            tag, at = read_varint(data, at)
            value, at = read_varint(data, at)
            if tag & 7 == 0:
                self.numbers[tag >> 3] = value
            else:
                self.blobs.setdefault(tag >> 3, []).append(data[at : at + value])
                at += value

    def number(self, number: int) -> int:
        return self.numbers.get(number, 0)

    def blob(self, number: int) -> bytes:
        return self.blobs.get(number, [b""])[-1]

    def text(self, number: int) -> str:
        return self.blob(number).decode()

    def messages(self, number: int) -> list["Fields"]:
        return [Fields(blob) for blob in self.blobs.get(number, [])]
