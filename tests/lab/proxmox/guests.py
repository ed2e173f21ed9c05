"""What runs in a VM. By default nothing does."""

from dataclasses import dataclass


@dataclass
class Hardware:
    vmid: int
    mac: str
    # The URL of the image that the boot disk was made from.
    image: str
    seed: dict[str, str]


class Guests:
    def start(self, hardware: Hardware) -> None:
        pass

    def stop(self, vmid: int) -> None:
        pass

    def remove(self, vmid: int) -> None:
        pass

    def address(self, vmid: int) -> str | None:
        """As the guest agent reports it, if that runs."""
        return None


current = Guests()
