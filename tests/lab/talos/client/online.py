"""The commands that talk to a node.

talosctl 1.12 carries every call, and so does the TLS. It has no LifecycleService, so the
lab's nodes take those calls as a `read` below /.lifecycle.
"""

import contextlib
import json
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from machinery.documents import REAL, Invalid, dump, load, real

from . import patch
from .flags import Flags
from .offline import installer

BOOT_ID = "/proc/sys/kernel/random/boot_id"


def seconds(duration: str) -> float:
    units = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
    return sum(
        float(count) * units[unit] for count, unit in re.findall(r"([\d.]+)(ms|s|m|h)", duration)
    )


def until(done: Callable[[], bool], timeout: str) -> None:
    deadline = time.monotonic() + seconds(timeout)
    while time.monotonic() < deadline:
        with contextlib.suppress(Invalid):
            if done():
                return
        time.sleep(0.5)
    raise Invalid("context deadline exceeded")


class Node:
    def __init__(self, flags: Flags, folder: str) -> None:
        self.kubeconfig = Path(folder, "kubeconfig")
        if source := flags.take("talosconfig"):  # it may be a pipe, and is needed several times
            Path(folder, "talosconfig").write_bytes(Path(source).read_bytes())
            flags.given.append(("--talosconfig", f"{folder}/talosconfig"))
        self.address = flags.take("nodes")
        self.common = flags.finish()
        self.name = ""

    def run(self, *arguments: str) -> str:
        return real(
            *self.common, *([f"--nodes={self.address}"] if self.address else []), *arguments
        )

    def say(self, text: str) -> None:
        print(f"{self.address}: {text}", file=sys.stderr)

    def lifecycle(self, call: str, prefix: str) -> str:
        try:
            return self.run("read", f"/.lifecycle/{call}")
        except Invalid as error:
            raise Invalid(f"{prefix}: {str(error).removeprefix('error reading: ')}") from error

    def kubectl(self, *arguments: str) -> str:
        command = [
            str(Path(REAL).with_name("kubectl")),
            f"--kubeconfig={self.kubeconfig}",
            *arguments,
        ]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode:
            raise Invalid(f"error draining node: {done.stderr.strip()}")
        return done.stdout

    def drain(self, timeout: str) -> None:
        """The kubeconfig is the endpoint's, so an endpoint that is a worker fails."""
        self.kubeconfig.write_text(
            self.lifecycle("kubeconfig", "error creating Kubernetes client for drain")
        )
        self.name = json.loads(self.run("get", "nodename", "-o", "json"))["spec"]["nodename"]
        self.say("cordoning and draining")
        eviction = ["--ignore-daemonsets", "--delete-emptydir-data", "--force", "--grace-period=0"]
        self.kubectl(
            "drain",
            self.name,
            *eviction,
            "--skip-wait-for-delete-timeout=1",
            f"--timeout={timeout}",
        )
        self.lifecycle("drained", "error draining node")

    def await_boot(self, old: str, timeout: str) -> None:
        self.say("waiting for the reboot")
        until(lambda: self.run("read", BOOT_ID) != old, timeout)
        until(
            lambda: json.loads(self.run("get", "machinestatus", "-o", "json"))["spec"]["status"][
                "ready"
            ],
            timeout,
        )
        self.say("post check passed")

    def uncordon(self, timeout: str) -> None:
        until(
            lambda: bool(self.kubectl("wait", "--for=condition=Ready", f"node/{self.name}")),
            timeout,
        )
        until(lambda: bool(self.kubectl("uncordon", self.name)), timeout)
        self.lifecycle("uncordoned", "error uncordoning node")


def upgrade(arguments: list[str], release: int, tag: str) -> None:
    switches = "wait debug drain no-reboot legacy force preserve stage insecure"
    flags = Flags(
        arguments, switches, i="image", m="reboot-mode", f="force", p="preserve", s="stage"
    )
    image, timeout = flags.take("image", installer(release, tag)), flags.take("timeout", "30m")
    drain, drain_timeout = flags.switch("drain", True), flags.take("drain-timeout", "5m")
    wait = any([flags.switch("wait", True), flags.switch("debug"), drain])
    reboot, legacy = not flags.switch("no-reboot"), flags.switch("legacy")
    old_flags = [f"--{name}" for name in ("force", "preserve", "stage") if flags.switch(name)]
    for name in "progress", "namespace", "reboot-mode":
        flags.take(name)
    with tempfile.TemporaryDirectory() as folder:
        node = Node(flags, folder)
        boot = node.run("read", BOOT_ID)
        if (
            not legacy
            and int(json.loads(node.run("version", "--json"))["version"]["tag"].split(".")[1]) < 13
        ):
            print("New upgrade API is not available, falling back to legacy", file=sys.stderr)
            legacy = True
        if legacy:
            sys.stdout.write(node.run("upgrade", f"--image={image}", "--wait=false", *old_flags))
        else:
            node.say(f"pulling {image}")
            node.lifecycle(f"pull/{image}", "error pulling upgrade image")
            *progress, code = node.lifecycle(
                f"upgrade/{image}", "error during upgrade"
            ).splitlines()
            for line in progress:
                node.say(line)
            if code != "0":
                raise Invalid(
                    f"error during upgrade: node {node.address}: "
                    f"upgrade failed with exit code {code}"
                )
            node.say("upgrade completed")
            if not reboot:
                return
            if drain:
                node.drain(drain_timeout)
            node.run("reboot", "--wait=false")
        if wait:
            node.await_boot(boot, timeout)
        if node.name:
            node.uncordon(drain_timeout)


def reboot(arguments: list[str], _release: int, _tag: str) -> None:
    flags = Flags(arguments, "wait debug drain", m="mode")
    drain, drain_timeout, timeout = (
        flags.switch("drain"),
        flags.take("drain-timeout", "5m"),
        flags.take("timeout", "30m"),
    )
    wait, mode = (
        any([flags.switch("wait", True), flags.switch("debug"), drain]),
        flags.take("mode", "default"),
    )
    flags.take("progress")
    with tempfile.TemporaryDirectory() as folder:
        node = Node(flags, folder)
        boot = node.run("read", BOOT_ID) if wait else ""
        if drain:
            node.drain(drain_timeout)
        node.run("reboot", "--wait=false", f"--mode={mode}")
        if wait:
            node.await_boot(boot, timeout)
        if drain:
            node.uncordon(drain_timeout)


def apply_config(arguments: list[str], release: int, _tag: str) -> None:
    flags = Flags(arguments, "insecure dry-run", f="file", i="insecure", m="mode", p="config-patch")
    mode, patches = flags.take("mode", "auto"), flags.take_all("config-patch")
    if mode == "interactive" or (mode == "reboot" and release >= 14):
        raise Invalid(f'invalid argument "{mode}" for "-m, --mode" flag')
    text = Path(flags.take("file")).read_bytes()
    if patches:
        text = dump(patch.apply(load(text), patches, release)).encode()
    command = [REAL, *flags.words, *flags.rest(), f"--mode={mode}", "--file=/dev/stdin"]
    sys.exit(subprocess.run(command, input=text, close_fds=False, check=False).returncode)
