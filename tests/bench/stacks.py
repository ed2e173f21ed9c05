"""Applies and plans 1,000 objects, beside kubectl."""

import json
import subprocess
import time

import lab
from measure import VERSION, Bench, Command, Timing, in_turns, race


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

    ours, theirs = Timing(), Timing()
    for run in range(bench.slow_runs):
        manifest = write_objects(bench, f"theirs-{run}")
        theirs += bench.time([*kubectl, "apply", "--server-side", "-f", manifest])
        bench.declare(f'{cluster}\nstacks.s{run}.path = "{write_objects(bench, f"ours-{run}")}"')
        ours += bench.clusterplan(f"apply --yes --only s{run}")
    race("Apply 1,000 new ConfigMaps", ours, "`kubectl apply --server-side`", theirs)

    bench.clusterplan("apply --yes")
    plan, diff = in_turns(
        bench.slow_runs,
        lambda: bench.clusterplan("plan --detailed-exitcode"),
        lambda: bench.time([*kubectl, "diff", "--server-side", "-f", manifest]),
    )
    race("No-change plan of them", plan, "`kubectl diff --server-side`", diff)
