"""Makes images, in a registry's storage and in one archive: images.py BASE STORAGE ARCHIVE.

Each line of the input is "NAME ENTRYPOINT LAYER...". A layer is a folder, or a program for
/usr/local/bin. Layers are not compressed, because the lab is short of cores and not of bandwidth.
"""

import hashlib
import io
import json
import sys
import tarfile
from functools import cache
from pathlib import Path
from typing import Any

Json = dict[str, Any]
base, storage, archive = map(Path, sys.argv[1:])
storage /= "docker/registry/v2"
blobs: dict[str, Path] = {}


def write(path: Path, data: bytes) -> None:
    """Replaces the file whole, because a registry may be serving it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    new = path.with_suffix(".new")
    new.write_bytes(data)
    new.replace(path)


def blob(kind: str, data: bytes) -> Json:
    digest = hashlib.sha256(data).hexdigest()
    blobs[digest] = storage / "blobs/sha256" / digest[:2] / digest / "data"
    if not blobs[digest].exists():
        write(blobs[digest], data)
    media_type = f"application/vnd.oci.image.{kind}"
    return {"mediaType": media_type, "digest": f"sha256:{digest}", "size": len(data)}


def repeatable(entry: tarfile.TarInfo) -> tarfile.TarInfo | None:
    entry.mtime = 0
    return None if entry.name.endswith(".recipe") else entry


@cache
def layer(source: Path) -> Json:
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w") as packed:
        name = "." if source.is_dir() else f"usr/local/bin/{source.name}"
        packed.add(source, name, filter=repeatable)
    return blob("layer.v1.tar", data.getvalue())


def image(name: str, entrypoint: str, *sources: str) -> Json:
    repository, tag = name.split("/", 1)[1].split(":")
    layers = [layer(source) for source in (base, *map(Path, sources))]
    settings = {
        "architecture": "amd64",
        "os": "linux",
        "config": {
            "Env": ["PATH=/usr/local/bin:/usr/sbin:/bin", "GOGC=300"],
            "Cmd" if repository == "busybox" else "Entrypoint": [entrypoint],
        },
        "rootfs": {"type": "layers", "diff_ids": [each["digest"] for each in layers]},
    }
    config = blob("config.v1+json", json.dumps(settings).encode())
    contents = {
        "schemaVersion": 2,
        "mediaType": "application/vnd.oci.image.manifest.v1+json",
        "config": config,
        "layers": layers,
    }
    manifest = blob("manifest.v1+json", json.dumps(contents).encode())

    links = {f"_layers/{each['digest']}": each for each in (config, *layers)}
    links[f"_manifests/revisions/{manifest['digest']}"] = manifest
    links[f"_manifests/tags/{tag}/current"] = manifest
    for place, target in links.items():
        link = storage / "repositories" / repository / place.replace(":", "/") / "link"
        write(link, target["digest"].encode())
    return manifest | {"annotations": {"io.containerd.image.name": name}}


index = {"schemaVersion": 2, "manifests": [image(*line.split()) for line in sys.stdin]}
with tarfile.open(archive, "w") as whole:
    for title, value in (("oci-layout", {"imageLayoutVersion": "1.0.0"}), ("index.json", index)):
        text, header = json.dumps(value).encode(), tarfile.TarInfo(title)
        header.size = len(text)
        whole.addfile(header, io.BytesIO(text))
    for key, file in blobs.items():
        whole.add(file, f"blobs/sha256/{key}", filter=repeatable)
