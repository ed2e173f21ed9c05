"""On two lab hosts, each binary builds a cluster and the other takes it over."""

import hashlib
import io
import json
import re
import subprocess
import tarfile
from pathlib import Path

import intended
import stored
from binaries import ROOT
from difference import pretty, require, require_same
from project import Pair, Project, fingerprint

HOSTS = ("h1", "h2")
WRITTEN = """
    etc/rancher/k3s etc/systemd/system/k3s* etc/systemd/system/*.wants/k3s* etc/motd etc/backup
    etc/*.d/*clusterplan* etc/systemd/*.d/*clusterplan* etc/ufw/user*.rules
    etc/systemd/system/*sleep.target etc/systemd/system/suspend.target
    usr/local/bin/k3s* usr/local/bin/kubectl usr/local/bin/crictl usr/local/bin/ctr
    var/lib/clusterplan var/lib/rancher/k3s/agent/pod-manifests/clusterplan*
    var/lib/rancher/k3s/agent/etc/kubelet.conf.d/*clusterplan*
"""
HAND_EDIT = "edited by hand"
# K3s's cloud controller sets this label some time after the node has joined.
LATE_LABEL = "node.kubernetes.io/instance-type"


class Lab:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.script = ["env", f"LAB_DIR={folder}", str(ROOT / "tests/lab/lab.sh")]

    def run(self, *words: str) -> bytes:
        ran = subprocess.run([*self.script, *words], stdin=subprocess.DEVNULL, capture_output=True)
        require(ran.returncode == 0, f"lab.sh {' '.join(words)}: {ran.stderr.decode()[-2000:]}")
        return ran.stdout

    def on(self, host: str, script: str) -> str:
        return self.run("root", host, "sh", "-ec", script).decode().strip()

    def invocations(self) -> list[str]:
        script = "systemctl show k3s k3s-agent -p InvocationID --value | grep ."
        return [self.on(host, script) for host in HOSTS]

    def files(self, host: str) -> dict[str, str]:
        # K3s itself writes k3s.yaml.
        script = f"cd /; tar -c --exclude k3s.yaml $(ls -d {' '.join(WRITTEN.split())} 2>/dev/null)"
        texts = {}
        with tarfile.open(fileobj=io.BytesIO(self.run("root", host, "sh", "-c", script))) as tar:
            for member in tar:
                file = tar.extractfile(member) if member.isfile() else None
                content = file.read() if file else member.linkname.encode()
                if b"\0" in content:
                    content = hashlib.sha256(content).hexdigest().encode()
                heading = f"mode {member.mode:o}, owner {member.uid}:{member.gid}\n"
                texts[f"{host}:/{member.name}"] = heading + content.decode(errors="replace")
        return texts

    def objects(self) -> dict[str, str]:
        """The Nodes, the cluster's records and the stack's object."""
        listed = self.on("h1", "k3s kubectl get nodes,configmaps --all-namespaces -o json")
        texts = {}
        for item in json.loads(listed)["items"]:
            metadata = item["metadata"]
            parts = {key: metadata.get(key) for key in ("labels", "annotations")}
            if item["kind"] == "Node":
                parts["labels"].pop(LATE_LABEL, None)
                annotations = (parts["annotations"] or {}).items()
                ours = ("example.com", "clusterplan")
                parts["annotations"] = {k: v for k, v in annotations if k.startswith(ours)}
                taints = item["spec"].get("taints", [])
                parts["taints"] = [t for t in taints if "kubernetes.io/" not in t["key"]]
            elif "clusterplan" in pretty([metadata["name"], parts]):
                parts["data"] = item.get("data")
            else:
                continue
            texts[f"{item['kind']} {metadata['name']}"] = pretty(parts)
        return texts

    def generated(self) -> dict[str, str]:
        """The values that each new cluster or host makes up, with a name for each."""
        marker = json.loads(self.on("h1", "cat /var/lib/clusterplan/marker.json"))
        agent_token = self.on("h1", "cat /etc/rancher/k3s/agent-token")
        values = {marker["node"]["cluster_id"]: "CLUSTER-ID", agent_token: "AGENT-TOKEN"}
        for host in HOSTS:
            ids = "cat /etc/machine-id /sys/class/dmi/id/product_uuid 2>/dev/null | sha256sum"
            values[self.on(host, ids)[:32]] = f"MACHINE-{host}"
            values[self.on(host, "stat -c %i-%s-%Y /usr/local/bin/k3s")] = f"BINARY-STAMP-{host}"
        return values

    def written(self) -> dict[str, str]:
        texts = self.files("h1") | self.files("h2") | self.objects()
        for value, label in self.generated().items():
            texts = {name: text.replace(value, label) for name, text in texts.items()}
        return {name: re.sub("K10[0-9a-f]{64}", "K10-CA", text) for name, text in texts.items()}


def installations(project: Project) -> dict[str, str]:
    """What the last plan read of the hosts' files, with the fingerprints of hidden lines."""
    found: list[object] = []

    def keep(table: dict[str, object]) -> dict[str, object]:
        if "files_on_disk" in table:
            found.append(table)
        return table

    json.loads(stored.database(project.local / "lab.db")["observation"], object_hook=keep)
    return {"observed installations": pretty(found)}


def hand_over(project: Project, binary: Path) -> None:
    """The release cannot open a newer state, so it starts as a colleague's fresh clone does."""
    if binary == project.pair.release:
        project.forget()
        project.ok(binary, "plan")


def check_takeover(lab: Lab, project: Project, successor: Path) -> None:
    invocations, written = lab.invocations(), lab.written()
    hand_over(project, successor)
    project.both("plan --no-refresh --format json")
    project.ok(successor, "plan --detailed-exitcode")
    project.ok(successor, "apply --yes")
    project.forget()
    project.ok(successor, "plan --detailed-exitcode")
    require(lab.invocations() == invocations, f"{successor} restarted K3s with nothing to do")
    require_same(f"{successor} wrote with nothing to do", written, lab.written())


def check_drift(lab: Lab, project: Project) -> None:
    lab.on("h2", f"echo {HAND_EDIT} >>/etc/motd")
    seen = []
    for binary in (project.pair.release, project.pair.new):
        hand_over(project, binary)
        plan = project.ok(binary, "plan --format json").stdout
        seen.append({"plan": intended.without_additions(plan), **installations(project)})
    require_same("after an edit by hand", *seen)
    hidden = fingerprint(f'Line {{ shown: "{HAND_EDIT}", hidden: None }}')
    require(hidden in pretty(seen[0]), "the line edited by hand left no fingerprint to compare")


def life(lab: Lab, project: Project, founder: Path, successor: Path) -> dict[str, dict[str, str]]:
    """Returns what is on the hosts after the founder's apply, and after the successor's."""
    text = Path(__file__).with_name("lab.toml").read_text().replace("$LAB_DIR", str(lab.folder))
    project.write({"cluster.toml": text})
    project.environment |= {"TOKEN": "0123456789abcdef" * 2, "PASSWORD": "it's a $ecret"}
    # Neither name is the node's key, so `name_from` must reach the hosts' script.
    lab.on("h1", "hostname Server-A.example.com")
    lab.on("h2", "hostname Worker-A; echo '10.77.0.12 Worker-A.example.com Worker-A' >>/etc/hosts")
    lab.on("h2", "apt-get install -qy ufw; ufw allow 22/tcp; ufw --force enable")
    project.both("plan --format json", with_state=False)
    project.ok(founder, "apply --yes")
    built = lab.written()
    names = {name for name in built if name.startswith("Node ")}
    require(names == {"Node server-a", "Node worker-a.example.com"}, f"{founder} made {names}")
    check_takeover(lab, project, successor)

    check_drift(lab, project)
    for old, new in [("maxPods = 77", "maxPods = 88"), ("=web:", "=db:"), ('"hello"', '"hi"')]:
        text = text.replace(old, new)
    project.write({"cluster.toml": text})
    hand_over(project, project.pair.release)
    project.both("plan", with_state=False)
    project.ok(founder, "plan --out saved.plan")
    hand_over(project, successor)
    project.ok(successor, "apply saved.plan")
    hand_over(project, founder)
    project.ok(founder, "plan --detailed-exitcode")
    stages = {"built": built, "edited": lab.written()}
    return {name: intended.without_corrected_scripts(files) for name, files in stages.items()}


def compare(folder: Path, pair: Pair) -> None:
    lab, lives = Lab(folder / "lab"), []
    for name, founder, successor in [
        ("release-first", pair.release, pair.new),
        ("new-first", pair.new, pair.release),
    ]:
        project = Project(folder / name, pair, [*lab.script, "exec"])
        try:
            lab.run("up", str(len(HOSTS)))
            lives.append(life(lab, project, founder, successor))
        finally:
            lab.run("down")
        project.write({"written.json": pretty(lives[-1])})
    require_same("on the hosts of a new cluster", lives[0]["built"], lives[1]["built"])
    require_same("on the hosts after a saved plan", lives[1]["edited"], lives[0]["edited"])
