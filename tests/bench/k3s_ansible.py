"""Runs k3s-ansible on lab hosts, in its air-gap mode."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import lab
from measure import VERSION, Bench, Timing


def prepare(hosts: list[str]) -> None:
    """Its `prereq` role fails on a host without this."""
    lab.on_each(hosts, "root", "sh", "-c", "apt-get -qq install python3-apt 2>&1")


def site(bench: Bench, hosts: list[str]) -> Timing:
    assert bench.k3s_ansible and bench.ansible_playbook
    home = bench.folder / "ansible"
    home.mkdir(exist_ok=True)
    shutil.copy(Path(os.environ["LAB_CACHE"], "releases", VERSION, "k3s"), home)
    shutil.copy(Path(__file__).with_name("k3s-install.sh"), home)
    groups = {"server": hosts[:3], "agent": hosts[3:]}
    cluster = {
        "children": {name: {"hosts": dict.fromkeys(group)} for name, group in groups.items()},
        "vars": {
            "ansible_user": "lab",
            "ansible_python_interpreter": "/usr/bin/python3",
            "k3s_version": VERSION,
            "token": "bench",
            "api_endpoint": lab.address(hosts[0]),
            "airgap_dir": str(home),
            "kubeconfig": str(home / "kubeconfig"),
            "user_kubectl": False,
        },
    }
    inventory = home / "inventory.json"
    inventory.write_text(json.dumps({"k3s_cluster": cluster}))
    sharing = "-o ControlMaster=auto -o ControlPersist=60s"
    environment = {
        "ANSIBLE_ROLES_PATH": str(bench.k3s_ansible / "roles"),
        "ANSIBLE_PIPELINING": "true",
        "ANSIBLE_FORKS": str(len(hosts)),
        "ANSIBLE_TIMEOUT": "60",
        "ANSIBLE_SSH_ARGS": f"-F {lab.file('ssh_config')} -o {lab.KEY_EXCHANGE} {sharing}",
        "ANSIBLE_SSH_CONTROL_PATH_DIR": str(home),
        "ANSIBLE_LOCAL_TEMP": str(home),
    }
    playbook = bench.k3s_ansible / "playbooks/site.yml"
    try:
        return bench.time([bench.ansible_playbook, "-i", inventory, playbook], environment)
    finally:
        hang_up(home)


def hang_up(home: Path) -> None:
    """Shared connections would outlive the hosts."""
    for socket in filter(Path.is_socket, home.iterdir()):
        subprocess.run(["ssh", "-F", "none", "-S", socket, "-O", "exit", "h"], capture_output=True)
