"""limactl's commands. Files are kept here; the hypervisor runs the VMs."""

import argparse
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, NoReturn

from . import config as configs
from .config import Json
from .log import Fatal, log

HOME = Path(os.environ.get("LIMA_HOME") or Path.home() / ".lima")
KEY = HOME / "_config/user"
IDENTIFIER = "^[A-Za-z0-9]+(?:[._-](?:[A-Za-z0-9]+))*$"


def ask(method: str, name: str, **fields: Any) -> Json:
    """One request to the hypervisor. Only a lab host has the file with its address."""
    try:
        if path := os.environ.get("LAB_HYPERVISOR"):
            link = socket.socket(socket.AF_UNIX)
            link.connect(path)
        else:
            address, port = Path("/etc/lab-hypervisor").read_text().split()
            link = socket.create_connection((address, int(port)))
        with link, link.makefile("rw") as stream:
            request = {"method": method, "dir": str(HOME / name), **fields}
            print(json.dumps(request), file=stream, flush=True)
            reply: Json = json.loads(stream.readline())
    except (OSError, ValueError) as error:
        raise Fatal(f"the lab's hypervisor does not answer: {error}") from None
    if "error" in reply:
        raise Fatal(reply["error"])
    return reply


def read(name: str, missing: str) -> Json:
    try:
        return configs.parse((HOME / name / "lima.yaml").read_text())
    except FileNotFoundError:
        raise Fatal(missing) from None


def write(name: str, written: Json) -> None:
    draft = HOME / name / "lima.yaml.tmp"
    draft.write_text(json.dumps(written))
    draft.replace(draft.with_suffix(""))


def no_file(name: str) -> str:
    return f"open {HOME / name}/lima.yaml: no such file or directory"


def status(name: str) -> str:
    return str(ask("inspect", name)["status"])


def hostname(name: str) -> str:
    return "lima-" + re.sub("[._]", "-", name)


def describe(name: str) -> Json:
    directory = HOME / name
    line: Json = {"name": name, "hostname": "", "status": "Broken", "dir": str(directory)}
    line |= {"vmType": "", "arch": "", "protected": False, "limaVersion": ""}
    line |= {"HostOS": "linux", "HostArch": "x86_64"}
    line |= {"LimaHome": str(HOME), "IdentityFile": str(KEY)}
    if not (directory / "lima.yaml").exists():
        return line | {"errors": [{"Op": "open", "Path": f"{directory}/lima.yaml", "Err": 2}]}
    line["hostname"] = hostname(name)
    try:
        config = configs.load(read(name, no_file(name)), directory)
        configs.validate(config)
    except Fatal as error:
        log("warning", f"instance `{name}` has errors", errors=f"[{error}]")
        return line | {"status": "", "errors": []}
    line |= {key: config[key] for key in ("vmType", "arch", "cpus", "param") if key in config}
    line |= {key: configs.size(config, key) for key in ("memory", "disk")}
    line |= {"network": config["networks"]} if "networks" in config else {}
    line |= {"sshConfigFile": f"{directory}/ssh.config", "sshAddress": "127.0.0.1"}
    return line | {"config": config, "limaVersion": configs.VERSION} | ask("inspect", name)


def list_instances(args: argparse.Namespace) -> None:
    names = sorted(path.name for path in HOME.glob("[!._]*") if path.is_dir())
    if set(args.names) - set(names):
        raise Fatal("unmatched instances")
    if not names:
        log("warning", "No instance found. Run `limactl create` to create an instance.")
    for name in args.names or names:
        print(json.dumps(describe(name), separators=(",", ":"), ensure_ascii=False))


def make_key() -> None:
    KEY.parent.mkdir(parents=True, exist_ok=True)
    script = '[ -e "$0" ] || ssh-keygen -q -t ed25519 -N "" -C lima -f "$0"'
    subprocess.run(["flock", KEY.parent, "sh", "-c", script, KEY], check=True)


def fetch_image(name: str, config: Json) -> None:
    """Takes a while, and leaves the instance behind if it fails. No URL is fetched."""
    disk = HOME / name / "disk"
    if disk.exists():
        return
    log("info", "Attempting to download the image")
    time.sleep(1.5)
    places = [os.path.expanduser(image.get("location", "")) for image in config["images"]]
    if not any("://" in place or os.path.exists(place) for place in places):
        raise Fatal(f"failed to download `{places[0]}`: no such file or directory")
    disk.touch()


def validate(args: argparse.Namespace) -> None:
    configs.validate(configs.load(configs.parse(Path(args.file).read_text()), HOME / "validate"))
    log("info", f"`{args.file}`: OK")


def create(args: argparse.Namespace) -> None:
    name, directory = args.name, HOME / args.name
    if not re.match(IDENTIFIER, name) or len(name) > 76 or name.endswith((".yaml", ".yml")):
        raise Fatal(f"instance name `{name}` is not a valid identifier: must match {IDENTIFIER}")
    if len(str(directory)) + 26 >= 108:
        raise Fatal(f"instance name `{name}` too long: must be less than UNIX_PATH_MAX=108")
    written = configs.parse(sys.stdin.read())
    if directory.exists():
        raise Fatal(f"instance `{name}` already exists")
    config = configs.load(written, directory)
    configs.validate(config)
    make_key()
    directory.mkdir(mode=0o700)
    write(name, written)
    fetch_image(name, config)
    log("info", f"Run `limactl start {name}` to start the instance.")


def start(args: argparse.Namespace) -> None:
    name = args.name
    if not re.fullmatch(r"(\d+[hms])+", args.timeout):
        raise Fatal(f'invalid argument "{args.timeout}" for "--timeout" flag')
    written = read(name, f"no instance `{name}`; Lima would create one from its default template")
    config = configs.load(written, HOME / name)
    if status(name) == "Running":
        log("info", f"The instance `{name}` is already running.")
        return
    fetch_image(name, config)
    key = KEY.with_suffix(".pub").read_text()
    for warning in ask("start", name, config=config, key=key, hostname=hostname(name))["warnings"]:
        log("warning", f"[hostagent] {warning}")
    log("info", f"READY. Run `limactl shell {name}` to open the shell.")


def stop(args: argparse.Namespace) -> None:
    read(args.name, no_file(args.name))
    if not args.force and status(args.name) != "Running":
        raise Fatal("expected status `Running`, got `Stopped` (maybe use `limactl stop -f`?)")
    ask("stop", args.name, force=args.force)


def edit(args: argparse.Namespace) -> None:
    name = args.name
    before = read(name, f"instance `{name}` not found")
    if status(name) == "Running":
        raise Fatal("cannot edit a running instance")
    after = configs.assign(before, " | ".join(args.set))
    if after == before:
        log("info", "Aborting, no changes made to the instance")
        return
    old, new = configs.load(before, HOME / name), configs.load(after, HOME / name)
    try:
        configs.validate(new)
        if configs.size(new, "disk") < configs.size(old, "disk"):
            change = f"{old['disk']} --> {new['disk']}"
            raise Fatal(f"field `disk`: shrinking the disk ({change}) is not supported")
    except Fatal as error:
        Path("lima.REJECTED.yaml").write_text(json.dumps(after))
        raise Fatal(
            f"the YAML is invalid, saved the buffer as `lima.REJECTED.yaml`: {error}"
        ) from None
    write(name, after)
    log("info", f"Instance `{name}` configuration edited")


def delete(args: argparse.Namespace) -> None:
    name, directory = args.name, HOME / args.name
    if not re.match(IDENTIFIER, name) or not directory.exists():
        log("warning", f"Ignoring non-existent instance `{name}`")
        return
    if not (directory / "lima.yaml").exists():
        raise Fatal(
            f"instance `{name}` directory `{directory}` exists but its `lima.yaml` could not be"
            " read; it was NOT deleted"
        )
    if not args.force and status(name) == "Running":
        raise Fatal(f"failed to delete instance `{name}`: expected status `Stopped`, got `Running`")
    ask("delete", name)
    shutil.rmtree(directory)
    log("info", f"Deleted `{name}` (`{directory}`)")


def autostart(args: argparse.Namespace) -> None:
    read(args.name, f'instance "{args.name}" not found')
    enable = args.action == "enable"
    ask("autostart", args.name, enable=enable)
    mark = HOME / args.name / "autostart"  # for tests; `list` does not show it
    if enable:
        mark.touch()
    else:
        mark.unlink(missing_ok=True)


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise Fatal(message)


def parser() -> Parser:
    top = Parser(prog="limactl", allow_abbrev=False)
    top.add_argument("--tty", choices=["false"])
    top.add_argument("--version", action="version", version=f"limactl version {configs.VERSION}")
    commands = top.add_subparsers(required=True)
    sub = {}
    for run in (list_instances, validate, create, start, stop, edit, delete, autostart):
        word = run.__name__.removesuffix("_instances")
        sub[word] = commands.add_parser(word, allow_abbrev=False)
        sub[word].add_argument("--tty", choices=["false"])
        sub[word].set_defaults(run=run)
    sub["list"].add_argument("--json", action="store_true", required=True)
    sub["list"].add_argument("names", nargs="*")
    sub["validate"].add_argument("file")
    sub["create"].add_argument("--name", required=True)
    sub["create"].add_argument("template", choices=["-"])
    sub["start"].add_argument("--timeout", default="10m")
    sub["edit"].add_argument("--set", action="append", required=True)
    sub["autostart"].add_argument("action", choices=["enable", "disable"])
    for word in ("stop", "delete"):
        sub[word].add_argument("--force", "-f", action="store_true")
    for word in ("start", "stop", "edit", "delete", "autostart"):
        sub[word].add_argument("name")
    return top


def main() -> None:
    try:
        args = parser().parse_args()
        args.run(args)
    except (Fatal, OSError) as error:
        log("fatal", str(error))
        sys.exit(1)
