"""What differs from the release on purpose. A new release empties this file's lists."""

import re
from collections.abc import Mapping

NEW_WARNING = (
    r"(?:(?:Secret|StatefulSet)[^\"\n]* will be deleted from "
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
    # New warnings: in JSON, and then in text and Markdown.
    (rf"\"{NEW_WARNING}\",\s*|,\s*\"{NEW_WARNING}\"", ""),
    (rf"\[\s*\"{NEW_WARNING}\"\s*\]", "[]"),
    (rf"(?m)^.*Warnings.*\n+(?: *[*-] {NEW_WARNING}\n)+\n", ""),
    (rf"(?m)^ *[*-] {NEW_WARNING}\n", ""),
    # Late releases of K3s 1.33 bring etcd 3.6 too.
    (r"`?v1\.34`?( brings etcd `?3\.6[^\"\n]*\+k3s3`?) or later", r"this release\1"),
    # A loss is dated from the snapshot's name, and a simulated one has no time there.
    (r"since \d{4}-\d\d-\d\d [\d:]+ UTC is lost", "since the snapshot is lost"),
    # Restores are numbered, and reboots leave a record of their progress.
    (r',"generation":\{[^}]*\}|,"progress":\{[^}]*\}', ""),
]

# Their rendering was corrected: retention in S3, and the `*` mirror beside another registry.
CORRECTED_SETTINGS = r'(?s)\bs3\b|^(?=.*registries\."\*")(?=.*registries\."\w)'
# Files now follow a node's restart, and reach working nodes in turn.
REORDERED_STEP = r"write[- ]files"
# A restart brings a corrected rendering, which the release's saved plan did not show.
UNREVIEWED_FIX = (
    r"Error: the saved plan is stale[^\n]*"
    r"(?:\n  \S+: /etc/\S+/(?:config|registries)\.yaml would change in another way[^\n]*)+\s*"
)


def refuses_unreviewed_fix(stderr: str, cluster_file: str) -> bool:
    is_corrected = re.search(CORRECTED_SETTINGS, cluster_file)
    return bool(is_corrected and re.fullmatch(UNREVIEWED_FIX, stderr))


def comparable(texts: Mapping[str, str], cluster_file: str) -> dict[str, str]:
    """Where a whole plan may differ, the exit code and the set of operations still may not."""
    printed = texts["stdout"] + texts["stderr"]
    is_corrected = re.search(CORRECTED_SETTINGS, cluster_file) or "etcd-s3-" in printed
    if is_corrected or re.search(REORDERED_STEP, printed):
        operations = set(re.findall(r'(?:"id": "|start  )([\w-]+/[\w.-]+)', printed))
        steps = sorted(name for name in operations if not name.startswith("barrier/"))
        return {"exit code": texts["exit code"], "operations": "\n".join(steps)}
    return {name: without_changes(text) for name, text in texts.items()}


def without_changes(text: str) -> str:
    for pattern, replacement in REWRITES:
        text = re.sub(pattern, replacement, text)
    return text
