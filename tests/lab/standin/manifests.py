"""Applies the files in server/manifests. Deleting a file deletes nothing."""

import time
from pathlib import Path

from . import log, process, release
from .config import Config
from .log import Retry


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
                        f"--filename={path}",
                        *(
                            ("delete", "--ignore-not-found", "--wait=false")
                            if disabled
                            else ("apply", "--server-side", "--force-conflicts")
                        ),
                    )
                    if disabled:
                        path.unlink()
                    applied[path] = changed
            except (Retry, OSError) as error:
                log.error(f"Failed to process config: failed to process {path}: {error}")
        time.sleep(15)
