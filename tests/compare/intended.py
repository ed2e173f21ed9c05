"""What differs from the release on purpose. A new release empties this file's lists."""

import json
import re
import sqlite3
from collections.abc import Mapping
from typing import Any

NEW_WARNING = (
    r"(?:(?:Secret|StatefulSet)[^\"\n]* will be deleted from "
    r"|the objects of [^\"\n]* not shown|a stack from a URL or a kustomization is compared"
    r"|without CoreDNS|without the admission plugin|with `ip_forward|kube-proxy is off"
    r"|the (?:Helm releases and the API's clients|stacks [^\"\n]*) were not checked for removed"
    r"|this relies on nobody else changing the cluster)[^\"\n]*"
)

# Each pattern and what it becomes, in the output of both binaries.
REWRITES = [
    # A cluster that does not answer has more remedies.
    (
        r"(the cluster does not answer: [^;\"\n]*); (?:bring back|put|if a server|if most)[^\"\n]*",
        r"\1",
    ),
    (
        r"put one of its servers back, at its former \S+ or,",
        "keep one of its servers in the file or,",
    ),
    # A node can be renamed, and can keep its name in Kubernetes.
    (r"(?m)(is already the node [^,\n]*), .*?(?=\",?$|$)", r"\1"),
    (r"(?m); to keep that name, write .*?(?=\",?$|$)", ""),
    # A stage's pace and overlap are read from the graph, and history gives a time.
    (r" \(may overlap with (?:some of )?stages? [\d, andto]+\)", ""),
    (
        r"\b((?:re)?(?:start|join)|reboot|leave|stop|are wiped), "
        r"(?:together|(?:one|up to \d+) at a time)",
        r"\1",
    ),
    (r"(?m)^Time +It should take .*\n| It should take about .*", ""),
    # `status` tells of backups, and K3s's own way to encrypt Secrets is named.
    (r"(?m)^Backups  .*\n", ""),
    # `status` lists the providers' machines.
    (r"(?m)^  NODE +PROVIDER +MACHINE .*\n(?:  \S.*\n)+\n", ""),
    (r"`clusterplan release` the cluster, follow .*? has broken clusters", "build a new cluster"),
    # New warnings: in JSON, and then in text and Markdown.
    (rf"\"{NEW_WARNING}\",\s*|,\s*\"{NEW_WARNING}\"", ""),
    (rf"\[\s*\"{NEW_WARNING}\"\s*\]", "[]"),
    (rf"(?m)^.*Warnings.*\n+(?: *[*-] {NEW_WARNING}\n)+\n", ""),
    (rf"(?m)^ *[*-] {NEW_WARNING}\n", ""),
    (r"(?m)^Edits that cause no operation .*\n| Edits that cause no operation [^<]*", ""),
    # Late releases of K3s 1.33 bring etcd 3.6 too.
    (r"`?v1\.34`?( brings etcd `?3\.6[^\"\n]*\+k3s3`?) or later", r"this release\1"),
    # A loss is dated from the snapshot's name, and a simulated one has no time there.
    (r"since \d{4}-\d\d-\d\d [\d:]+ UTC is lost", "since the snapshot is lost"),
]

# The release renders these settings wrongly: retention in S3, and the `*` mirror beside another
# registry.
CORRECTED_SETTINGS = r'(?s)\bs3\b|^(?=.*registries\."\*")(?=.*registries\."\w)'
CORRECTED_SCRIPTS = r"/k3s-(?:killall|(?:agent-)?uninstall)\.sh$"
# Files now follow a node's restart, and reach working nodes in turn.
REORDERED_STEP = r"write[- ]files"
# A restart brings a corrected rendering, which the release's saved plan did not show.
UNREVIEWED_FIX = (
    r"Error: the saved plan is stale[^\n]*"
    r"(?:\n  \S+: /etc/\S+/(?:config|registries)\.yaml would change in another way[^\n]*)+"
    r"\s*Error code: stale-plan\s*"
)
# On Talos, every control plane is upgraded before any kubelet. The release's saved plan lacks that.
CONTROL_PLANE_STEP = r"upgrade-control-plane/|upgrade its control plane"
UNREVIEWED_CONTROL_PLANES = (
    r"Error: the saved plan is stale[^\n]*"
    r"(?:\n  \S+: upgrade-control-plane/\S+ is needed now, and was not reviewed)+"
    r"\s*Error code: stale-plan\s*"
)
# Objects now go through another masker, which shows more of a value and all of a Secret's name.
MASKED_OTHERWISE = r"\(hidden\)|valuesSecrets"
# Marks of a text or Markdown plan that shows more than the release's. Its JSON is compared whole.
SHOWS_MORE = r"(?m)^ +new \S|`new \S|^(?:#### )?(?:Settings|Review first)$|\+ +apiVersion:|Inputs "


def without_additions(text: str) -> str:
    """A JSON text, less the new fields, the content of what a plan adds, and objects' masks."""
    if not text.startswith("{"):
        return text
    try:
        return json.dumps(json.loads(text, object_hook=as_released), indent=2)
    except json.JSONDecodeError:
        return text


def as_released(table: dict[str, Any]) -> dict[str, Any]:
    new_fields = {"generation", "progress", "traits", "more_inputs", "highlights"}
    if "basis" in table:
        new_fields |= {"base", "settings", "static_pods", "estimated_seconds"}
    if "last_snapshot" in table:
        new_fields |= {"backups"}
    if "certificates_expire" in table:
        new_fields |= {"control_plane_pods", "machine"}
        table["conditions"] = [
            condition for condition in table["conditions"] if condition["type"] != "MachineHealthy"
        ]
    # On Metal3 a spare host may serve as a surge server, so that one is looked for too.
    new_fields |= {key for key in table if re.fullmatch(r"metal3:\S+-surge-server", key)}
    if "api_outage" in table:
        new_fields |= {"applications", "staying_up"}
    if "diffs" in table:
        table["diffs"] = [diff for diff in table["diffs"] if not diff["file"].startswith("new ")]
    if table.get("change") == "add" and not table.get("object", "Helm").startswith("Helm"):
        table["diff"] = []
    lines_key = "diff" if "object" in table else "accepted"
    if re.search(MASKED_OTHERWISE, json.dumps(table.get(lines_key))):
        table[lines_key] = "masked"
    if "inventories" in table:
        table["objects"] = {name: presence for name, (presence, _) in table["objects"].items()}
    return {key: value for key, value in table.items() if key not in new_fields}


def without_corrected_scripts(files: Mapping[str, str]) -> dict[str, str]:
    """Our scripts follow links and know /opt/bin. A node gets them at its next restart."""
    return {name: text for name, text in files.items() if not re.search(CORRECTED_SCRIPTS, name)}


def refuses_unreviewed_fix(stderr: str, cluster_file: str) -> bool:
    is_corrected = re.search(CORRECTED_SETTINGS, cluster_file)
    is_unreviewed = is_corrected and re.fullmatch(UNREVIEWED_FIX, stderr)
    return bool(is_unreviewed or re.fullmatch(UNREVIEWED_CONTROL_PLANES, stderr))


def was_unsupported(stdout_of_release: str) -> bool:
    return "clusterplan cannot restore Talos" in stdout_of_release


def operations(printed: str) -> str:
    """The operations' ids, without barriers and the steps that the release does not have."""
    names = set(re.findall(r'(?:"id": "|start  )([\w-]+/[\w.-]+)', printed))
    left_out = ("barrier/", "upgrade-control-plane/")
    return "\n".join(sorted(name for name in names if not name.startswith(left_out)))


def upgrades_control_planes(stdout: str) -> bool:
    return bool(re.search(CONTROL_PLANE_STEP, stdout))


def comparable(texts: Mapping[str, str], cluster_file: str) -> dict[str, str]:
    """Where a whole plan may differ, the exit code and the set of operations still may not."""
    printed = texts["stdout"] + texts["stderr"]
    is_corrected = re.search(CORRECTED_SETTINGS, cluster_file) or "etcd-s3-" in printed
    if is_corrected or re.search(REORDERED_STEP, printed):
        return {"exit code": texts["exit code"], "operations": operations(printed)}
    return {name: rewritten(without_additions(text)) for name, text in texts.items()}


def shows_more(stdout: str) -> bool:
    return not stdout.startswith("{") and bool(re.search(SHOWS_MORE, stdout))


def rewritten(text: str) -> str:
    for pattern, replacement in REWRITES:
        text = re.sub(pattern, replacement, text)
    return text


def observations(connection: sqlite3.Connection) -> str:
    """State format 2 gives hosts a table. The release has them inside the observation."""
    (version,) = connection.execute("PRAGMA user_version").fetchone()
    of_hosts = "SELECT host, machine FROM observed_hosts WHERE cluster = ? ORDER BY host"
    texts = []
    of_clusters = "SELECT cluster, observation FROM observations ORDER BY cluster"
    for cluster, text in connection.execute(of_clusters):
        rows = connection.execute(of_hosts, [cluster]) if version > 1 else []
        hosts = ",".join(f"{json.dumps(host)}:{machine}" for host, machine in rows)
        texts.append(text.replace('{"hosts":{}', f'{{"hosts":{{{hosts}}}', 1))
    return "\n".join(texts)
