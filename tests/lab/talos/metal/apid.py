"""Port 50000: TLS, roles, and the envelope that Talos's proxy puts around answers."""

import contextlib
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import cast

import grpc
from grpc import StatusCode

from . import api_config, api_etcd, api_machine, api_reset, api_resources, api_upgrade, lab, pki
from .host import Host, hosts
from .member import Refused
from .rpc import Call, Failure, Handler
from .wire import Fields, Message, encode

MACHINE, COSI = "machine.MachineService", "cosi.resource.State"
SERVICES: dict[str, dict[str, Handler]] = {
    MACHINE: {
        "ApplyConfiguration": api_config.apply,
        "Bootstrap": api_etcd.bootstrap,
        "Copy": api_machine.copy,
        "EtcdForfeitLeadership": api_etcd.forfeit,
        "EtcdLeaveCluster": api_etcd.leave,
        "EtcdMemberList": api_etcd.members,
        "EtcdRecover": api_etcd.recover,
        "EtcdRemoveMemberByID": api_etcd.remove,
        "EtcdSnapshot": api_etcd.snapshot,
        "EtcdStatus": api_etcd.status,
        "Kubeconfig": api_machine.kubeconfig,
        "List": api_machine.list_files,
        "Logs": api_machine.logs,
        "Read": api_upgrade.read_or_lifecycle,
        "Reboot": api_machine.reboot,
        "Reset": api_reset.reset,
        "ServiceList": api_machine.services,
        "ServiceRestart": api_machine.restart_service,
        "Upgrade": api_upgrade.legacy,
        "Version": api_machine.version,
    },
    COSI: {"Get": api_resources.get, "List": api_resources.list_resources},
}
STREAMS = {"Copy", "EtcdSnapshot", "Kubeconfig", "List", "Logs", "Read"}
SLOW = {"ApplyConfiguration", "EtcdSnapshot", "Read"}  # these take the lock themselves
pool = ThreadPoolExecutor(32)


def authorize(host: Host, service: str, method: str, context: grpc.ServicerContext) -> None:
    if host.config:
        chain = cast(list[bytes], context.auth_context().get("x509_pem_cert"))
        if not (chain and "os:admin" in pki.groups(chain[0])):
            raise Failure("not authorized", StatusCode.PERMISSION_DENIED)
    elif host.disk and host.disk.release >= 13:  # the ordinary API, with the role of a reader
        if service == MACHINE and method not in ("ApplyConfiguration", "Version"):
            raise Failure("not authorized", StatusCode.PERMISSION_DENIED)
    elif method in ("Version", "Reset", "Reboot", "Upgrade"):
        raise Failure("API is not implemented in maintenance mode", StatusCode.UNIMPLEMENTED)
    elif service == MACHINE and method != "ApplyConfiguration":
        raise Failure(f"method {method} not implemented", StatusCode.UNIMPLEMENTED)


def check_dates(host: Host, context: grpc.ServicerContext) -> None:
    """Talos does this in the handshake, where gRPC's clock cannot be set."""
    if lab.behind and (config := host.config):
        chain = [
            *cast(list[bytes], context.auth_context().get("x509_pem_cert", [])),
            config.decoded("machine.ca.crt"),
        ]
        if max(map(pki.starts, chain)) > time.time() - lab.behind:
            host.event("certificate-refused")
            alert = "error reading server preface: remote error: tls: expired certificate"
            context.abort(StatusCode.UNAVAILABLE, f'connection error: desc = "{alert}"')


def forwarded(host: Host, targets: list[str], may_forward: bool) -> Host:
    if not may_forward or len(targets) > 1:
        raise Failure("no request forwarding", StatusCode.PERMISSION_DENIED)
    for other in hosts.values():
        trusts = other.config and host.config and other.config.agrees(host.config, "machine.ca.crt")
        if other.address == targets[0] and trusts:
            return other
    raise Failure(f"dial tcp {targets[0]}:50000: no route to host", StatusCode.UNAVAILABLE)


def serve(
    host: Host, service: str, method: str, requests: Iterator[bytes], context: grpc.ServicerContext
) -> Iterator[bytes]:
    call = Call(host, Fields(b"".join(requests)))
    check_dates(host, context)
    targets = [str(v) for k, v in context.invocation_metadata() if k in ("node", "nodes")]
    # A control plane proxies even to itself, and then errors travel inside the answer.
    proxied = bool(service == MACHINE and targets and host.config and host.config.control_plane)
    answers: list[Message]
    try:
        if host.config and targets not in ([], [host.address]):
            call = Call(forwarded(host, targets, proxied), call.request, host.name)
        with contextlib.nullcontext() if method in SLOW else lab.lock:
            _ = call.disk  # fails if the host has just gone down
            authorize(host, service, method, context)
            try:
                answers = SERVICES[service][method](call)
            except Refused as refusal:
                raise Failure(str(refusal)) from refusal
        if proxied:
            answers = [{1: {1: call.host.address}, **answer} for answer in answers]
    except Failure as error:
        if not proxied:
            context.abort(error.code, str(error))
        code = error.code.name.title().replace("_", "")
        text = f"rpc error: code = {code} desc = {error}"
        answers = [{1: {1: host.address, 2: text, 3: {1: error.code.value[0], 2: str(error)}}}]
    if service == MACHINE and method not in STREAMS:
        answers = [{1: answers}]
    yield from map(encode, answers)


def authority(host: Host) -> pki.Pair | None:
    """The CA that signs a configured host's certificate. A worker needs a control plane's."""
    for config in (other.config for other in hosts.values()):
        if config and config.control_plane and host.config:
            if config.agrees(host.config, "machine.ca.crt", "machine.token"):
                return config.pair("machine.ca")
    return None


class Apid:
    def __init__(self, host: Host) -> None:
        self.host = host
        self.server: grpc.Server | None = None
        self.identity: object = None

    def tick(self) -> None:
        host = self.host
        trusted = host.config.decoded("machine.ca.crt") if host.config else None
        if self.server and self.identity != (host.boot_id, trusted):
            self.server.stop(None)
            self.server = None
        if self.server or not host.boot_id:
            return
        ca = authority(host) if trusted else pki.issue(None, "maintenance")
        if not ca:
            return
        pair = pki.issue(
            ca, host.hostname or host.name, sans=[host.address, host.hostname or host.name]
        )
        tls = grpc.ssl_server_credentials([(pair.key, pair.crt)], trusted, bool(trusted))
        # On the wire, a single message is a stream of one.
        stream = grpc.stream_stream_rpc_method_handler
        handlers = [
            grpc.method_handlers_generic_handler(
                service, {name: stream(partial(serve, host, service, name)) for name in methods}
            )
            for service, methods in SERVICES.items()
        ]
        self.server = grpc.server(pool, handlers)
        self.server.add_secure_port(f"{host.address}:50000", tls)
        self.server.start()
        self.identity = (host.boot_id, trusted)
