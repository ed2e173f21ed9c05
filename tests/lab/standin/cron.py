"""Schedules: five numeric fields, @hourly and its kin, or @every."""

import re
import time
from collections.abc import Callable

from . import log

_RANGES = ((0, 59), (0, 23), (1, 31), (1, 12), (0, 6))
_UNITS = {"h": 3600, "m": 60, "s": 1}
_NAMED = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
}


def _values(field: str, low: int, high: int) -> set[int]:
    chosen: set[int] = set()
    for part in field.split(","):
        if not (match := re.fullmatch(r"(?:\*|(\d+)(?:-(\d+))?)(?:/([1-9]\d*))?", part)):
            raise ValueError
        first = int(match[1] or low)
        last = int(match[2] or (first if match[1] and not match[3] else high))
        if not low <= first <= last <= high:
            raise ValueError
        chosen.update(range(first, last + 1, int(match[3] or 1)))
    return chosen


def waiter(schedule: str) -> Callable[[], None]:
    """A function that returns when the schedule is next due."""
    if re.fullmatch(r"@every (\d+[hms])+", schedule):
        seconds = sum(int(n) * _UNITS[u] for n, u in re.findall(r"(\d+)([hms])", schedule))
        return lambda: time.sleep(max(seconds, 1))
    fields = _NAMED.get(schedule, schedule).split()
    try:
        allowed = [_values(field, *limits) for field, limits in zip(fields, _RANGES, strict=True)]
    except ValueError as error:
        raise log.unsupported(f"the schedule {schedule}") from error

    def wait() -> None:
        while True:
            time.sleep(60.1 - time.time() % 60)
            now = time.localtime()
            parts = (now.tm_min, now.tm_hour, now.tm_mday, now.tm_mon, (now.tm_wday + 1) % 7)
            minute, hour, day, month, weekday = (p in a for p, a in zip(parts, allowed))
            today = day and weekday if "*" in (fields[2], fields[4]) else day or weekday
            if minute and hour and month and today:
                return

    return wait
