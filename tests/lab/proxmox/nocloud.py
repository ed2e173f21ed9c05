"""Reads a NoCloud ISO as Linux would: by Rock Ridge's names, else Joliet's, else ISO 9660's."""

from collections.abc import Iterator

SECTOR = 2048


def number(data: bytes, at: int) -> int:
    return int.from_bytes(data[at : at + 4], "little")


def extent(iso: bytes, record: bytes) -> bytes:
    start = number(record, 2) * SECTOR
    return iso[start : start + number(record, 10)]


def files(iso: bytes, descriptor: bytes) -> Iterator[bytes]:
    folder, at = extent(iso, descriptor[156:190]), 0
    while at < len(folder):
        record = folder[at : at + folder[at]]
        if record and not record[25] & 2:
            yield record
        at += len(record) or SECTOR - at % SECTOR


def rock_ridge_name(record: bytes) -> str | None:
    entries = record[33 + (record[32] | 1) :]
    while len(entries) >= 4 and entries[2]:
        if entries.startswith(b"NM"):
            return entries[5 : entries[2]].decode()
        entries = entries[entries[2] :]
    return None


def plain_name(record: bytes, encoding: str) -> str:
    return record[33 : 33 + record[32]].decode(encoding).removesuffix(";1").removesuffix(".")


def read(iso: bytes) -> dict[str, str]:
    """The files at the top, or none unless cloud-init would take the image for its seed."""
    descriptors = [iso[at : at + SECTOR] for at in range(16 * SECTOR, 20 * SECTOR, SECTOR)]
    kinds = {each[0]: each for each in descriptors if each[1:6] == b"CD001"}
    if 1 not in kinds or kinds[1][40:72].strip() not in (b"cidata", b"CIDATA"):
        return {}
    named = {name: each for each in files(iso, kinds[1]) if (name := rock_ridge_name(each))}
    if not named and 2 in kinds:
        named = {plain_name(each, "utf-16-be"): each for each in files(iso, kinds[2])}
    if not named:
        named = {plain_name(each, "ascii").lower(): each for each in files(iso, kinds[1])}
    found = {name: extent(iso, record).decode() for name, record in named.items()}
    return found if {"user-data", "meta-data"} <= found.keys() else {}
