"""Makes a cluster file and a few edits of it from a seed."""

import copy
import json
import random
from collections.abc import Callable
from dataclasses import replace

import settings
import toml_text
from offline import Step
from settings import Choices
from toml_text import Table

EDITS = 3
K3S_VERSIONS = ["v1.32.9+k3s1", "v1.33.4+k3s1", "v1.33.5+k3s1", "v1.34.3+k3s1", "v1.34.3+k3s2"]
KUBERNETES_VERSIONS = ["v1.32.9", "v1.33.4", "v1.33.5", "v1.34.3", "v1.34.4"]
IMAGE = "https://images.example.com/v1.12.6/openstack-amd64"
OPERATIONS = ["restart", "drain", "stage-binary", "uncordon", "update-node"]


def place(table: Table, path: str) -> tuple[Table, str]:
    *parents, last = path.split()
    for parent in parents:
        table = table.setdefault(parent, {})
    return table, last


class Generator:
    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.machines = self.pick("native", "native", "native", "lima", "mixed", "talos", "metal3")
        self.is_talos = self.machines in ("talos", "metal3")
        self.versions = KUBERNETES_VERSIONS if self.is_talos else K3S_VERSIONS
        self.fixed = settings.FIXED if self.is_talos else settings.K3S_FIXED
        self.include = self.pick("", "", "shared.toml", "shared.json")
        self.last_number = 1
        # Where settings have been put, so that edits often change one or take it out.
        self.chosen: list[tuple[str, list[object]]] = []
        cluster = {"name": self.pick("shop", "a.b-c"), "version": self.pick(*self.versions[:-1])}
        self.file: Table = {"cluster": cluster, "defaults": {}, "nodes": {}, "pools": {}}
        self.shared: Table = {}
        # The nodes that a fault has been set on.
        self.faulty: list[str] = []
        if self.is_talos:
            self.become_talos()
        self.populate()

    def pick(self, *options: str) -> str:
        return self.random.choice(options)

    def become_talos(self) -> None:
        self.file["cluster"] |= {"distribution": "talos", "endpoint": "k8s.example.com"}
        self.file["talos"] = {"version": "v1.12.6"}
        if self.machines == "talos":
            self.file["talos"]["secrets"] = {"env": "TALOS_SECRETS"}
            self.file["defaults"]["talos"] = {"disk": self.pick("/dev/sda", "/dev/nvme0n1")}
        else:
            self.file["management"] = {"kubeconfig": "management", "namespace": "metal3"}
            self.file["defaults"]["metal3"] = {"image": f"{IMAGE}.raw", "checksum": "a" * 64}

    def populate(self) -> None:
        self.file["nodes"]["cp-1"] = {"role": "server", **self.machine()}
        for _ in range(self.random.choice([0, 0, 1, 2, 2, 2, 4])):
            self.add("cp", self.pick("server", "control-plane"))
        for _ in range(self.random.randint(0, 3)):
            self.add("w", self.pick("agent", "worker"))
        if self.random.random() < 0.6:
            self.resize_pool()
        for _ in range(self.random.randint(0, 16)):
            self.put(self.file, *self.setting())
        fixed = [self.entry(self.fixed) for _ in range(self.random.randint(0, 2))]
        # A tailnet rules out most other choices of address and network.
        for entry in [entry for entry in fixed if "tailscale" in entry[0]] or fixed:
            self.put(self.file, *entry)
        for _ in range(self.random.randint(1, 5) if self.include else 0):
            self.put(self.shared, *self.entry(self.of_nodes(), "defaults"))

    def host(self) -> str:
        self.last_number += 1
        forms = ["192.0.2.{}", "h{}.example.com"] + ["me@198.51.100.{}:2200"] * (not self.is_talos)
        return self.pick(*forms).format(self.last_number)

    def machine(self) -> Table:
        host, kind = self.host(), self.machines
        kind = self.pick("native", "lima", "remote", "plugin") if kind == "mixed" else kind
        provided: dict[str, Table] = {
            "lima": {"provider": "lima"},
            "remote": {"provider": "lima", "host": "studio.example.com"},
            "plugin": {"provider": "acme", "acme": {"size": 2}},
            "metal3": {"provider": "metal3", "metal3": {"selector": {"kind": "compute"}}},
        }
        return provided.get(kind, {"host": host})

    def add(self, prefix: str, role: str) -> None:
        machine = self.machine()
        self.file["nodes"][f"{prefix}-{self.last_number}"] = {"role": role, **machine}

    def node(self) -> str:
        return self.pick(*self.file["nodes"])

    def of_nodes(self) -> Choices:
        return settings.TALOS_NODE if self.is_talos else settings.K3S_NODE

    def entry(self, choices: Choices, scope: str = "") -> tuple[str, list[object]]:
        path = self.pick(*choices)
        return f"{scope} {path}", choices[path]

    def setting(self) -> tuple[str, list[object]]:
        owners = [f"{table} {name}" for table in ("nodes", "pools") for name in self.file[table]]
        of_cluster = settings.CLUSTER if self.is_talos else settings.K3S_CLUSTER
        of_servers = settings.TALOS_SERVER if self.is_talos else settings.K3S_SERVER
        scopes = [
            *[(of_cluster, "")] * 3,
            (of_servers, "defaults server"),
            (self.of_nodes(), self.pick("defaults", "defaults server", "defaults agent")),
            (self.of_nodes(), self.pick(*owners)),
            *[(settings.LIMA, self.pick("defaults", *owners))] * (self.machines == "lima") * 2,
        ]
        self.chosen.append(self.entry(*self.random.choice(scopes)))
        return self.chosen[-1]

    def put(self, table: Table, path: str, values: list[object]) -> None:
        table, key = place(table, path)
        others = [value for value in values if value != table.get(key)]
        table[key] = copy.deepcopy(self.random.choice(others or values))

    def step(self, *, flags: str = "", before: tuple[str, ...] = (), command: str = "") -> Step:
        files, head = dict(settings.FILES), {}
        if self.include:
            write = json.dumps if self.include.endswith(".json") else toml_text.dumps
            files[self.include], head = write(self.shared), {"include": [self.include]}
        files["cluster.toml"] = toml_text.dumps(head | self.file)
        return Step(files, flags, before, command, self.pick("text", "text", "markdown"))

    def edit_settings(self) -> Step:
        for _ in range(self.random.randint(1, 4)):
            is_new = not self.chosen or self.random.random() < 0.4
            path, values = self.setting() if is_new else self.random.choice(self.chosen)
            first, second, *_ = [*path.split(), ""]
            if first in ("nodes", "pools") and second not in self.file[first]:
                continue
            if is_new or self.random.random() < 0.6:
                self.put(self.file, path, values)
            else:
                table, key = place(self.file, path)
                table.pop(key, None)
        return self.step()

    def upgrade(self) -> Step:
        old = self.file["cluster"]["version"]
        self.file["cluster"]["version"] = self.versions[min(self.versions.index(old) + 1, 4)]
        node = self.file["nodes"][self.node()]
        if node["role"] in ("agent", "worker") and self.random.random() < 0.5:
            node["version"] = old
        return self.step()

    def change_system(self) -> Step:
        if self.machines == "metal3" and self.random.random() < 0.4:
            self.file["defaults"]["metal3"]["image"] = f"{IMAGE}-2.raw"
        else:
            self.file["talos"]["version"] = self.pick("v1.12.7", "v1.13.0")
        return self.step()

    def add_nodes(self) -> Step:
        for _ in range(self.random.randint(1, 2)):
            self.add(*self.random.choice([("cp", "server"), ("w", "agent")]))
        return self.step()

    def change_node(self) -> Step:
        """Removes, renames, moves or skips a node. The other edits rely on there being a cp-1."""
        kept, nodes, name = copy.deepcopy(self.file), self.file["nodes"], self.node()
        how = self.pick("remove", "remove", "rename", "move", "skip")
        if name == "cp-1" or how == "move":
            nodes[name] |= {"host": self.host()} if "provider" not in nodes[name] else {"zone": "z"}
        elif how == "skip":
            nodes[name]["skip"] = True
        elif how == "rename":
            nodes[f"{name}-b"] = nodes.pop(name)
        else:
            del nodes[name]
        step = self.step()
        if name == "cp-1" or how == "rename":
            # These edits are often refused, and would then block every later one.
            self.file = kept
        return step

    def resize_pool(self) -> Step:
        pool = self.file["pools"].setdefault("workers", {"role": "agent", **self.machine()})
        size = self.random.randint(1, 4)
        if "provider" in pool:
            pool["count"] = size
            pool["zones"] = ["a", "b", "c"][: self.random.randint(1, 3)]
        else:
            pool.pop("host", None)
            pool["hosts"] = [f"203.0.113.{number + 1}" for number in range(size)]
        return self.step()

    def flags(self) -> Step:
        self.edit_settings()
        flags = ["--reboot", "--reboot=needed", "--reboot --run patch.sh", "--rotate-certs"]
        flags += [f"--replace {self.node()}", f"--only {self.node()}", "--rotate-certs --reboot"]
        return self.step(flags=self.pick(*flags))

    def fault(self) -> Step:
        self.random.choice([self.step, self.edit_settings, self.upgrade, self.add_nodes])()
        nodes = [self.node() for _ in range(self.random.choice([1, 1, 2]))]
        states = ["stopped", "wiped", "unreachable"]
        before = tuple(f"sim set {node} {self.pick(*states)}" for node in nodes)
        self.faulty += nodes
        if nodes[0] != "cp-1" and self.random.random() < 0.3:
            # The simulator finds a node of the cluster that the file no longer has.
            del self.file["nodes"][nodes[0]]
        return self.step(before=before)

    def failure(self) -> Step:
        self.upgrade()
        self.faulty.append(self.node())
        return self.step(before=(f"sim fail {self.pick(*OPERATIONS)}/{self.faulty[-1]}",))

    def unkept_edit(self, choices: Choices) -> Step:
        """An edit that is likely to be refused, and so is not kept."""
        kept = copy.deepcopy(self.file)
        self.put(self.file, *self.entry(choices))
        step, self.file = self.step(), kept
        return step

    def mistake(self) -> Step:
        return self.unkept_edit(settings.MISTAKES)

    def forbidden(self) -> Step:
        version: Choices = {"cluster version": [self.versions[0], self.versions[-1]]}
        return self.unkept_edit(self.random.choice([self.fixed, version]))

    def command(self) -> Step:
        restore = f"snapshot restore --from-server {self.pick('cp-1', self.node())}"
        return self.step(command=self.pick("destroy", "destroy", restore, "snapshot restore"))

    def edit(self) -> Step:
        weights: dict[Callable[[], Step], int] = {
            self.edit_settings: 8,
            self.upgrade: 3,
            self.change_system: 3 * self.is_talos,
            self.add_nodes: 2,
            self.change_node: 4,
            self.resize_pool: 2,
            self.flags: 4,
            self.fault: 4,
            self.failure: 1,
            self.mistake: 2,
            self.forbidden: 1,
            self.command: 2,
        }
        repairs: list[str] = []
        if self.random.random() < 0.7:
            repairs, self.faulty = [f"sim set {node} healthy" for node in self.faulty], []
        step = self.random.choices(list(weights), list(weights.values()))[0]()
        return replace(step, before=(*repairs, *step.before))


def steps(seed: int) -> list[Step]:
    generator = Generator(seed)
    return [generator.step(), *(generator.edit() for _ in range(EDITS))]
