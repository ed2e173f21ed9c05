"""One machine: its power, its disk and its boots. Callers hold the lock."""

import uuid
from collections.abc import Callable
from dataclasses import dataclass

from . import lab
from .config import Config, version_in

VERSION = "v1.12.6"


@dataclass
class Disk:
    version: str = VERSION
    platform: str = "metal"
    installed: bool = False
    drive: Config | None = None  # Metal3's user data
    broken: bool = False  # the user data is invalid, so booting never ends
    config: Config | None = None  # on STATE
    member: int | None = None  # the etcd data, on EPHEMERAL


class Host:
    def __init__(self, name: str, number: int, disk: Disk | None) -> None:
        self.name = name
        self.address = f"{lab.SUBNET}.{number}"
        self.mac = f"52:54:00:88:00:{number:02x}"
        self.link = f"enx{self.mac.replace(':', '')}"
        self.uuid = str(uuid.uuid5(uuid.NAMESPACE_DNS, f"{name}.lab.invalid"))
        self.disk = disk
        self.plugged = True
        self.powered = False
        self.failure: str | None = None
        self.forget()

    def forget(self) -> None:
        """Loses what a machine keeps only in memory."""
        self.boot_id = ""
        self.config: Config | None = None
        self.pending: tuple[float, Callable[[], None]] | None = None
        self.rollback: tuple[float, Config] | None = None
        self.join_at: float | None = None
        self.left_etcd = False
        self.snapshot = b""

    @property
    def member(self) -> int | None:
        return self.disk.member if self.disk else None

    @property
    def hostname(self) -> str:
        named = self.config and self.config.hostname()
        return named or f"talos-{self.uuid[:3]}-{self.uuid[3:6]}"

    def event(self, what: str, **details: object) -> None:
        lab.event(self.name, what, **details)

    def power(self, on: bool) -> None:
        if self.powered != (on and self.plugged):
            self.powered = not self.powered
            self.forget()
            self.event("powered-on" if self.powered else "powered-off")
            if self.powered:
                self.begin(self.boot)

    def begin(self, action: Callable[[], None]) -> None:
        """Runs `action` one step from now. Talos runs one sequence at a time, and drops others."""
        if self.pending:
            self.event("ignored", reason="another sequence is running")
        else:
            self.pending = (lab.later(), action)

    def tick(self) -> None:
        if self.rollback and lab.passed(self.rollback[0]):
            self.config, self.rollback = self.rollback[1], None
            self.event("rolled-back")
        if self.pending and lab.passed(self.pending[0]):
            action, self.pending = self.pending[1], None
            action()

    def boot(self) -> None:
        if disk := self.disk:
            self.config = disk.config = disk.config or disk.drive
            if self.config or not disk.broken:
                self.boot_id = str(uuid.uuid4())
                self.event("booted", version=disk.version, maintenance=self.config is None)

    def reboot(self) -> None:
        self.event("rebooting")
        self.forget()
        self.begin(self.boot)

    def configure(self, config: Config) -> None:
        """Leaves maintenance mode. Only an installation takes a reboot."""
        assert self.disk
        self.disk.config = config
        if self.disk.installed:
            self.config = config
        else:
            self.disk.installed = True
            self.disk.version = version_in(config.get("machine.install.image") or "") or VERSION
            self.reboot()


hosts: dict[str, Host] = {}
