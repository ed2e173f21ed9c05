"""What the handlers of Talos's API share."""

from collections.abc import Callable
from dataclasses import dataclass

from grpc import StatusCode

from .config import Config
from .host import Disk, Host
from .wire import Fields, Message


class Failure(Exception):
    def __init__(self, message: str, code: StatusCode = StatusCode.UNKNOWN) -> None:
        super().__init__(message)
        self.code = code


@dataclass
class Call:
    host: Host
    request: Fields
    endpoint: str = ""  # the host that forwarded it

    @property
    def disk(self) -> Disk:
        if not (self.host.disk and self.host.boot_id):
            raise Failure("the host is down", StatusCode.UNAVAILABLE)
        return self.host.disk

    @property
    def config(self) -> Config:
        if not self.host.config:
            raise Failure("API is not implemented in maintenance mode", StatusCode.UNIMPLEMENTED)
        return self.host.config

    def need_control_plane(self, api: str) -> None:
        if not self.config.control_plane:
            text = f"{api} is only available on control plane nodes"
            raise Failure(text, StatusCode.UNIMPLEMENTED)


Handler = Callable[[Call], list[Message]]


def chunks(data: bytes) -> list[Message]:
    return [{2: data[at : at + 65536]} for at in range(0, len(data), 65536)]
