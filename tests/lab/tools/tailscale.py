#!/usr/bin/python3 -IS
"""Stands in for tailscale and tailscaled. The tailnet is a VXLAN on the lab's network."""

import ipaddress
import json
import os
import re
import socket
import subprocess
import sys
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import NoReturn

KEY = "tskey-auth-lab"
DEVICE = "tailscale0"
RUNNING = Path("/run/tailscale")
STATE = Path("/var/lib/tailscale/tailscaled.state")
LOG = Path("/var/log/lab-tailscale.log")
Flags = dict[str, str]


@dataclass
class State:
    joined: bool = False
    hostname: str = ""
    accept_routes: bool = False
    routes: list[str] = field(default_factory=list)

    def save(self) -> None:
        draft = STATE.with_suffix(".new")
        draft.write_text(json.dumps(asdict(self)))
        draft.replace(STATE)


def load() -> State:
    return State(**json.loads(STATE.read_text())) if STATE.exists() else State()


def fail(message: str, status: int = 1) -> NoReturn:
    print(message, file=sys.stderr)
    sys.exit(status)


def record(line: str) -> None:
    if os.geteuid():
        fail("Access denied: prefs write access denied\n\nUse 'sudo tailscale'.")
    with LOG.open("a") as log:
        print(line, file=log)


def run(*command: str, stdin: str = "") -> str:
    return subprocess.check_output(command, input=stdin, text=True)


def own() -> tuple[str, int]:
    """The lab network's prefix, and this host's number in it."""
    links = json.loads(run("/sbin/ip", "-j", "-4", "addr", "show", "eth0"))
    prefix, _, number = str(links[0]["addr_info"][0]["local"]).rpartition(".")
    return prefix, int(number)


def addresses(number: int) -> list[str]:
    return [f"100.64.0.{number}", f"fd7a:115c:a1e0::{number}"]


def has_device() -> bool:
    return any(name == DEVICE for _, name in socket.if_nameindex())


def connect() -> None:
    """Each peer's MAC and lab address follow from its number, so nothing is exchanged."""
    if has_device():
        return
    prefix, mine = own()
    four, six = addresses(mine)
    links = [
        f"link add {DEVICE} address 02:64:00:00:00:{mine:02x} mtu 1280 "
        f"type vxlan id 100 dstport 41641 local {prefix}.{mine} dev eth0 nolearning",
        f"addr add {four}/32 dev {DEVICE}",
        f"addr add {six}/128 dev {DEVICE} nodad",
        f"link set {DEVICE} up",
        f"route add 100.64.0.0/24 dev {DEVICE} src {four}",
        f"route add fd7a:115c:a1e0::/64 dev {DEVICE}",
    ]
    peers = []
    for number in set(range(11, 251)) - {mine}:
        mac = f"02:64:00:00:00:{number:02x}"
        links += [f"neigh add {a} lladdr {mac} dev {DEVICE}" for a in addresses(number)]
        peers.append(f"fdb add {mac} dev {DEVICE} dst {prefix}.{number}")
    run("/sbin/ip", "-batch", "-", stdin="\n".join(links) + "\n")
    run("/sbin/bridge", "-batch", "-", stdin="\n".join(peers) + "\n")


def parse(words: list[str], strings: str = "", bools: str = "") -> Flags:
    """Reads flags as Go does."""
    flags: Flags = {}
    rest = iter(words)
    for word in rest:
        if not word.startswith("-"):
            fail("too many non-flag arguments")
        name, equals, value = word.removeprefix("-").removeprefix("-").partition("=")
        name = "auth-key" if name == "authkey" else name
        if name in bools.split():
            value = value if equals else "true"
            if value not in ("true", "false"):
                fail(f'invalid boolean value "{value}" for -{name}: parse error', 2)
        elif name not in strings.split():
            fail(f"flag provided but not defined: -{name}", 2)
        elif not equals:
            if (following := next(rest, None)) is None:
                fail(f"flag needs an argument: -{name}", 2)
            value = following
        if name in flags:
            fail(f'invalid value "{value}" for flag -{name}: flag provided multiple times', 2)
        flags[name] = value
    return flags


def routes(text: str) -> list[str]:
    found = []
    for item in text.split(",") if text else []:
        try:
            network = ipaddress.ip_network(item, strict=False)
        except ValueError:
            network = None
        if network is None or "/" not in item:
            fail(f'"{item}" is not a valid IP address or CIDR prefix')
        if ipaddress.ip_interface(item).ip != network.network_address:
            fail(f"{item} has non-address bits set; expected {network}")
        found.append(str(network))
    return sorted(set(found))


def change(state: State, flags: Flags) -> None:
    if name := flags.get("hostname"):
        label = "[A-Za-z0-9]([A-Za-z0-9-]{0,61}[A-Za-z0-9])?"
        if not re.fullmatch(rf"{label}(\.{label})*", name):
            fail(f'"{name}" is not a valid DNS label')
    state.hostname = flags.get("hostname", state.hostname)
    if "accept-routes" in flags:
        state.accept_routes = flags["accept-routes"] == "true"
    if "advertise-routes" in flags:
        state.routes = routes(flags["advertise-routes"])


def read_key(given: str) -> str:
    if not given.startswith("file:"):
        record("refused: an auth key on the command line")
        fail("the stand-in refuses an auth key on the command line; use --auth-key=file:PATH")
    path = given.removeprefix("file:")
    try:
        return Path(path).read_text().strip()
    except OSError as error:
        fail(f"open {path}: {str(error.strerror).lower()}")


def up(words: list[str]) -> None:
    flags = parse(words, "auth-key hostname timeout advertise-routes", "accept-routes")
    key = read_key(flags["auth-key"]) if flags.get("auth-key") else ""
    record(" ".join(["up", *words]))
    if not re.fullmatch(r"0|([0-9.]+(ms|s|m|h))+", timeout := flags.get("timeout", "0")):
        fail(f'invalid value "{timeout}" for flag -timeout: parse error', 2)
    state = load()
    current = {
        "accept-routes": "true" * state.accept_routes,
        "advertise-routes": ",".join(state.routes),
        "hostname": state.hostname,
    }
    omitted = [f"--{k}={v}" for k, v in current.items() if v and k not in flags]
    if flags and omitted:
        fail(
            "Error: changing settings via 'tailscale up' requires mentioning all\n"
            "non-default flags. To proceed, either re-run your command with --reset or\n"
            "use the command below to explicitly mention the current value of\n"
            f"all non-default settings:\n\n\ttailscale up {' '.join(words + omitted)}\n"
        )
    if not state.joined:
        if not key:
            fail("timeout waiting for Tailscale service to enter a Running state")
        if key != KEY:
            fail("backend error: invalid key: unable to validate API key")
        state.joined = True
    change(state, flags)
    connect()
    state.save()


def set_(words: list[str]) -> None:
    flags = parse(words, "hostname advertise-routes", "accept-routes")
    if not flags:
        fail("no flags specified", 2)
    record(" ".join(["set", *words]))
    state = load()
    change(state, flags)
    state.save()


def ip(words: list[str]) -> None:
    flags = parse(words, bools="4 6")
    if len(flags) > 1:
        fail("tailscale ip -1, -4, and -6 are mutually exclusive")
    if not load().joined:
        fail("no current Tailscale IPs; state: NeedsLogin")
    four, six = addresses(own()[1])
    print(four if "4" in flags else six if "6" in flags else f"{four}\n{six}")


def status(words: list[str]) -> None:
    flags, state = parse(words, bools="json"), load()
    name = state.hostname or socket.gethostname()
    ips = addresses(own()[1]) if state.joined else None
    if flags.get("json") == "true":
        document = {
            "Version": "1.88.0-lab",
            "TUN": True,
            "BackendState": "Running" if ips else "NeedsLogin",
            "AuthURL": "",
            "TailscaleIPs": ips,
            "Self": {"HostName": name, "OS": "linux", "TailscaleIPs": ips, "Online": bool(ips)},
            "Health": [],
            "Peer": None,
        }
        print(json.dumps(document, indent=2))
    elif ips:
        print(f"{ips[0]:15} {name:20} lab@         linux   -")
    else:
        print("Logged out.")
        sys.exit(1)


def prefs() -> None:
    state = load()
    document = {
        "RouteAll": state.accept_routes,
        "WantRunning": state.joined,
        "LoggedOut": not state.joined,
        "Hostname": state.hostname,
        "AdvertiseRoutes": state.routes or None,
    }
    print(json.dumps(document, indent="\t"))


def daemon(words: list[str]) -> None:
    if "cleanup" not in parse(words, bools="cleanup"):
        if load().joined:
            connect()
    elif has_device():
        run("/sbin/ip", "link", "del", DEVICE)


def main() -> None:
    os.umask(0o022)
    if Path(sys.argv[0]).name == "tailscaled":
        return daemon(sys.argv[1:])
    if not RUNNING.exists():
        fail(
            "failed to connect to local tailscaled; it doesn't appear to be running "
            "(sudo systemctl start tailscaled ?)"
        )
    commands = {"up": up, "set": set_, "ip": ip, "status": status}
    match sys.argv[1:]:
        case [name, *words] if name in commands:
            commands[name](words)
        case ["debug", "prefs"]:
            prefs()
        case words:
            fail(f"the stand-in does not support: tailscale {' '.join(words[:1])}")


if __name__ == "__main__":
    main()
