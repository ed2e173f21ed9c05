"""Creates and upgrades a kubeadm cluster, beside a script of plain kubeadm commands."""

import subprocess

import lab
from measure import ROOT, Bench, Timing, cluster_file, row

FOLDER = ROOT / "tests/lab/kubeadm"
HOSTS = ["h1", "h2", "h3", "h4", "h5"]
STEPS = {"create": "v1.33.4", "upgrade": "v1.34.3"}
SETTINGS = f"""
    kubeadm.image_repository = "{lab.GATEWAY}:5000"
    network.cni = "none"
    defaults.kubelet.evictionHard."memory.available" = "100Mi"
    defaults.kubelet.imageGCHighThresholdPercent = 100
"""


def with_clusterplan(bench: Bench, step: str, run: int) -> Timing:
    cluster = cluster_file(HOSTS, STEPS[step], "kubeadm")
    bench.declare(cluster + lab.settings(lab.file("ssh_config")) + SETTINGS)
    return bench.clusterplan(f"apply --yes --state {run}.db")


def by_hand(bench: Bench, step: str, _run: int) -> Timing:
    servers, agents = ",".join(HOSTS[:3]), ",".join(HOSTS[3:])
    return bench.time([FOLDER / "by-hand.sh", step, "proxy", STEPS[step], servers, agents])


def compare(bench: Bench) -> None:
    subprocess.run([FOLDER / "lab.sh", "prepare", "--all"], check=True)
    subprocess.run([FOLDER / "lab.sh", "up"], check=True)
    ours, theirs = {step: Timing() for step in STEPS}, {step: Timing() for step in STEPS}
    for run in range(bench.slow_runs):
        for timings, side in ((theirs, by_hand), (ours, with_clusterplan)):
            lab.wipe(HOSTS)
            for step in STEPS:
                timings[step] += side(bench, step, run)
    for step in STEPS:
        ratio = ours[step].median / theirs[step].median
        result = f"{ratio:.2f}× as long"
        row(f"kubeadm, {step} 3+2", ours[step], f"A script: {theirs[step]}", result)
