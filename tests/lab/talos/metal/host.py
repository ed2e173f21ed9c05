"""One machine: its power, its disk and its boots. Callers hold the lock."""

import re
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field

from . import factory, lab, volumes
from .config import Config, Invalid, minor
from .volumes import Volume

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
    debris: bool = False  # what a failed restore left in etcd's directory
    schematic: str | None = None
    upgraded: factory.System | None = None  # what the next boot starts
    device: str = "/dev/sda"
    volumes: dict[str, Volume] = field(default_factory=dict)

    @property
    def release(self) -> int:
        return minor(self.version)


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
        self.install_failure: str | None = None
        self.dhcp_name = f"{name}.lab.example" if disk else ""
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
        self.etcd_failure = ""
        self.installing = False
        self.upgrading = False
        self.applied = False
        self.kubelet_restarts = 0

    @property
    def up(self) -> bool:
        """Its services run."""
        return bool(self.config) and not self.installing

    @property
    def has_etcd_data(self) -> bool:
        return bool(self.disk and (self.disk.member or self.disk.debris))

    @property
    def member(self) -> int | None:
        return self.disk.member if self.disk else None

    @property
    def full_name(self) -> str:
        default = f"talos-{self.uuid[:3]}-{self.uuid[3:6]}" if self.config else ""
        return (self.config and self.config.hostname()) or self.dhcp_name or default

    @property
    def hostname(self) -> str:
        return self.full_name.partition(".")[0]

    @property
    def nodename(self) -> str:
        name = (
            self.full_name
            if self.config and self.config.get("machine.kubelet.registerWithFQDN")
            else self.hostname
        )
        return re.sub("[^a-z0-9.-]", "", name.lower().replace("_", "-")).strip("-.")

    def volumes(self) -> dict[str, Volume]:
        if not (self.disk and self.config and self.up):
            return {}
        return volumes.provision(
            self.config, self.disk.release, self.disk.device, self.disk.volumes
        )

    def event(self, what: str, **details: object) -> None:
        if (
            what == "provisioned" and self.disk
        ):  # only here does the operator name the image that it wrote
            self.disk.schematic = factory.note_image(str(details["image"]))
        lab.event(self.name, what, **details)

    def power(self, on: bool) -> None:
        if self.powered != (on and self.plugged):
            self.powered = not self.powered
            self.forget()
            self.event("powered-on" if self.powered else "powered-off")
            if self.powered:
                self.begin(self.boot)

    def begin(self, action: Callable[[], None], steps: int = 1) -> None:
        """Runs `action` later. Talos runs one sequence at a time, and drops others."""
        if self.pending:
            self.event("ignored", reason="another sequence is running")
        else:
            self.pending = (lab.later(steps), action)

    def tick(self) -> None:
        if self.rollback and lab.passed(self.rollback[0]):
            self.config, self.rollback = self.rollback[1], None
            self.event("rolled-back")
        if self.pending and lab.passed(self.pending[0]):
            action, self.pending = self.pending[1], None
            action()

    def boot(self) -> None:
        if disk := self.disk:
            if disk.upgraded:
                (disk.version, disk.schematic, disk.platform), disk.upgraded = disk.upgraded, None
            try:
                if config := disk.config or disk.drive:
                    config.check(disk.version)
            except Invalid as error:
                self.event("config-rejected", reason=str(error))
                return
            self.config = disk.config = config
            self.volumes()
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
        if self.disk.installed:
            self.config = self.disk.config = config
            self.volumes()
        elif self.disk.release >= 13:  # its API starts before the installer does
            self.config, self.installing = config, True
            self.event("installing", image=config.get("machine.install.image"))
            self.begin(lambda: self.install(config), steps=4)
        else:
            self.install(config)

    def install(self, config: Config) -> None:
        assert self.disk
        disk, image = self.disk, config.get("machine.install.image")
        system = factory.pull(image) if image else factory.System(disk.version, None, "metal")
        failure, self.install_failure = self.install_failure, None
        if system and not failure:
            disk.config, disk.installed, disk.upgraded = config, True, system
            disk.device = volumes.system_disk(config)
            self.event("installed", image=image, disk=disk.device)
        else:
            self.event(
                "install-failed", image=image, reason=failure or "failed to pull image: not found"
            )
        self.reboot()

    def upgrade(self, image: str, api: str) -> str | None:
        """Runs an installer, and returns its error."""
        system = factory.pull(image)
        assert self.disk and self.config and system
        failure, self.install_failure = self.install_failure, None
        if not -1 <= minor(system.version) - self.disk.release <= 2:
            failure = (
                f"host version {self.disk.version} cannot be upgraded to Talos {system.version}"
            )
        try:
            self.config.check(system.version)
        except Invalid as error:
            failure = str(error)
        if failure:
            self.event("upgrade-failed", version=system.version, image=image, reason=failure)
            return failure
        if not self.config.get("machine.install.grubUseUKICmdline"):
            system = system._replace(platform=self.disk.platform)
        self.disk.upgraded = system
        self.event("upgraded", image=image, api=api, **system._asdict())
        return None


hosts: dict[str, Host] = {}
