"""Runs VMs, as lab hosts, for every limactl in the lab. One JSON line in, one out."""

import contextlib
import json
import os
import re
import socket
import sys
import threading
import time
from pathlib import Path

from .config import Json
from .forward import Forward
from .lab import DIR, HOSTS, address, lab, live_pid, powered
from .log import Fatal, log

GUEST_SETUP = Path(__file__).with_name("guest.sh").read_text()
NAMING = threading.Lock()


class Vm:
    def __init__(self, machine: str, name: str) -> None:
        self.machine, self.name = machine, name  # the machine is "" outside the hosts
        self.machine_pid = HOSTS / machine / "init.pid" if machine else DIR / "net.pid"
        self.lock = threading.Lock()
        self.host = ""  # the lab host, from the first start on
        self.started_under: int | None = None  # the machine's pid, which a reboot changes
        self.request: Json = {}
        self.forwards: list[Forward] = []
        self.ssh_port = 0
        self.autostart = False

    def inspect(self) -> Json:
        port = {"sshLocalPort": self.ssh_port} if self.ssh_port else {}
        same_boot = self.started_under == live_pid(self.machine_pid)
        if not (self.forwards and same_boot and (self.lock.locked() or powered(self.host))):
            return {"status": "Stopped", **port}
        return {"status": "Running", **port, "hostAgentPID": os.getpid(), "driverPID": os.getpid()}

    def add_host(self) -> None:
        name = re.sub(r"^(?=\d)", "vm-", re.sub("[._]", "-", self.name.lower()))
        with NAMING:
            while (HOSTS / name).exists():
                name += "-" + (self.machine or "local")
            lab("add", name)
        self.host = name

    def start(self, request: Json) -> Json:
        self.stop(force=True)
        config = request["config"]
        if self.host:
            lab("rekey", self.host)  # cloud-init sees a new instance at each start
        else:
            self.add_host()
        self.request, self.started_under = request, live_pid(self.machine_pid)
        self.forward(("127.0.0.1", config["ssh"]["localPort"]), 22)
        self.ssh_port = self.forwards[0].port
        warnings = self.forward_ports(config.get("portForwards", []))

        (HOSTS / self.host / "upper/etc/hostname").write_text(request["hostname"] + "\n")
        lab("start", self.host)
        network = config.get("networks", [{"lima": "user-v2"}])[0]
        interface = "eth0" if network["lima"] == "user-v2" else network["interface"]
        user = config["user"]
        details = [user["name"], user["home"], request["key"], interface]
        lab("root", self.host, "sh", "-s", "--", *details, stdin=GUEST_SETUP)
        params = [f"PARAM_{key}={value}" for key, value in config.get("param", {}).items()]
        for step in config.get("provision", []):
            login = user["name"] if step["mode"] == "user" else "root"
            run = 'cat >/run/provision && chmod 755 /run/provision && runuser -u "$@"'
            try:
                command = ["sh", "-c", run, "-", login, "--", "env", *params, "/run/provision"]
                lab("root", self.host, *command, stdin=step["script"])
            except Fatal as error:
                warnings.append(f"a provision script failed: {error}")
        return {"warnings": warnings}

    def forward(self, listen: tuple[str, int], port: int) -> None:
        self.forwards.append(
            Forward(self.machine_pid, listen, HOSTS / self.host / "init.pid", port)
        )

    def forward_ports(self, rules: list[Json]) -> list[str]:
        """Forwards each port that a rule names, by the first rule that covers it."""
        warnings = []
        rules = [rule for rule in rules if rule["proto"] != "udp"]
        for port in {rule["guestPort"] for rule in rules if rule.get("guestPort")}:
            rule = next(
                r for r in rules if r["guestPortRange"][0] <= port <= r["guestPortRange"][1]
            )
            host_port = rule["hostPortRange"][0] + port - rule["guestPortRange"][0]
            try:
                if not rule.get("ignore"):
                    self.forward((rule["hostIP"], host_port), port)
            except OSError as error:
                warnings.append(f"failed to listen on port {host_port}: {error}")
        return warnings

    def stop(self, force: bool) -> None:
        if not force:
            with contextlib.suppress(Fatal):
                lab("root", self.host, "systemctl", "poweroff")
            deadline = time.monotonic() + 30
            while powered(self.host) and time.monotonic() < deadline:
                time.sleep(0.1)
        while self.forwards:
            self.forwards.pop().close()
        if self.host and powered(self.host):
            lab("stop", self.host)

    def handle(self, request: Json) -> Json:
        if request["method"] == "inspect":
            return self.inspect()
        with self.lock:
            match request["method"]:
                case "start":
                    return self.start(request)
                case "stop":
                    self.stop(request["force"])
                case "autostart":
                    self.autostart = request["enable"]
                case "delete":
                    self.stop(force=True)
                    if self.host:
                        lab("remove", self.host)
                    self.host, self.request, self.ssh_port, self.autostart = "", {}, 0, False
        return {}

    def watch(self) -> None:
        """A VM goes down with its machine, and comes back with it if it is registered."""
        while True:
            time.sleep(0.3)
            if not self.request:
                continue
            boot = live_pid(self.machine_pid)
            if boot == self.started_under and (not self.forwards or powered(self.host)):
                continue
            try:
                with self.lock:
                    boot = live_pid(self.machine_pid)
                    rebooted = boot != self.started_under
                    if rebooted or not powered(self.host):
                        self.stop(force=True)
                    if not (rebooted and boot and self.autostart):
                        self.started_under = boot
                    elif self.request and Path(f"/proc/{boot}/root/run/systemd/system").exists():
                        if Path(f"/proc/{boot}/root/etc/lab-hypervisor").exists():
                            self.start(self.request)
            except (Fatal, OSError) as error:
                log("error", f"{self.name}: {error}")


VMS: dict[tuple[str, str], Vm] = {}


def machine_at(peer: str) -> str:
    for file in HOSTS.glob("*/address"):
        with contextlib.suppress(OSError):
            if address(file.parent.name) == peer:
                return file.parent.name
    raise Fatal(f"{peer} is not a lab host")


def answer(link: socket.socket) -> None:
    with contextlib.suppress(OSError), link, link.makefile("rw") as stream:
        try:
            request = json.loads(stream.readline())
            machine = "" if link.family == socket.AF_UNIX else machine_at(link.getpeername()[0])
            new = Vm(machine, Path(request["dir"]).name)
            vm = VMS.setdefault((machine, request["dir"]), new)
            if vm is new:
                threading.Thread(target=vm.watch, daemon=True).start()
            reply = vm.handle(request)
        except (Fatal, OSError, ValueError) as error:
            reply = {"error": str(error)}
        print(json.dumps(reply), file=stream, flush=True)


def serve(listener: socket.socket) -> None:
    while True:
        threading.Thread(target=answer, args=[listener.accept()[0]], daemon=True).start()


if __name__ == "__main__":
    for_hosts = socket.create_server((sys.argv[1], int(sys.argv[2])))
    threading.Thread(target=serve, args=[for_hosts], daemon=True).start()
    serve(socket.create_server(str(DIR / "lima/socket"), family=socket.AF_UNIX))
