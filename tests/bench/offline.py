"""The parts that need no hosts."""

import json
import shutil
import statistics
import subprocess
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from measure import TARGET, Bench, Timing, cluster_file, in_turns, race, repeat, row

RESOURCES = """
resource "terraform_data" "node" {
  count = 5000
  input = "host-${count.index}.example.com"
}
"""
CONFIG_MAP = """
apiVersion: v1
kind: ConfigMap
metadata:
  name: {name}
data:
  colour: {colour}
"""


def hosts(count: int) -> list[str]:
    return [f"host-{number}.example.com" for number in range(count)]


def executor(bench: Bench) -> None:
    program = TARGET / "debug/examples/executor"
    lines = subprocess.check_output([program, str(bench.slow_runs)], text=True).splitlines()
    for name in ("create", "upgrade"):
        runs = [line.split()[1:] for line in lines if line.startswith(name)]
        path = statistics.median(float(path) for path, _ in runs)
        timing = Timing([float(taken) for _, taken in runs])
        ratio = timing.median / path
        result = f"{ratio:.3f}× as long"
        row(f"Executor, {name} 3+27", timing, f"Critical path: {path:.3f} s", result)


def from_nothing(bench: Bench, arguments: str) -> Timing:
    shutil.rmtree(bench.folder / ".clusterplan", ignore_errors=True)
    return bench.clusterplan(arguments)


def large(bench: Bench) -> None:
    bench.declare(cluster_file(hosts(5000)))
    ours, theirs = repeat(bench.runs, lambda: from_nothing(bench, "plan --simulate")), Timing()
    row("Plan 5,000 nodes", ours.with_memory(), "", "Checked and rendered")
    if tofu := bench.tofu:
        (bench.folder / "main.tf").write_text(RESOURCES)
        bench.time([tofu, "init"])
        theirs = repeat(bench.slow_runs, lambda: bench.time([tofu, "plan", "-no-color"]))
    race("Plan 5,000 nodes", ours, "`tofu plan`", theirs)


def growth(bench: Bench) -> None:
    sizes = {size: replace(bench, folder=bench.folder / str(size)) for size in (500, 5000)}
    for size, each in sizes.items():
        each.folder.mkdir()
        each.declare(cluster_file(hosts(size)))

    def compare(work: str, arguments: str, runs: int, is_new: bool) -> None:
        once = from_nothing if is_new else Bench.clusterplan
        small, big = in_turns(runs, *(partial(once, each, arguments) for each in sizes.values()))
        time, memory = big.median / small.median, big.megabytes / small.megabytes
        result = f"{time:.1f}× the time, {memory:.1f}× the memory"
        row(f"{work}, 5,000 nodes", big.with_memory(), f"500: {small.with_memory()}", result)

    compare("Plan to create", "plan --simulate", bench.runs, is_new=True)
    compare("Simulated apply", "apply --simulate --yes", bench.slow_runs, is_new=True)
    for size, each in sizes.items():
        each.declare(cluster_file(hosts(size), "v1.35.0+k3s1"))
    compare("Plan a minor upgrade", "plan --simulate", bench.runs, is_new=False)
    for each in sizes.values():
        each.declare(cluster_file(hosts(3)))
    compare("Plan to remove every agent", "plan --simulate", bench.runs, is_new=False)


def beside_release(bench: Bench) -> None:
    if not bench.release:
        return row("5,000 nodes", "", "The last release: not given", "Not compared")
    release = replace(bench, folder=bench.folder / "release", binary=bench.release)
    release.folder.mkdir()
    sides = (bench, release)

    def compare(work: str, once: Callable[[Bench, str], Timing]) -> None:
        plans = (partial(once, side, "plan --simulate") for side in sides)
        ours, theirs = in_turns(bench.runs, *plans)
        time, memory = ours.median / theirs.median, ours.megabytes / theirs.megabytes
        result = f"{time:.2f}× the time, {memory:.2f}× the memory"
        beside = f"The last release: {theirs.with_memory()}"
        row(f"{work}, 5,000 nodes", ours.with_memory(), beside, result)

    for side in sides:
        side.declare(cluster_file(hosts(5000)))
    compare("Plan to create", from_nothing)
    for side in sides:
        side.clusterplan("apply --simulate --yes")
        side.declare(cluster_file(hosts(5000), "v1.35.0+k3s1"))
    compare("Plan a minor upgrade", Bench.clusterplan)


def long_array(bench: Bench) -> None:
    for work, values, result in (
        ("A 15 MB array in the cluster file", 7_500_000, "Refused unread"),
        ("The longest array that is read, of 3 MB", 1_499_000, "Refused for its unknown key"),
    ):
        bench.declare(f"a = [{'1,' * values}]")
        timing = repeat(bench.slow_runs, partial(bench.time, [bench.binary, "validate"], exits=1))
        row(work, timing.with_memory(), "", result)


def against(bench: Bench) -> None:
    def write_stack(number: int, colour: str) -> None:
        for name in ("a", "b", "c"):
            file = bench.folder / f"stacks/{number}/{name}.yaml"
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(CONFIG_MAP.format(name=f"{name}-{number}", colour=colour))

    tables = [f"[stacks.stack-{number}]\npath = 'stacks/{number}'\n" for number in range(300)]
    bench.declare(cluster_file(hosts(3)) + "".join(tables))
    for number in range(300):
        write_stack(number, "red")
    author = ["-c", "user.name=bench", "-c", "user.email=bench@example.com"]
    for arguments in (["init"], ["add", "."], [*author, "commit", "--message=Add the stacks"]):
        bench.time(["git", *arguments])
    write_stack(0, "blue")
    review, plan = in_turns(
        bench.runs,
        partial(bench.clusterplan, "plan --against HEAD"),
        partial(from_nothing, bench, "plan --simulate"),
    )
    ratio = review.median / plan.median
    result = f"{ratio:.2f}× as long"
    row("`plan --against`, 300 stacks", review, f"The working tree alone: {plan}", result)


def deployment(number: int) -> str:
    """Every third keeps its replicas apart."""
    selector = {"matchLabels": {"app": f"app-{number}"}}
    requests = {"cpu": "100m", "memory": "256Mi"}
    pod: dict[str, object] = {"containers": [{"name": "a", "resources": {"requests": requests}}]}
    if number % 3 == 0:
        term = {"labelSelector": selector, "topologyKey": "kubernetes.io/hostname"}
        required = {"requiredDuringSchedulingIgnoredDuringExecution": [term]}
        pod["affinity"] = {"podAntiAffinity": required}
    template = {"metadata": {"labels": selector["matchLabels"]}, "spec": pod}
    spec = {"replicas": 5, "selector": selector, "template": template}
    head = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": f"app-{number}"}}
    return json.dumps({**head, "spec": spec})


def forecast(bench: Bench) -> None:
    (bench.folder / "apps.json").write_text("\n".join(map(deployment, range(3000))))
    tables = "[stacks.apps]\npath = 'apps.json'\n[rollout]\nmax_unavailable = 10\n"
    bench.declare(cluster_file(hosts(500)) + tables)
    bench.clusterplan("apply --simulate --yes")
    for work, arguments in (
        ("Forecast a rolling reboot", "plan --simulate --reboot"),
        ("`what-if` of every node", "what-if --simulate"),
    ):
        timing = repeat(bench.slow_runs, partial(bench.clusterplan, arguments))
        result = "The whole command"
        row(f"{work}, 500 nodes and 15,000 pods", timing.with_memory(), "", result)
