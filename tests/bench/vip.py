"""Measures how long a client that knows only the virtual address goes unanswered."""

import base64
import http.client
import itertools
import json
import re
import ssl
import subprocess
import threading
import time
from collections.abc import Callable
from typing import Any

import lab
from measure import VERSION, Bench, Command, Timing, repeat, row

ADDRESS = "10.77.0.100"
HOSTS = ["h1", "h2", "h3"]
# etcd's own timing, in place of the slower one of K3s.
QUICK_ELECTION = "defaults.args.etcd = { election-timeout = 1000, heartbeat-interval = 100 }"


def declare(bench: Bench, minutes: int, more: str = "") -> None:
    """Another value of `minutes` is a harmless change that restarts every server."""
    bench.declare(f"""
        cluster = {{ name = "vip", version = "{VERSION}", vip = "{ADDRESS}" }}
        pools.servers = {{ role = "server", hosts = {HOSTS} }}
        defaults.args.apiserver.event-ttl = "{minutes}m"
        {more}
        {lab.settings(lab.file("ssh_config"))}
    """)


def login(bench: Bench) -> ssl.SSLContext:
    kubeconfig = subprocess.check_output([bench.binary, "kubeconfig"], cwd=bench.folder, text=True)
    fields = dict(re.findall(r'([a-z-]+)-data: (?:>-\s+)?([A-Za-z0-9+/=]+)', kubeconfig))
    pem = {name: base64.b64decode(value).decode() for name, value in fields.items()}
    context = ssl.create_default_context(cadata=pem["certificate-authority"])
    (bench.folder / "client.pem").write_text(pem["client-certificate"] + pem["client-key"])
    context.load_cert_chain(bench.folder / "client.pem")
    return context


def is_answered(context: ssl.SSLContext) -> bool:
    connection = http.client.HTTPSConnection(ADDRESS, 6443, timeout=0.5, context=context)
    try:
        connection.request("GET", "/api/v1/namespaces/default")
        return connection.getresponse().status == http.HTTPStatus.OK
    except (OSError, http.client.HTTPException):
        return False
    finally:
        connection.close()


def longest_gap(context: ssl.SSLContext, disturb: Callable[[], object]) -> Timing:
    answers, is_over = [time.monotonic()], threading.Event()

    def ask() -> None:
        while not is_over.wait(0.05):
            if is_answered(context):
                answers.append(time.monotonic())

    client = threading.Thread(target=ask)
    client.start()
    try:
        disturb()
        time.sleep(10)
    finally:
        is_over.set()
        client.join()
    times = [*answers, time.monotonic()]
    return Timing([max(later - earlier for earlier, later in itertools.pairwise(times))])


def holder(bench: Bench) -> str:
    """The host that holds the virtual address, once the cluster is healthy."""
    for _ in range(120):
        command = [str(bench.binary), "status", "--format", "json"]
        status = subprocess.run(command, cwd=bench.folder, capture_output=True, check=False)
        if status.returncode == 0:
            return str(json.loads(status.stdout)["vip"]["holders"][0]).removeprefix("servers-")
        time.sleep(1)
    raise SystemExit("the cluster does not become healthy")


def make_leader(host: str) -> None:
    def status(member: str) -> dict[str, Any]:
        command: Command = [lab.SCRIPT, "etcdctl", member, "endpoint", "status", "-w", "json"]
        return dict(json.loads(subprocess.check_output(command))[0]["Status"])

    ids = {status(member)["header"]["member_id"]: member for member in HOSTS}
    wanted = status(host)
    heir = f"{wanted['header']['member_id']:x}"
    lab.on_each([ids[wanted["leader"]]], "etcdctl", "move-leader", heir)


def lose_power(bench: Bench, context: ssl.SSLContext, leads: bool) -> Timing:
    host = holder(bench)
    make_leader(host if leads else next(other for other in HOSTS if other != host))
    gap = longest_gap(context, lambda: lab.on_each([host], "stop"))
    lab.on_each([host], "start")
    return gap


def quick_election(bench: Bench) -> None:
    declare(bench, 60, QUICK_ELECTION)
    bench.clusterplan("apply --yes")
    lab.on_each(HOSTS, "root", "pgrep", "-f", "[e]lection-timeout=1000( |$)")
    context = login(bench)
    gaps = repeat(bench.slow_runs, lambda: lose_power(bench, context, leads=True))
    work = "a holder that leads etcd loses power, with an election timeout of 1 s"
    row(f"Virtual address, {work}", gaps, "", "The longest time with no answer")


def failover(bench: Bench) -> None:
    minutes = itertools.count(60)
    declare(bench, next(minutes))
    bench.clusterplan("apply --yes")
    context = login(bench)

    def restart() -> Timing:
        holder(bench)
        declare(bench, next(minutes))
        return longest_gap(context, lambda: bench.clusterplan("apply --yes"))

    cases: list[tuple[str, Callable[[], Timing]]] = [
        ("its holder loses power", lambda: lose_power(bench, context, leads=False)),
        ("a holder that leads etcd loses power", lambda: lose_power(bench, context, leads=True)),
        ("a rolling restart", restart),
    ]
    for work, measure in cases:
        gaps = repeat(bench.slow_runs, measure)
        row(f"Virtual address, {work}", gaps, "", "The longest time with no answer")
