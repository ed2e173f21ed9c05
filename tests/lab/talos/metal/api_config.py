"""ApplyConfiguration."""

import time

from grpc import StatusCode

from . import lab, vip
from .api_machine import shut_down_and_boot
from .config import Config, Invalid, diff
from .rpc import Call, Failure
from .wire import Fields, Message

MODES = ["reboot", "auto", "no-reboot", "staged", "try"]


def apply(call: Call) -> list[Message]:
    mode, dry = MODES[call.request.number(4)], bool(call.request.number(5))
    fresh = call.host.config is None
    if mode == "reboot" and call.disk.release >= 14:
        text = "the REBOOT mode is not supported, please use AUTO or NO_REBOOT modes instead"
        raise Failure(text, StatusCode.UNIMPLEMENTED)
    if fresh and mode in ("no-reboot", "staged") and call.disk.release < 13:
        text = f"apply configuration --mode='{mode}' is not supported in maintenance mode"
        raise Failure(text, StatusCode.UNIMPLEMENTED)
    if mode != "try":
        call.host.rollback = None
    try:
        config = Config(call.request.blob(1), "cloud" if call.disk.installed else "metal")
        config.check(call.disk.version)
    except Invalid as error:
        prefix = "configuration validation failed: " if fresh else ""
        raise Failure(f"{prefix}{error}", StatusCode.INVALID_ARGUMENT) from error
    with lab.lock:
        return [first(call, config, mode, dry) if fresh else change(call, config, mode, dry)]


def first(call: Call, config: Config, mode: str, dry: bool) -> Message:
    if dry:
        state = "Node is running in maintenance mode and does not have a config yet."
        return {4: f"Dry run summary:\n{state}"}
    call.host.event("applied", mode=mode, maintenance=True, reboot=not call.disk.installed)
    call.host.begin(lambda: call.host.configure(config))
    return {}


def change(call: Call, config: Config, asked: str, dry: bool) -> Message:
    host, old, mode, reason = call.host, call.config, asked, ""
    if call.disk.release < 14 and (fixed := diff([old.fixed_part()], [config.fixed_part()])):
        reason = f"this config change can't be applied in immediate mode\ndiff:\n{fixed}"
        if mode in ("no-reboot", "try"):
            raise Failure(reason, StatusCode.INVALID_ARGUMENT)
    if mode == "auto":
        mode = "reboot" if reason else "no-reboot"
    details = {
        "reboot": "Applied configuration with a reboot",
        "staged": "Staged configuration to be applied after the next reboot",
    }.get(mode, "Applied configuration without a reboot")
    changes = diff(old.documents, config.documents)
    if dry:
        summary = f"Dry run summary:\n{details} (skipped in dry-run).\n"
        return {3: MODES.index(mode), 4: f"{summary}Config diff:\n\n{changes or 'No changes.'}"}

    host.event(
        "applied", mode=asked, maintenance=False, reboot=mode == "reboot", changed=bool(changes)
    )
    if mode == "try":
        seconds = Fields(call.request.blob(6)).number(1) or 60
        host.rollback = (time.monotonic() + seconds, old)
        span = f"{seconds // 60}m{seconds % 60}s".removeprefix("0m")
        details += "\nThe config is applied in 'try' mode"
        details += f" and will be automatically reverted back in {span}"
    else:
        call.disk.config, host.applied = config, True
    if mode in ("no-reboot", "try"):
        if host in vip.holders.values() and not config.agrees(old, "cluster.apiServer"):
            host.event("vip-held-without-api")  # Talos notices only a pod that it sees gone
        host.config = config
        host.volumes()
    if mode == "reboot":
        host.pending = None  # this reboot takes over from any other sequence
        host.begin(lambda: shut_down_and_boot(host))
    return {
        3: MODES.index(mode),
        4: details + (f": {reason}" if reason and asked == "auto" else ""),
    }
