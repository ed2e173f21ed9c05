#!/usr/bin/python3 -IS
"""Stands in for rpm-ostree. A deployment is a list of requests, which rpm installs at boot."""

import fcntl
import hashlib
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import NoReturn

REPO = Path("/srv/rpms")
STATE = Path("/var/lib/lab/ostree")
BOOTED, STAGED = STATE / "booted", STATE / "staged"
LIVE = Path("/run/lab-ostree-live")
LOG = Path("/var/log/lab-rpm-ostree.log")
# This one counts as changing a package of the base, which cannot be done live.
REPLACING = "kernel-modules-extra"


def fail(message: str) -> NoReturn:
    sys.exit(f"error: {message}")


def rpm(*words: str | Path) -> str:
    return subprocess.run(["rpm", *words], stdout=subprocess.PIPE, text=True, check=True).stdout


def read(path: Path) -> list[str]:
    return path.read_text().split() if path.exists() else []


def write(path: Path, names: list[str]) -> None:
    draft = path.with_suffix(".new")
    draft.write_text("\n".join(names))
    draft.replace(path)


def installed() -> set[str]:
    return set(rpm("-qa", "--qf", "%{NAME}\n").split())


def base() -> set[str]:
    return installed() - set(resolve(read(STATE / "layered")))


def resolve(names: list[str]) -> dict[str, Path]:
    """The files of these packages and of those that they require."""
    available = {path.name.rsplit("-", 2)[0]: path for path in REPO.glob("*.rpm")}
    if missing := [name for name in names if name not in available]:
        fail(f"Packages not found: {', '.join(missing)}")
    files = {name: available[name] for name in names}
    for name in names:
        files |= resolve([n for n in rpm("-qpR", available[name]).split() if n in available])
    return files


def realise(requests: list[str]) -> None:
    in_base, present = base(), installed()
    write(STATE / "layered", [name for name in resolve(requests) if name not in in_base])
    if files := [path for name, path in resolve(requests).items() if name not in present]:
        rpm("--install", "--quiet", "--force-debian", *files)


def parse(words: list[str], known: str) -> tuple[set[str], list[str]]:
    short = {"-y": "--assumeyes", "-A": "--apply-live"}
    options = {short.get(word, word) for word in words if word.startswith("-")}
    for option in options - set(known.split()):
        fail(f"Unknown option {option}")
    return options, [word for word in words if not word.startswith("-")]


def install(words: list[str]) -> None:
    options, names = parse(words, "--idempotent --allow-inactive --assumeyes --apply-live")
    if not names:
        fail("At least one PACKAGE must be specified")
    if os.geteuid():
        fail("rpmostreed OS operation PkgChange not allowed for user")
    with LOG.open("a") as log:
        print("install", *words, file=log, flush=True)
        try:
            fcntl.flock(log, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            fail("Transaction in progress: install")
        changed = stage(names, options)
        if "--apply-live" in options:
            apply_live()
        elif changed:
            print('Changes queued for next boot. Run "systemctl reboot" to start a reboot')


def stage(names: list[str], options: set[str]) -> bool:
    before, in_base = read(STAGED) or read(BOOTED), base()
    for name in names:
        if name in before:
            if "--idempotent" not in options:
                fail(f"Package/capability '{name}' is already requested")
        elif name in in_base and "--allow-inactive" not in options:
            fail(
                f'"{name}" is already provided by: {rpm("-q", name).strip()}. '
                "Use --allow-inactive to explicitly require it."
            )
    after = sorted({*before, *names})
    resolve(after)
    if after == before:
        print("No change.")
        return False
    write(STAGED, after)
    print("Staging deployment... done", flush=True)
    return True


def apply_live() -> None:
    """A failure leaves the deployment staged, and so does success."""
    if not (requests := read(STAGED)):
        return
    if REPLACING in set(requests) - installed():
        fail("packages would be changed: 1, allow replacement to override")
    realise(requests)
    write(LIVE, requests)
    print("Successfully updated running filesystem tree.")


def checksum(requests: list[str]) -> str:
    return hashlib.sha256(" ".join(requests).encode()).hexdigest()


def status(words: list[str]) -> None:
    options, operands = parse(words, "--json --pending-exit-77")
    if operands:
        fail(f"the stand-in takes no argument: {operands[0]}")
    in_base = base()
    deployments: list[dict[str, object]] = []
    lines = ["State: idle", "Deployments:"]
    for path in [STAGED] * STAGED.exists() + [BOOTED]:
        requests, booted = read(path), path == BOOTED
        layered = [name for name in requests if name not in in_base]
        deployments.append(
            {
                "id": f"lab-{checksum(requests)}.0",
                "osname": "lab",
                "origin": "lab:stable",
                "checksum": checksum(requests),
                "booted": booted,
                "staged": not booted,
                "requested-packages": requests,
                "packages": layered,
            }
        )
        lines += [f"{'●' if booted else ' '} lab:stable", f"{'Commit':>25}: {checksum(requests)}"]
        if booted and LIVE.exists():
            deployments[-1]["live-replaced"] = checksum(read(LIVE))
            lines.append(f"{'LiveCommit':>25}: {checksum(read(LIVE))}")
        if layered:
            lines.append(f"{'LayeredPackages':>25}: {' '.join(layered)}")
    document = {"deployments": deployments, "transaction": None, "cached-update": None}
    print(json.dumps(document, indent=2) if "--json" in options else "\n".join(lines))
    if "--pending-exit-77" in options and STAGED.exists():
        sys.exit(77)


def boot() -> None:
    STATE.mkdir(parents=True, exist_ok=True)
    Path("/run/ostree-booted").touch()
    if STAGED.exists():
        realise(read(STAGED))
        STAGED.replace(BOOTED)


def main() -> None:
    os.umask(0o022)
    match sys.argv[1:]:
        case ["install", *words]:
            install(words)
        case ["status", *words]:
            status(words)
        case ["lab-boot"]:
            boot()
        case words:
            fail(f"the stand-in does not support: {' '.join(words)}")


if __name__ == "__main__":
    main()
