"""Builds the last release and the working tree."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

RELEASE = "44d13ac"

ROOT = Path(__file__).resolve().parents[2]
TARGET = ROOT / os.environ.get("CARGO_TARGET_DIR", "target")
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "clusterplan-tools"


def export_release(folder: Path, *paths: str) -> None:
    archive = subprocess.run(["git", "archive", RELEASE, *paths], cwd=ROOT, capture_output=True)
    if archive.returncode:
        sys.exit(
            f"Cannot read the release {RELEASE}: {archive.stderr.decode().strip()}\n"
            "In a shallow clone, run `git fetch --unshallow`, or check out with `fetch-depth: 0`."
        )
    folder.mkdir(parents=True, exist_ok=True)
    # -m dates the files now, so that cargo takes nothing that it built before for theirs.
    subprocess.run(["tar", "-xmf", "-", "-C", folder], input=archive.stdout, check=True)


def build(source: Path, target: Path) -> Path:
    command = ["cargo", "build", "--locked", "--package", "clusterplan", "--target-dir", target]
    if subprocess.run([str(word) for word in command], cwd=source).returncode:
        sys.exit(f"Cannot build {source}.")
    return target / "debug/clusterplan"


def working_tree() -> Path:
    return build(ROOT, TARGET)


def not_dependencies(folder: str, names: list[str]) -> list[str]:
    is_deps = Path(folder).name == "deps"
    return [
        name
        for name in names
        if "clusterplan" in name or name == "incremental" or (is_deps and "." not in name)
    ]


def release() -> Path:
    cached = CACHE / f"clusterplan-{RELEASE}"
    if cached.exists():
        return cached
    CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE, prefix="build-") as scratch:
        source, target = Path(scratch, "source"), Path(scratch, "target")
        export_release(source)
        # A copy, because in a shared folder cargo takes one tree's crates for the other's.
        if (TARGET / "debug").is_dir():
            shutil.copytree(TARGET / "debug", target / "debug", ignore=not_dependencies)
        build(source, target).replace(cached)
    return cached
