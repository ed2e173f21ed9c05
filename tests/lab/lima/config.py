"""An instance's lima.yaml, in JSON form: its keys, defaults and rules."""

import copy
import hashlib
import json
import os
import pwd
import re
from pathlib import Path
from typing import Any

from .log import Fatal, log

Json = dict[str, Any]

VERSION = "2.2.0"
PORT_FORWARD = {
    **dict.fromkeys(["guestIP", "hostIP", "proto"], str),
    **dict.fromkeys(["guestPort", "hostPort"], int),
    **dict.fromkeys(["guestPortRange", "hostPortRange"], [int]),
    **dict.fromkeys(["guestIPMustBeZero", "ignore", "static"], bool),
    **dict.fromkeys(["guestSocket", "hostSocket", "reverse"]),
}
# None marks a key that Lima knows and that the stand-in refuses.
KEYS: Json = {
    **dict.fromkeys(["minimumLimaVersion", "vmType", "os", "arch", "memory", "disk"], str),
    **dict.fromkeys(["mountType", "timezone", "message"], str),
    **dict.fromkeys(["plain", "upgradePackages", "propagateProxyEnv", "mountInotify"], bool),
    "base": [str],
    "cpus": int,
    "images": [{"location": str, "arch": str, "digest": str, "kernel": None, "initrd": None}],
    "mounts": [
        {"location": str, "mountPoint": str, "writable": bool}
        | dict.fromkeys(["sshfs", "9p", "virtiofs"])
    ],
    "containerd": {"system": bool, "user": bool, "archives": None},
    "ssh": {"localPort": int, "loadDotSSHPubKeys": bool, "forwardAgent": bool, "overVsock": bool},
    "user": {"name": str, "comment": str, "home": str, "shell": str, "uid": int},
    "hostResolver": {"enabled": bool, "ipv6": bool, "hosts": None},
    "networks": [
        {"lima": str, "interface": str, "macAddress": str, "metric": int}
        | dict.fromkeys(["socket", "vzNAT"])
    ],
    "portForwards": [PORT_FORWARD],
    "provision": [
        {"mode": str, "script": str}
        | dict.fromkeys(["file", "path", "content", "owner", "permissions", "overwrite"])
    ],
    "param": {"*": str},
    **dict.fromkeys(
        """vmOpts cpuType additionalDisks mountTypesUnsupported firmware audio video probes env dns
        guestInstallPrefix copyToHost caCerts rosetta nestedVirtualization tpm osOpts""".split()
    ),
}
TEMPLATES = re.compile(
    r"template:_images/(ubuntu(-lts|-2[0246]\.04|-24\.10|-25\.04|-25\.10)?|debian-1[123]"
    r"|fedora(-4[1-4])?|(almalinux|rocky|oraclelinux)-(8|9|10)|centos-stream-(9|10)"
    r"|opensuse-leap(-1[56])?|alpine-3\.2[123]|archlinux)(\.yaml)?"
)
SYSTEM_PATHS = "/ /bin /dev /etc /home /opt /sbin /tmp /usr /var".split()


def typed(value: Any, kind: Any, path: str) -> Any:
    """Checks types. Like Lima, it drops an unknown key with only a warning."""
    if kind is None:
        raise Fatal(f"the stand-in does not implement `{path}`")
    fits = type(value) is (kind if isinstance(kind, type) else type(kind))
    if not fits:
        raise Fatal(f"failed to unmarshal YAML: cannot unmarshal {value!r} into `{path}`")
    if isinstance(kind, list):
        return [typed(item, kind[0], f"{path}[{i}]") for i, item in enumerate(value)]
    if not isinstance(kind, dict):
        return value
    known = {}
    for key, item in value.items():
        if key not in kind and "*" not in kind:
            warning = "Non-strict YAML detected; please check for typos"
            log("warning", warning, error=f'unknown field "{key}"')
        elif item is not None:
            known[key] = typed(item, kind.get(key, kind.get("*")), f"{path}.{key}".lstrip("."))
    return known


def parse(text: str) -> Json:
    """Reads a template, and embeds its base."""
    try:
        config = json.loads(text)
    except ValueError as error:
        raise Fatal(f"failed to unmarshal YAML (the stand-in reads only JSON): {error}") from None
    if not isinstance(config, dict):
        raise Fatal("failed to unmarshal YAML: not a mapping")
    bases = config.pop("base", None) or []
    for base in typed([bases] if isinstance(bases, str) else bases, [str], "base"):
        name = base.removeprefix("template:")
        if not TEMPLATES.fullmatch(base):
            raise Fatal(f"template `{name}.yaml` not found")
        config.setdefault("images", []).append({"location": f"https://lab.invalid/{name}.img"})
    return config


def size(config: Json, key: str) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?(?:([kmgtp])i?)?b?", config[key].lower())
    if not match:
        raise Fatal(f"field `{key}` has an invalid value: invalid size: '{config[key]}'")
    return int(float(match[1]) * 1024 ** " kmgtp".index(match[2] or " "))


def load(written: Json, directory: Path) -> Json:
    """The configuration with its defaults, as `list` shows it."""
    given = typed(written, KEYS, "")
    users = [step.get("script", "") for step in given.get("provision", [])]
    users += [str(mount) for mount in given.get("mounts", [])]
    for key in given.get("param", {}):
        name = re.escape(key)
        if not re.search(rf"{{{{[^}}]*\.Param\.{name}[^}}]*}}}}|\bPARAM_{name}\b", " ".join(users)):
            raise Fatal(
                f"field `param` key `{key}` is not used in any provision, probe, copyToHost,"
                " or portForward"
            )

    login = pwd.getpwuid(os.getuid()).pw_name if os.getuid() else "lima"
    login = given.get("user", {}).get("name", login)
    config: Json = {
        **{"vmType": "qemu", "os": "Linux", "arch": "x86_64", "plain": False},
        **{"cpus": 4, "memory": "4GiB", "disk": "100GiB"},
        "containerd": {"system": False, "user": True},
        "ssh": {"localPort": 0, "loadDotSSHPubKeys": False, "forwardAgent": False},
        "user": {"name": login, "home": f"/home/{login}.guest", "shell": "/bin/bash"},
    }
    for key, value in copy.deepcopy(given).items():
        config[key] = config.get(key, {}) | value if isinstance(value, dict) else value
    for image in config.get("images", []):
        image.setdefault("arch", config["arch"])
    for mount in config.get("mounts", []):
        mount["location"] = os.path.expanduser(mount.get("location", ""))
        mount.setdefault("mountPoint", mount["location"])
        mount.setdefault("writable", False)
    for i, network in enumerate(config.get("networks", [])):
        digest = hashlib.sha256(f"{directory}#{i}".encode()).digest()
        network.setdefault("macAddress", "52:55:55:" + digest[:3].hex(":"))
        network.setdefault("interface", f"lima{i}")
        network.setdefault("metric", 100)
    for step in config.get("provision", []):
        step.setdefault("mode", "system")
        for key, value in config.get("param", {}).items():
            step["script"] = step.get("script", "").replace("{{.Param." + key + "}}", value)
    for rule in config.get("portForwards", []):
        rule.setdefault("guestIP", "0.0.0.0" if rule.get("guestIPMustBeZero") else "127.0.0.1")
        rule.setdefault("guestIPMustBeZero", rule["guestIP"] == "0.0.0.0")
        rule.setdefault("hostIP", "127.0.0.1")
        rule.setdefault("proto", "any")
        guest, host = rule.get("guestPort"), rule.get("hostPort")
        rule.setdefault("guestPortRange", [guest, guest] if guest else [1, 65535])
        rule.setdefault("hostPortRange", [host, host] if host else rule["guestPortRange"])
    if config["plain"]:
        config["mounts"] = []
        config["containerd"] = {"system": False, "user": False}
        config["portForwards"] = [r for r in config.get("portForwards", []) if r.get("static")]
    return {key: value for key, value in config.items() if value not in ([], {})}


def validate(config: Json) -> None:
    def require(holds: object, message: str) -> None:
        if not holds:
            raise Fatal(message)

    wanted = config.get("minimumLimaVersion", VERSION)
    require(
        [int(n) for n in re.findall(r"\d+", wanted)] <= [int(n) for n in VERSION.split(".")],
        f"template requires Lima version `{wanted}`; this is only `{VERSION}`",
    )
    require(config.get("images"), "field `images` must be set")
    require(config["cpus"], "field `cpus` must be set")
    size(config, "memory")
    size(config, "disk")
    require(
        config["vmType"] == "qemu",
        f"failed to create driver instance: unknown or unsupported VM type: {config['vmType']}",
    )
    require(config["arch"] == "x86_64", "the stand-in has only x86_64")
    for i, mount in enumerate(config.get("mounts", [])):
        field, location, point = f"field `mounts[{i}]", mount["location"], mount["mountPoint"]
        require(
            location.startswith("/"),
            f"{field}.location` must be an absolute path, got `{location}`",
        )
        require(
            os.path.isdir(location) or not os.path.exists(location),
            f"{field}.location` refers to a non-directory path: `{location}`",
        )
        require(
            point not in SYSTEM_PATHS,
            f"{field}.mountPoint` must not be a system path such as /etc or /usr",
        )
        require(not point.startswith("~"), f"{field}.mountPoint` must not start with `~`")
    for i, step in enumerate(config.get("provision", [])):
        require(step.get("script"), f"field `provision[{i}].script` must not be empty")
        require(step["mode"] in ("system", "user"), "the stand-in has only system and user scripts")
    for i, rule in enumerate(config.get("portForwards", [])):
        for key in ("guestPort", "hostPort"):
            field, port = f"field `portForwards[{i}].{key}`", rule.get(key, 1)
            require(port != 22, f"{field} must not be 22")
            require(0 <= port < 65536, f"{field} must be < 65536")
    require(len(config.get("networks", [])) < 2, "the stand-in has only one network for each VM")
    for network in config.get("networks", []):
        name = network.get("lima", "")
        require(name in ("user-v2", "shared", "bridged"), f"network `{name}` is not defined")
        require(re.fullmatch(r"[\w.-]{1,15}", network["interface"]), "invalid `interface`")
    for key, value in config.get("param", {}).items():
        pattern = "^[a-zA-Z][a-zA-Z0-9_]*$"
        require(re.match(pattern, key), f"param `{key}` name does not match regex `{pattern}`")
        require(
            value.replace("\t", " ").isprintable(),
            f"param `{key}` value contains unprintable character",
        )


def assign(written: Json, expression: str) -> Json:
    """Evaluates the part of yq that is `.a.b = JSON | ...`."""
    result = copy.deepcopy(written)
    # yq leaves these escapes as they are.
    rest = re.sub(r"\\(.)", lambda m: "\\" + m[0] if m[1] in "u/" else m[0], "|" + expression)
    while rest:
        match = re.match(r"\|\s*((?:\.\w+)+)\s*=\s*", rest)
        try:
            if not match:
                raise ValueError(rest)
            value, end = json.JSONDecoder().raw_decode(rest, match.end())
        except ValueError:
            raise Fatal(f"bad expression, or beyond the stand-in: {rest[1:]}") from None
        *parents, key = match[1][1:].split(".")
        target = result
        for parent in parents:
            target = target.setdefault(parent, {})
        target[key] = value
        rest = rest[end:].strip()
    return result
