"""Creates a cluster and plans it unchanged, beside k3s-ansible and plain SSH."""

import statistics
import time

import delay
import k3s_ansible
import lab
from measure import Bench, Timing, cluster_file, in_turns, race, row

NO_CHANGE = "plan --detailed-exitcode"
# No plan can do with less: as root on each host, it reads the service, its files and addresses.
LEAST_PROBE = (
    "sudo sh -c 'systemctl show k3s -p ActiveState && cat /etc/rancher/k3s/config.yaml && ip addr'"
)
# None of these restarts a node.
FEATURES = """
    defaults.labels = { tier = "bench" }
    defaults.annotations = { owner = "bench" }
    defaults.packages = ["curl", "openssl"]
    defaults.sysctls = { "net.ipv4.tcp_keepalive_time" = "600" }
    defaults.keep_awake = true
    defaults.files."/etc/motd" = { content = "bench" }
    defaults.files."/etc/bench" = { content = "bench" }
"""


def start_time(server: str) -> float:
    """From systemd's start of K3s until that said that it was ready."""
    began, ready = (
        int(lab.output_of(server, f"systemctl show k3s --value -p {moment}TimestampMonotonic"))
        for moment in ("InactiveExit", "ActiveEnter")
    )
    return (ready - began) / 1e6


def compare(bench: Bench, size: int) -> None:
    hosts, config = [f"h{number}" for number in range(1, size + 1)], lab.file("ssh_config")
    bench.declare(cluster_file(hosts) + lab.settings(config))
    created, starts, theirs, rerun = Timing(), Timing(), Timing(), Timing()
    for run in range(bench.slow_runs):
        if run:
            lab.wipe(hosts)
        if bench.k3s_ansible:
            k3s_ansible.prepare(hosts)
            theirs += k3s_ansible.site(bench, hosts)
            rerun += k3s_ansible.site(bench, hosts)
            lab.wipe(hosts)
        # Dozens of nodes that start at once on one machine starve the servers.
        limit = "--parallelism 4" if size > 6 else ""
        created += bench.clusterplan(f"apply --yes --state {run}.db {limit}")
        starts += Timing([sum(map(start_time, hosts[:3]))])
    race(f"Create 3+{size - 3}", created, "k3s-ansible", theirs)
    result = f"{created.median / starts.median:.2f}× as long"
    row(f"Create 3+{size - 3}", created, f"The three servers' own starts: {starts}", result)

    time.sleep(20)  # A new cluster is busy for a while.
    plan, ssh, probe = in_turns(
        bench.runs,
        lambda: bench.clusterplan(NO_CHANGE),
        lambda: lab.log_in(bench, hosts, config),
        lambda: lab.log_in(bench, hosts, config, LEAST_PROBE),
    )
    work = f"No-change plan, {size} hosts"
    for peer, timing in (("`ssh`", ssh), ("`ssh` with the least probe", probe)):
        row(work, plan, f"{peer}: {timing}", f"{plan.median / timing.median:.2f}× as long")
    race(work, plan, "k3s-ansible again", rerun)

    with_delay(bench, hosts, "", f"{size} hosts, 50 ms away")
    bench.declare(cluster_file(hosts) + lab.settings(config) + FEATURES)
    bench.clusterplan("apply --yes")
    with_delay(bench, hosts, FEATURES, f"{size} hosts with more features, 50 ms away")


def with_delay(bench: Bench, hosts: list[str], features: str, work: str) -> None:
    ours: list[dict[str, int]] = []
    theirs: list[dict[str, int]] = []
    with delay.links_to(hosts) as links:
        config = lab.ssh_config(bench.folder / "ssh_config", links.ssh_config)
        bench.declare(cluster_file(hosts) + lab.settings(config) + features)

        def counted(counts: list[dict[str, int]], timing: Timing) -> Timing:
            counts.append(links.take_counts())
            return timing

        plan, ssh = in_turns(
            bench.runs,
            lambda: counted(ours, bench.clusterplan(NO_CHANGE)),
            lambda: counted(theirs, lab.log_in(bench, hosts, config)),
        )
    usual = spread([statistics.median_low(run.values()) for run in ours])
    most = spread([max(run.values()) for run in ours])
    of_ssh = spread([statistics.median_low(run.values()) for run in theirs])
    trips = f"Round trips: {usual} a host, {most} to the API's server; `ssh` {of_ssh}"
    result = f"{plan.median / ssh.median:.2f}× as long. {trips}"
    row(f"No-change plan, {work}", plan, f"`ssh`: {ssh}", result)


def spread(counts: list[int]) -> str:
    low, high = min(counts), max(counts)
    return f"{statistics.median_low(counts)}" + (f" ({low}–{high})" if low < high else "")
