"""Observes 200 hosts. Each is an sshd on one lab host, with its own address and machine id."""

import lab
from measure import VERSION, Bench, Command, repeat, row

ADDRESSES = [f"10.77.0.{number}" for number in range(51, 251)]
PORT = 2222
START = f"""
    for address; do
        ip addr add $address/32 dev eth0
        tr -d - </proc/sys/kernel/random/uuid >/run/id-$address
        unshare --mount sh -ec 'mount --bind /run/id-$1 /etc/machine-id
            exec /usr/sbin/sshd -o ListenAddress=$1:{PORT} -o PidFile=none' - $address
    done
"""


def observe(bench: Bench) -> None:
    lab.on_each(["h2"], "root", "sh", "-ec", START, "-", *ADDRESSES)
    key = lab.file("hosts/h2/key").read_text().split(maxsplit=1)[1]
    known_hosts = bench.folder / "known_hosts"
    known_hosts.write_text("".join(f"[{address}]:{PORT} {key}" for address in ADDRESSES))
    nodes = "".join(
        f'nodes.n{number} = {{ role = "{"server" if number < 3 else "agent"}", '
        f'host = "{address}", k3s.node-ip = "{address}" }}\n'
        for number, address in enumerate(ADDRESSES)
    )
    direct = f"Host 10.77.0.*\nPort {PORT}\nUserKnownHostsFile {known_hosts}\n"
    for way, text in (("directly", direct), ("through a jump host", f"{direct}ProxyJump h1\n")):
        config = lab.ssh_config(bench.folder / "ssh_config", text)
        cluster = f'cluster = {{ name = "crowd", version = "{VERSION}" }}\n'
        bench.declare(cluster + nodes + lab.settings(config))
        # A host that is not observed blocks the plan, and that ends the part.
        limited: Command = ["sh", "-c", 'ulimit -n 256 && exec "$0" plan', bench.binary]
        plan = repeat(bench.slow_runs, lambda: bench.time(limited))
        row(f"Observe 200 hosts {way}, with 256 files", plan.with_memory(), "", "None failed")
