"""Workers. Each goes on whether or not its client is still there."""

import contextlib
import itertools
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from .access import Caller
from .errors import ApiError, invalid
from .model import Json, Vm, lock
from .schema import COUNT, Param, Params, route

NODE = "/nodes/{node}"


@dataclass
class Task:
    upid: str
    node: str
    type: str
    id: str
    user: str
    outcome: str | None = None

    def summary(self) -> Json:
        return {key: getattr(self, key) for key in ("upid", "node", "type", "id", "user")}


@dataclass
class Pace:
    # The length of each slow step of a worker.
    seconds: float = 0.02
    # While this is set, no slow step ends.
    held: bool = False
    # Whether tasks that succeed say `WARNINGS: 1`.
    warns: bool = False


tasks: dict[str, Task] = {}
pace = Pace()
pids = itertools.count(0x1000)


def work() -> None:
    """A slow step, during which other requests are served."""
    end = time.monotonic() + pace.seconds
    while pace.held or time.monotonic() < end:
        lock.wait(0.01)


@contextlib.contextmanager
def unlocked() -> Iterator[None]:
    lock.release()
    try:
        yield
    finally:
        lock.acquire()


@contextlib.contextmanager
def holding(vm: Vm) -> Iterator[None]:
    if not lock.wait_for(lambda: not vm.busy, 10):
        file = f"/var/lock/qemu-server/lock-{vm.vmid}.conf"
        raise ApiError(f"can't lock file '{file}' - got timeout")
    vm.busy = True
    try:
        yield
    finally:
        vm.busy = False
        lock.notify_all()


def fork(caller: Caller, node: str, kind: str, subject: object, worker: Callable[[], None]) -> str:
    pid, now = next(pids), int(time.time())
    upid = f"UPID:{node}:{pid:08X}:{pid * 7:08X}:{now:08X}:{kind}:{subject}:{caller.name}:"
    task = tasks[upid] = Task(upid, node, kind, str(subject), caller.name)

    def run() -> None:
        with lock:
            try:
                worker()
                task.outcome = "WARNINGS: 1" if pace.warns else "OK"
            except ApiError as error:
                task.outcome = error.message
            except Exception as error:
                traceback.print_exc()
                task.outcome = f"the mock failed: {error!r}"
            lock.notify_all()

    threading.Thread(target=run, daemon=True).start()
    return upid


def may_see(caller: Caller, task: Task) -> bool:
    return task.user == caller.name or caller.may(f"/nodes/{task.node}", "Sys.Audit")


@route(f"GET {NODE}/tasks", {"source": Param(enum=("archive", "active", "all")), "limit": COUNT})
def index(caller: Caller, params: Params) -> list[Json]:
    source = params.get("source", "archive")
    found = [
        task.summary() | {"status": task.outcome or "RUNNING"}
        for task in reversed(tasks.values())
        if task.node == params["node"] and may_see(caller, task)
        if source in ("all", "archive" if task.outcome else "active")
    ]
    return found[: int(params.get("limit", 50))]


@route(f"GET {NODE}/tasks/{{upid}}/status")
def status(caller: Caller, params: Params) -> Json:
    task = tasks.get(params["upid"])
    if not task or task.node != params["node"]:
        raise invalid({"upid": "no such task"})
    if not may_see(caller, task):
        caller.require(f"/nodes/{task.node}", "Sys.Audit")
    ended = {"status": "stopped", "exitstatus": task.outcome}
    return task.summary() | (ended if task.outcome else {"status": "running"})
