"""Children and threads. K3s is one process, so when any part ends, all of it does."""

import os
import queue
import signal
import socket
import subprocess
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NoReturn, TypeVar

from . import log
from .log import Fatal, Retry

T = TypeVar("T")
Command = Sequence[str | Path]

_ending: queue.SimpleQueue[BaseException | None] = queue.SimpleQueue()
_children: list[tuple[subprocess.Popen[bytes], bool]] = []


def run(*command: str | Path, stdin: str = "") -> str:
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, check=False)
    if done.returncode:
        reason = done.stderr.strip().rpartition("\n")[2]
        raise Retry(f"{Path(command[0]).name}: {reason}")
    return done.stdout


def retry(what: str, action: Callable[[], T], pause: float = 0.25) -> T:
    """Repeats ACTION until it works, and says why every five seconds."""
    speak = time.monotonic() + 1
    while True:
        try:
            return action()
        except (Retry, OSError) as error:
            if time.monotonic() >= speak:
                log.info(f"{what}: {error}")
                speak = time.monotonic() + 5
        time.sleep(pause)


def background(action: Callable[[], object]) -> None:
    def guarded() -> None:
        try:
            action()
        except SystemExit:
            _ending.put(None)
        except BaseException as error:
            _ending.put(error)

    threading.Thread(target=guarded, daemon=True).start()


def launch(
    command: Command, *, gentle: bool = False, on_line: Callable[[bytes], None] | None = None
) -> None:
    """Starts a part of K3s. A gentle one gets SIGTERM at the end; the others SIGKILL."""

    # The parent-death signal follows the starting thread, so that thread stays to wait.
    def attend() -> NoReturn:
        child = subprocess.Popen(
            ["setpriv", "--pdeathsig", "KILL", *command],
            stdin=subprocess.DEVNULL,
            stderr=subprocess.PIPE if on_line else None,
            # The hosts share few cores and much memory, so Go collects garbage less often.
            env={"GOGC": "300"} | {k: v for k, v in os.environ.items() if k != "NOTIFY_SOCKET"},
        )
        _children.append((child, gentle))
        if child.stderr and on_line:
            for line in child.stderr:
                on_line(line)
        raise Fatal(f"{Path(command[0]).name} exited: status {child.wait()}")

    background(attend)


def notify_ready() -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
            systemd.sendto(b"READY=1\n", "\0" + address[1:] if address[0] == "@" else address)


def supervise(title: str, start: Callable[[], object]) -> NoReturn:
    """Runs START, then stays until a signal comes or a part fails."""
    Path("/proc/self/comm").write_text(title)
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: _ending.put(None))
    background(start)
    failure = _ending.get()
    for child, gentle in reversed(_children):
        child.send_signal(signal.SIGTERM if gentle else signal.SIGKILL)
    for child, _ in _children:
        try:
            child.wait(3)
        except subprocess.TimeoutExpired:
            child.kill()
    if failure:
        if not isinstance(failure, Fatal | Retry | OSError):
            traceback.print_exception(failure)
        log.write("fatal", failure)
    os._exit(1 if failure else 0)
