"""Applies the files in server/manifests. Deleting a file deletes nothing."""

import hashlib
import json
import time
from pathlib import Path

from . import log, process, release
from .client import Json
from .config import Config, rewrite_yaml
from .log import Retry


def _owned(path: Path) -> str:
    """The file's objects, marked as its AddOn's."""
    owner = {
        "id": "",
        "owner-gvk": "k3s.cattle.io/v1, Kind=Addon",
        "owner-name": path.name.partition(".")[0],
        "owner-namespace": "kube-system",
    }
    digest = hashlib.sha1("".join(owner.values()).encode()).hexdigest()

    def mark(document: Json) -> Json:
        for item in document.get("items", [document]):
            metadata = item.setdefault("metadata", {})
            for kind, marks in (("annotations", owner), ("labels", {"hash": digest})):
                added = {f"objectset.rio.cattle.io/{key}": value for key, value in marks.items()}
                metadata[kind] = (metadata.get(kind) or {}) | added
        return document

    try:
        if path.suffix == ".json":
            return json.dumps(mark(json.loads(path.read_text())))
        return rewrite_yaml(path.read_text(), mark)
    except (ValueError, TypeError, AttributeError) as error:
        raise Retry(str(error)) from error


def deploy(config: Config, kubeconfig: Path) -> None:
    folder = config.data / "server/manifests"
    folder.mkdir(0o700, exist_ok=True)
    applied: dict[Path, float] = {}
    while True:
        for path in sorted(folder.rglob("*")):
            skipped = Path(f"{path}.skip").exists() or path.name.startswith(".")
            if skipped or path.suffix not in (".yaml", ".yml", ".json"):
                continue
            try:
                if applied.get(path) != (changed := path.stat().st_mtime):
                    disabled = path.name.partition(".")[0] in config.split("disable")
                    process.run(
                        release.KUBE / "kubectl",
                        f"--kubeconfig={kubeconfig}",
                        "--cache-dir=/run/k3s/kubectl",
                        "--filename=-",
                        *(
                            ("delete", "--ignore-not-found", "--wait=false")
                            if disabled
                            else ("apply", "--server-side", "--force-conflicts")
                        ),
                        stdin=_owned(path),
                    )
                    if disabled:
                        path.unlink()
                    applied[path] = changed
            except (Retry, OSError) as error:
                log.error(f"Failed to process config: failed to process {path}: {error}")
        time.sleep(15)
