"""A server's cluster-wide settings, which it hands to joining nodes."""

import ipaddress

from . import log
from .client import Json
from .config import Config
from .log import Fatal

_SWITCHES = [
    "disable-cloud-controller",
    "disable-helm-controller",
    "disable-network-policy",
    "secrets-encryption",
    "embedded-registry",
    "flannel-ipv6-masq",
    "flannel-external-ip",
    "supervisor-metrics",
]
# The first of each is the default.
_CHOICES = {
    "flannel-backend": ("vxlan", "host-gw", "wireguard-native", "none"),
    "egress-selector-mode": ("agent", "cluster", "pod", "disabled"),
    "secrets-encryption-provider": ("aescbc", "secretbox"),
}


def critical(config: Config) -> Json:
    """The settings that must be the same on every server."""
    values: Json = {name: config.on(name) for name in _SWITCHES}
    for name, choices in _CHOICES.items():
        values[name] = config.string(name, choices[0])
        if values[name] not in choices:
            raise Fatal(f"invalid {name} {values[name]}")
    for name, default in (("cluster-cidr", "10.42.0.0/16"), ("service-cidr", "10.43.0.0/16")):
        try:
            values[name] = [
                str(ipaddress.ip_network(c, False)) for c in config.split(name, default)
            ]
        except ValueError as error:
            raise Fatal(f"invalid {name}: {error}") from error
    tenth = [str(ipaddress.ip_network(cidr)[10]) for cidr in values["service-cidr"]]
    values["cluster-dns"] = config.split("cluster-dns") or tenth
    values["cluster-domain"] = config.string("cluster-domain", "cluster.local")
    values["disable-servicelb"] = "servicelb" in config.split("disable")
    return values


def shared(config: Config) -> Json:
    return critical(config) | {"disable-kube-proxy": config.on("disable-kube-proxy")}


def compare(config: Config, cluster: Json) -> None:
    differing = [name for name, value in critical(config).items() if cluster[name] != value]
    for name in differing:
        log.warning(f"critical configuration mismatched: {name}")
    if differing:
        raise Fatal(
            "failed to validate server configuration: "
            "critical configuration value mismatch between servers"
        )
