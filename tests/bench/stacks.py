"""Applies and plans 1,000 objects, beside kubectl."""

import json
import os
import subprocess
import time

import lab
from measure import VERSION, Bench, Command, Timing, in_turns, race, row


def write_objects(bench: Bench, name: str) -> str:
    objects = (
        {
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": f"{name}-{number}"},
            "data": {"n": str(number)},
        }
        for number in range(1000)
    )
    (bench.folder / f"{name}.json").write_text("\n".join(map(json.dumps, objects)))
    return f"{name}.json"


def server_seconds() -> float:
    """The processor time that the API server and etcd have used so far."""
    script = "for id in $(pidof kube-apiserver etcd); do cat /proc/$id/stat; done"
    stats = lab.output_of("h1", script)
    ticks = sum(int(field) for line in stats.splitlines() for field in line.split()[13:15])
    return ticks / os.sysconf("SC_CLK_TCK")


def compare(bench: Bench) -> None:
    cluster = f"""
        cluster = {{ name = "stacks", version = "{VERSION}" }}
        nodes.cp = {{ role = "server", host = "h1" }}
        {lab.settings(lab.file("ssh_config"))}
    """
    bench.declare(cluster)
    bench.clusterplan("apply --yes")
    kubeconfig = bench.folder / "kubeconfig"
    kubeconfig.write_bytes(subprocess.check_output([bench.binary, "kubeconfig"], cwd=bench.folder))
    kubectl: Command = [lab.SCRIPT, "kubectl", "--kubeconfig", kubeconfig]
    time.sleep(10)

    ours, theirs, server = Timing(), Timing(), Timing()
    for run in range(bench.slow_runs):
        manifest = write_objects(bench, f"theirs-{run}")
        theirs += bench.time([*kubectl, "apply", "--server-side", "-f", manifest])
        bench.declare(f'{cluster}\nstacks.s{run}.path = "{write_objects(bench, f"ours-{run}")}"')
        before = server_seconds()
        ours += bench.clusterplan(f"apply --yes --only s{run}")
        server += Timing([server_seconds() - before])
    race("Apply 1,000 new ConfigMaps", ours, "`kubectl apply --server-side`", theirs)
    beside = f"Processor time of the API server and etcd: {server}"
    row("Apply 1,000 new ConfigMaps", ours, beside, f"On {os.cpu_count()} cores")

    bench.clusterplan("apply --yes")
    plan, diff = in_turns(
        bench.slow_runs,
        lambda: bench.clusterplan("plan --detailed-exitcode"),
        lambda: bench.time([*kubectl, "diff", "--server-side", "-f", manifest]),
    )
    race("No-change plan of them", plan, "`kubectl diff --server-side`", diff)
