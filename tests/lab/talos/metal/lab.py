"""What every part shares: paths, the lock, the pace and the event log."""

import json
import os
import subprocess
import threading
import time
from pathlib import Path
from typing import Any

Json = dict[str, Any]

DIR = Path(os.environ["LAB_DIR"])
STATE = DIR / "state"
BIN = DIR / "bin"
SUBNET = "10.88.0"
GATEWAY = f"{SUBNET}.1"

# Guards hosts and clusters. Of programs, only etcd is waited for while it is held.
lock = threading.RLock()
step = 0.5
behind = 0.0  # by how many seconds the nodes' clocks are slow


def later(steps: float = 1) -> float:
    return time.monotonic() + steps * step


def passed(moment: float) -> bool:
    return time.monotonic() >= moment


def event(host: str, what: str, **details: object) -> None:
    line = {"host": host, "what": what, **details, "time": round(time.time(), 3)}
    with lock, (DIR / "events.jsonl").open("a") as log:
        log.write(json.dumps(line) + "\n")


def set_address(address: str, present: bool) -> None:
    verb = "replace" if present else "del"
    subprocess.run(["ip", "addr", verb, f"{address}/32", "dev", "lo"], check=True)
