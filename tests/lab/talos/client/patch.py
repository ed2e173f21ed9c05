"""Strategic patches. talosctl 1.12 merges the documents that it knows in full."""

import tempfile
from pathlib import Path
from typing import Any

from machinery.documents import NEWEST, Invalid, Json, decode, dump, fields, load, main_of, real

# These take the patch's value, where other lists grow and other maps merge.
REPLACED = {
    "KubeNetworkConfig": ("podSubnets", "serviceSubnets"),
    "KubeAuditPolicyConfig": ("configuration",),
    "KubeAuthenticationConfig": ("configuration",),
    "KubeEtcdEncryptionConfig": ("config",),
    "KubeStaticPodConfig": ("pod",),
    "ResolverConfig": ("nameservers",),
}


def deletes(value: Any) -> bool:
    return isinstance(value, dict) and value.get("$patch") == "delete"


def merge(left: Any, right: Any, replaced: tuple[str, ...] = ()) -> Any:
    if isinstance(right, list) and isinstance(left, list):
        for selector in filter(deletes, right):
            wanted = {k: v for k, v in selector.items() if k != "$patch"}
            left = [
                item
                for item in left
                if not (isinstance(item, dict) and wanted.items() <= item.items())
            ]
        return left + [item for item in right if not deletes(item)]
    if not isinstance(right, dict):
        return left if right is None else right
    merged = dict(left) if isinstance(left, dict) else {}
    for key, value in right.items():
        if deletes(value):
            if key not in merged:
                raise Invalid(f"failed to delete path '{key}': lookup failed")
            del merged[key]
        elif key in replaced:
            merged[key] = value
        else:
            each = tuple(value) if key == "extraArgs" and isinstance(value, dict) else ()
            merged[key] = merge(merged.get(key), value, each)
    return merged


def identity(document: Json) -> tuple[Any, Any]:
    return document.get("kind"), document.get("name")


def is_merged_here(document: Json) -> bool:
    return document.get("kind") in fields(NEWEST)


def by_1_12(documents: list[Json], patches: list[list[Json]]) -> list[Json]:
    with tempfile.TemporaryDirectory() as folder:
        for number, patch in enumerate(patches):
            Path(folder, str(number)).write_text(dump(patch))
        flags = [f"--patch=@{folder}/{number}" for number in range(len(patches))]
        merged = load(real("machineconfig", "patch", "/dev/stdin", *flags, stdin=dump(documents)))
    cluster = main_of(merged).get("cluster") or {}
    if cluster.get("controlPlane") is None:  # 1.12 always writes it
        cluster.pop("controlPlane", None)
    return merged


def apply(documents: list[Json], sources: list[str], release: int) -> list[Json]:
    """Each source is a patch, or @FILE."""
    decode(documents, release)
    result = {identity(document): document for document in documents}
    old: list[list[Json]] = []
    for source in sources:
        is_file = source.startswith("@") or not set(source) & set("\n{[:")
        patch = load(Path(source.removeprefix("@")).read_bytes() if is_file else source)
        if patch and isinstance(patch[0], list):
            raise Invalid(
                "JSON6902 patches are not supported for multi-document machine configuration"
            )
        decode(patch, release)
        if release < 14 and len(set(map(identity, patch))) < len(patch):
            raise Invalid("duplicate document in the patch")
        batch: list[Json] = []
        for document in patch:
            key = identity(document)
            if deletes(document) and key not in result:
                if release < 14:
                    raise Invalid(
                        f"failed to delete document {key[0]}/{key[1] or ''}: lookup failed"
                    )
            elif not is_merged_here(document):
                if key in map(identity, batch):  # 1.12 takes each once in a patch
                    old, batch = [*old, batch], []
                batch.append(document)
                result.setdefault(key, {})
            elif deletes(document):
                del result[key]
            else:
                result[key] = merge(result.get(key), document, REPLACED.get(key[0], ()))
        old += [batch] if batch else []
    if not old:
        return list(result.values())
    others = [document for document in documents if not is_merged_here(document)]
    theirs = {identity(document): document for document in by_1_12(others, old)}
    return [
        document if is_merged_here(document) else theirs[key]
        for key, document in result.items()
        if is_merged_here(document) or key in theirs
    ]
