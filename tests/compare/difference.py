"""Says how two sets of named texts differ."""

import difflib
import json
import re
from collections.abc import Mapping

MAX_LINES = 24
MAX_COLUMNS = 200


class Difference(Exception):
    """Ends a case. The message is what the user sees."""


def pretty(value: object) -> str:
    return json.dumps(value, indent=1, ensure_ascii=False)


def lines(text: str | None) -> list[str]:
    if text is None:
        return ["(absent)"]
    if text.startswith("{") and "\n" not in text.strip():
        return re.split(r'(?<=,)(?=["{])|(?<=\[)(?={)', text)
    return text.split("\n")


def require_same(what: str, release: Mapping[str, str], new: Mapping[str, str]) -> None:
    report: list[str] = []
    for name in {**release, **new}:
        if release.get(name) != new.get(name):
            sides = lines(release.get(name)), lines(new.get(name))
            diff = list(difflib.unified_diff(*sides, n=2, lineterm=""))[2:]
            report += [f"{name} (- release, + new)", *diff[:MAX_LINES]]
            report += [f"and {len(diff) - MAX_LINES} more lines"] * (len(diff) > MAX_LINES)
    if report:
        raise Difference("\n    ".join([what, *(line[:MAX_COLUMNS] for line in report)]))


def require(holds: bool, complaint: str) -> None:
    if not holds:
        raise Difference(complaint)
