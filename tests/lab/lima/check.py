"""Checks limactl and the plugin in a lab of its own: python3 tests/lab/lima/check.py"""

import json
import os
import shlex
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
DIR = Path(os.environ.get("LAB_DIR") or tempfile.mkdtemp(prefix="lab-lima-"))
# One line of `list --json` from Lima itself, with its paths and URLs replaced.
REAL = json.loads((HERE / "real-list.json").read_text())
TEMPLATE = {
    "minimumLimaVersion": "2.0.0",
    "base": ["template:_images/ubuntu-24.04"],
    "disk": "2048MiB",
    "mounts": [{"location": "/srv", "writable": True}],
    "param": {"owner": "demo"},
    "provision": [{"script": "#!/bin/sh\necho $PARAM_owner >/etc/owner\n"}],
    "portForwards": [{"guestPort": 6443, "hostPort": 16443}],
}


def lab(*args: str, stdin: Any = None, fails: str = "") -> str:
    command = [str(HERE.parent / "lab.sh"), *args]
    env = {**os.environ, "LAB_DIR": str(DIR)}
    text = json.dumps(stdin)
    done = subprocess.run(command, input=text, env=env, capture_output=True, text=True)
    output = done.stdout + done.stderr
    assert done.returncode == bool(fails) and fails in output, (args, output)
    return done.stdout.strip()


def on(host: str, command: str, stdin: Any = None, fails: str = "") -> str:
    """Runs a command on a lab host, or on this machine with a bare environment."""
    bare = ["env", "-i", "-C", f"{DIR}/lima", f"PATH={DIR}/bin:/usr/bin", "HOME=/", "sh", "-c"]
    return lab(*(["ssh", host] if host else ["exec", *bare]), command, stdin=stdin, fails=fails)


def until(holds: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 60
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.3)


def same_shape(ours: Any, real: Any, path: str = "") -> None:
    assert type(ours) is type(real), path
    if isinstance(ours, dict):
        for key, value in ours.items():
            same_shape(value, real[key], f"{path}.{key}")
    elif isinstance(ours, list):
        same_shape(ours[0], real[0], f"{path}[0]")


def check_lima(host: str, network: str, interface: str) -> None:
    def lima(words: str, stdin: Any = None, fails: str = "") -> str:
        return on(host, f"limactl --tty=false {words}", stdin, fails)

    def listed() -> Any:
        return json.loads(lima("list --json"))

    def inside(command: str) -> str:
        vm = listed()
        ssh = "ssh -F none -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null"
        ssh += f" -o BatchMode=yes -i {vm['dir']}/../_config/user -p {vm['sshLocalPort']}"
        return on(host, f"{ssh} {vm['config']['user']['name']}@127.0.0.1 {shlex.quote(command)}")

    template = {**TEMPLATE, "networks": [{"lima": network}]}
    assert lima("list --json") == ""
    lima("create --name=vm -", {**template, "param": {"x": ""}}, fails="is not used")
    on(host, "timeout -s KILL 1.4 limactl create --name=vm - || true", template)
    assert listed()["status"] == "Stopped"
    lima("create --name=vm -", template, fails="already exists")
    lima("stop vm", fails="expected status `Running`")
    lima("start vm --timeout=15m")
    first = listed()
    assert first.keys() == REAL.keys()
    same_shape(first, REAL)
    assert inside("sudo cat /etc/owner /etc/hostname") == "demo\nlima-vm"
    assert f"dev {interface} " in inside("ip route show default") + " "
    lab("root", "vm", "systemd-run", "python3", "-m", "http.server", "-b", "127.0.0.1", "6443")
    until(lambda: "200" in on(host, "curl -sI http://127.0.0.1:16443 || true"))

    lima("edit vm --set '.cpus = 1'", fails="cannot edit a running instance")
    lima("stop vm")
    lima("edit vm --set '.disk = \"1GiB\"'", fails="shrinking the disk")
    lima("""edit vm --set '.cpus = 1 | .mounts = [{"location":"/a"}] | .param.owner = "a | b"'""")
    lima("autostart enable vm")
    lima("start vm")
    assert listed()["cpus"] == 1 and listed()["sshLocalPort"] != first["sshLocalPort"]
    assert inside("cat /etc/owner") == "a | b"
    assert f"dev {interface} " in inside("ip route show default") + " "
    if host:
        lab("stop", host)
        lab("start", host)
        until(lambda: listed()["status"] == "Running")
        lima("autostart enable vm")  # waits for the boot
        inside("true")
    lab("stop", "vm")
    assert listed()["status"] == "Stopped"
    lima("delete --force vm")
    assert lima("list --json") == "" and not (DIR / "hosts/vm").exists()


def check_plugin() -> None:
    def call(method: str, fails: str = "", **fields: Any) -> Any:
        request = {"protocol": 1, "method": method, "cluster": "c", "host": None, "name": "p"}
        request |= {"role": "agent", "settings": {"size": 1}, **fields}
        return json.loads(on("", "clusterplan-provider-lab", request, fails))

    def boot() -> str:
        return lab("ssh", "p", "cat /proc/sys/kernel/random/boot_id")

    assert call("describe")["replace"] == ["flavour"]
    call("create", name="h1", fails="someone else")
    call("create")
    first = boot()
    assert call("create") == call("update") == {} and boot() == first
    call("update", settings={"size": 2})
    assert boot() != first
    assert call("observe", cluster="other") == {"machines": []}
    assert call("observe")["machines"][0]["ssh"]["host_key"] in (DIR / "known_hosts").read_text()
    lab("stop", "p")
    stopped = {"name": "p", "state": "stopped", "settings": {"size": 2}}
    assert call("observe") == {"machines": [stopped]}
    assert call("delete") == call("delete") == {}
    assert call("observe") == {"machines": []} and not (DIR / "hosts/p").exists()


if __name__ == "__main__":
    try:
        lab("up", "1")
        lab("lima", "h1")
        check_lima("", "user-v2", "eth0")
        check_lima("h1", "bridged", "lima0")
        check_plugin()
    finally:
        lab("down")
    assert os.listdir(DIR) == [".lab"]
    print("ok")
