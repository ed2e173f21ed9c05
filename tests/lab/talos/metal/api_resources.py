"""COSI's State service, for `talosctl get`."""

import json
import time

from grpc import StatusCode

from . import vip
from .rpc import Call, Failure
from .wire import Message, encode

DEFINITION = "ResourceDefinitions.meta.cosi.dev"
CONFIG = "MachineConfigs.config.talos.dev"
SYSTEM = "SystemInformations.hardware.talos.dev"
ADDRESS = "AddressStatuses.net.talos.dev"
# Each type's namespace and aliases.
TYPES = {
    ADDRESS: ("network", ["address", "addresses", "addressstatus", "addressstatuses"]),
    CONFIG: ("config", ["machineconfig", "machineconfigs", "mc"]),
    SYSTEM: ("hardware", ["systeminformation", "systeminformations"]),
}
STARTED: Message = {1: int(time.time())}


def resource(namespace: str, kind: str, name: str, spec: Message) -> Message:
    metadata: Message = {1: namespace, 2: kind, 3: name, 4: "1", 6: "running"}
    notes: list[Message] = [{1: "talos.dev/yaml-spec", 2: "1"}] if kind == CONFIG else []
    return {1: {1: {**metadata, 7: STARTED, 8: STARTED, 11: notes}, 2: spec}}


def specs(call: Call, kind: str) -> dict[str, Message]:
    if kind == DEFINITION:
        return {
            name.lower(): {1: encode({1: name, 2: name.split("s.")[0], 3: space, 5: aliases})}
            for name, (space, aliases) in TYPES.items()
        }
    if kind == SYSTEM:
        facts = {"manufacturer": "Lab", "serialnumber": call.host.name, "uuid": call.host.uuid}
        return {"systeminformation": {2: "".join(f"{k}: {v}\n" for k, v in facts.items())}}
    if kind == ADDRESS:
        own = [f"{call.host.address}/24", *(f"{a}/32" for a in vip.held_by(call.host))]
        rows = [("lo", "127.0.0.1/8", "host"), *((call.host.link, a, "global") for a in own)]
        fields = "address: {1}\nlinkName: {0}\nfamily: inet4\nscope: {2}\nflags: permanent\n"
        return {f"{row[0]}/{row[1]}": {2: fields.format(*row)} for row in rows}
    if not call.host.config:
        raise Failure("not authorized", StatusCode.PERMISSION_DENIED)
    configs = {"persistent": call.disk.config, "v1alpha1": call.config}
    return {name: {2: json.dumps(config.text)} for name, config in configs.items() if config}


def list_resources(call: Call) -> list[Message]:
    namespace, kind = call.request.text(1), call.request.text(2)
    return [resource(namespace, kind, name, spec) for name, spec in specs(call, kind).items()]


def get(call: Call) -> list[Message]:
    namespace, kind, name = map(call.request.text, (1, 2, 3))
    if spec := specs(call, kind).get(name):
        return [resource(namespace, kind, name, spec)]
    text = f"resource {kind}({namespace}/{name}@undefined) doesn't exist"
    raise Failure(text, StatusCode.NOT_FOUND)
