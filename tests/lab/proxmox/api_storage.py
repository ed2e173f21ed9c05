"""Storages and their content."""

import hashlib
import re

from .access import Caller
from .errors import ApiError, invalid, unmodelled
from .model import Json, Storage, Volume, cluster, content_of, owner_of
from .options import parse_size
from .schema import NEW_VMID, TEXT, VMID, Param, Params, route
from .tasks import fork, work

STORAGE = "/nodes/{node}/storage/{storage}"
QCOW2_MAGIC = b"QFI\xfb"
ALGORITHMS = ("md5", "sha1", "sha224", "sha256", "sha384", "sha512")
FILE = {
    "content": Param(required=True, enum=("iso", "vztmpl", "import")),
    "filename": Param(required=True, max_length=255),
    "checksum": Param(requires="checksum-algorithm"),
    "checksum-algorithm": Param(enum=ALGORITHMS, requires="checksum"),
}
# The bodies of uploads, by their temporary names.
uploads: dict[str, bytes] = {}


def disk_size(volid: str, data: bytes) -> int:
    """The size of the disk that an image holds. Its format is told by its name alone."""
    if not volid.endswith(".qcow2"):
        return len(data)
    if not data.startswith(QCOW2_MAGIC):
        raise ApiError("failed to verify file: qemu-img: Image is not in qcow2 format")
    return int.from_bytes(data[24:32])


def destination(params: Params) -> tuple[Storage, str]:
    storage, content = cluster.storage(params["storage"]), params["content"]
    if storage.type == "lvmthin":
        raise ApiError(f"can't upload to storage type '{storage.type}'")
    if content not in storage.content:
        raise ApiError(f"storage '{storage.name}' is not configured for content-type '{content}'")
    if content == "vztmpl":
        raise unmodelled("containers")
    name = re.sub(r"[^a-zA-Z0-9_.-]", "_", re.sub(r".*[/\\]", "", params["filename"]))
    endings = (".iso", ".img") if content == "iso" else (".qcow2", ".raw", ".vmdk")
    if not name.endswith(endings):
        raise invalid({"filename": "invalid filename or wrong extension"})
    return storage, f"{storage.name}:{content}/{name}"


def verify(params: Params, volid: str, data: bytes) -> None:
    if expected := params.get("checksum"):
        found = hashlib.new(params["checksum-algorithm"], data).hexdigest()
        if found != expected.lower():
            raise ApiError(f"checksum mismatch: got '{found}' != expect '{expected}'")
    disk_size(volid, data)


@route("GET /nodes/{node}/storage")
def index(caller: Caller, _params: Params) -> list[Json]:
    return [
        {"storage": name, "type": storage.type, "content": ",".join(storage.content)}
        | {"shared": int(storage.shared), "active": 1, "enabled": 1}
        for name, storage in cluster.storages.items()
        if caller.may(f"/storage/{name}", "Datastore.Audit", "Datastore.AllocateSpace")
    ]


@route(
    f"GET {STORAGE}/content",
    {"content": TEXT, "vmid": VMID},
    "Datastore.Audit",
    "Datastore.AllocateSpace",
)
def content(caller: Caller, params: Params) -> list[Json]:
    found = []
    for volid, volume in cluster.storage(params["storage"]).on(params["node"]).items():
        try:
            cluster.require_access(caller, None, volid)
        except ApiError:
            continue
        entry: Json = {"volid": volid, "content": content_of(volid), "size": volume.size}
        entry |= {"vmid": owner} if (owner := owner_of(volid)) else {}
        if all(str(entry.get(key)) == params[key] for key in ("content", "vmid") if key in params):
            found.append(entry)
    return found


@route(
    f"POST {STORAGE}/content",
    {
        "vmid": NEW_VMID,
        "filename": Param(required=True),
        "size": Param(required=True, pattern=r"\d+[MG]?"),
    },
    "Datastore.AllocateSpace",
)
def allocate(_caller: Caller, params: Params) -> str:
    vmid, name, size = int(params["vmid"]), params["filename"], params["size"]
    if not name.startswith(f"vm-{vmid}-"):
        raise ApiError(f"illegal name '{name}' - should be 'vm-{vmid}-*'")
    volume = Volume(parse_size(f"{size}K" if size.isdigit() else size))
    return cluster.storage(params["storage"]).allocate(params["node"], vmid, volume, name)


@route(f"DELETE {STORAGE}/content/{{volume}}")
def delete(caller: Caller, params: Params) -> str:
    """Nothing checks whether a VM still uses the volume."""
    storage, node, name = cluster.storage(params["storage"]), params["node"], params["volume"]
    volid = name if ":" in name else f"{storage.name}:{name}"
    caller.require(f"/storage/{storage.name}", "Datastore.Allocate")

    def worker() -> None:
        work()
        storage.on(node).pop(volid, None)

    return fork(caller, node, "imgdel", storage.name, worker)


@route(
    f"POST {STORAGE}/upload",
    FILE | {"tmpfilename": Param(pattern="/var/tmp/pveupload-[0-9a-f]+")},
    "Datastore.AllocateTemplate",
    proxied=False,
)
def upload(caller: Caller, params: Params) -> str:
    """The node that took the request copies the file, so the task is that node's."""
    (storage, volid), node = destination(params), params["node"]
    if "tmpfilename" not in params:
        raise ApiError("missing temporary file name")
    data = uploads.pop(params["tmpfilename"])
    if not cluster.nodes.get(node):
        raise ApiError(f"can't activate storage '{storage.name}' on node '{node}'")

    def worker() -> None:
        verify(params, volid, data)
        work()
        storage.on(node)[volid] = Volume(len(data), data)

    return fork(caller, "pve1", "imgcopy", "", worker)


@route(
    f"POST {STORAGE}/download-url",
    FILE | {"url": Param(required=True, pattern="https?://.*"), "compression": TEXT},
    "Datastore.AllocateTemplate",
)
def download(caller: Caller, params: Params) -> str:
    node, url = params["node"], params["url"]
    if not (caller.may("/", "Sys.Audit") and caller.may("/", "Sys.Modify")):
        caller.require(f"/nodes/{node}", "Sys.AccessNetwork")
    storage, volid = destination(params)

    def worker() -> None:
        if "compression" in params:
            raise ApiError(f"decompression not supported for {params['content']}")
        if present := storage.on(node).get(volid):
            if "checksum" not in params:
                raise ApiError(f"refusing to override existing file '{volid}'")
            return verify(params, volid, present.data)
        cluster.downloads.append({"node": node, "url": url})
        work()
        if url not in cluster.web:
            raise ApiError("download failed: exit code 8")
        verify(params, volid, cluster.web[url])
        storage.on(node)[volid] = Volume(len(cluster.web[url]), cluster.web[url], url)

    return fork(caller, node, "download", volid.partition("/")[2], worker)
