"""The lab, as seen from the machine that runs it."""

import os
import subprocess
from pathlib import Path

from .log import Fatal

DIR = Path(os.environ["LAB_DIR"])
HOSTS = DIR / "hosts"


def lab(*args: str, stdin: str = "") -> None:
    """Runs lab.sh. It finishes even if the caller is killed, as a cloud's request would."""
    done = subprocess.run(
        ["bash", Path(__file__).parents[1] / "lab.sh", *args],
        input=stdin,
        capture_output=True,
        text=True,
        start_new_session=True,
    )
    if done.returncode:
        raise Fatal(f"lab.sh {args[0]} {args[1]}: status {done.returncode}: {done.stderr.strip()}")


def live_pid(file: Path) -> int | None:
    """The pid in a "PID START-TIME" file, if that very process still runs."""
    try:
        pid, started = file.read_text().split()
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()
    except (OSError, ValueError):
        return None
    return int(pid) if fields[19] == started and fields[0] != "Z" else None


def powered(host: str) -> bool:
    return live_pid(HOSTS / host / "power.pid") is not None


def address(host: str) -> str:
    return (HOSTS / host / "address").read_text().strip()
