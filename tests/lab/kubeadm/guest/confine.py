"""Keeps the real machine's kernel settings out of a container's reach: confine.py BUNDLE."""

import json
import os
import sys
from typing import Any

bundle = sys.argv[1]
with open(f"{bundle}/config.json") as file:
    spec: dict[str, Any] = json.load(file)

# Going lower needs CAP_SYS_RESOURCE, and would put the lab before the machine's other work.
with open("/proc/self/oom_score_adj") as file:
    floor = max(0, int(file.read()))
spec["process"]["oomScoreAdj"] = max(floor, spec["process"].get("oomScoreAdj", 0))

# The hosts share few cores and much memory, so Go collects garbage less often.
spec["process"].setdefault("env", []).append("GOGC=300")

for mount in spec["mounts"]:
    if mount.get("type") in ("sysfs", "cgroup"):
        mount["options"] = [each for each in mount.get("options", []) if each != "rw"] + ["ro"]

protected = spec["linux"].get("readonlyPaths") or []
if "/proc/sys" not in protected:
    # The container is privileged. It gets what a host has: all is read-only but net.* sysctls.
    spec["linux"]["readonlyPaths"] = protected + [
        entry.path
        for entry in os.scandir("/proc")
        if entry.name[0].isalpha()
        and not entry.is_symlink()
        and (entry.is_dir() or entry.stat().st_mode & 0o222)
    ]
    root = os.path.join(bundle, spec["root"]["path"])
    hook = {"path": "/opt/lab/kubeadm/open-net.sh", "args": ["open-net.sh", root, bundle]}
    spec.setdefault("hooks", {}).setdefault("createContainer", []).append(hook)

with open(f"{bundle}/config.json", "w") as file:
    json.dump(spec, file)
