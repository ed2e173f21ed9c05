"""The lab, as the benchmark uses it. All but `obstacle` and `within` are for use inside one."""

import os
import subprocess
import tempfile
from pathlib import Path

from measure import ROOT, Bench, Command, Timing

SCRIPT = ROOT / "tests/lab/lab.sh"
GATEWAY = "10.77.0.1"
# clusterplan's own. OpenSSH's default is several times as costly.
KEY_EXCHANGE = "KexAlgorithms=curve25519-sha256"


def obstacle() -> str:
    return subprocess.run([SCRIPT, "check"], stdout=subprocess.PIPE, text=True).stdout.strip()


def within(hosts: int, command: Command) -> int:
    """Runs a command in the network of a new lab, and returns its status."""
    with tempfile.TemporaryDirectory() as folder:
        caches = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
        environment = {"LAB_CACHE": f"{caches}/clusterplan-lab", **os.environ, "LAB_DIR": folder}
        try:
            up: Command = [SCRIPT, "up", str(hosts)]
            subprocess.run(up, env=environment, check=True, stdout=subprocess.DEVNULL)
            return subprocess.call([SCRIPT, "exec", *command], env=environment)
        finally:
            subprocess.run([SCRIPT, "down"], env=environment, check=True)


def file(name: str) -> Path:
    return Path(os.environ["LAB_DIR"], name)


def address(host: str) -> str:
    return file(f"hosts/{host}/address").read_text().strip()


def settings(ssh_config: Path) -> str:
    """For the end of a cluster file."""
    return f'defaults.ssh.config = "{ssh_config}"\nartifacts.mirror = "http://{GATEWAY}:8000"\n'


def ssh_config(path: Path, text: str) -> Path:
    """Writes the lab's SSH settings, with some that override them."""
    path.write_text(f"{text}\n{file('ssh_config').read_text()}")
    return path


def on_each(hosts: list[str], action: str, *arguments: str) -> None:
    commands: list[Command] = [[SCRIPT, action, host, *arguments] for host in hosts]
    children = [subprocess.Popen(command, stdout=subprocess.DEVNULL) for command in commands]
    if any([child.wait() for child in children]):
        raise SystemExit(f"lab.sh {action} failed")


def output_of(host: str, script: str) -> str:
    """Of a script that is run as root, without SSH."""
    return subprocess.check_output([SCRIPT, "root", host, "sh", "-ec", script], text=True)


def wipe(hosts: list[str]) -> None:
    on_each(hosts, "stop")
    for host in hosts:
        on_each([host], "wipe")


def log_in(bench: Bench, hosts: list[str], config: Path, command: str = "true") -> Timing:
    """`ssh HOST COMMAND`, to all hosts at once."""
    listing = bench.folder / "hosts"
    listing.write_text("\n".join(hosts))
    ssh: Command = ["ssh", "-F", config, "-o", KEY_EXCHANGE, "{}", command]
    return bench.time(["xargs", "-a", listing, "-P0", "-I{}", *ssh])
