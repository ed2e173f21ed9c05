"""k3s server: founds, joins or resumes a cluster, then runs a node too."""

import ipaddress
import socket

from . import (
    bootstrap,
    controllers,
    controlplane,
    helmkinds,
    log,
    manifests,
    packaged,
    pki,
    process,
    release,
    reset,
    roles,
    settings,
    snapshots,
    tokens,
)
from .client import Api, Json, Supervisor, split
from .config import Config
from .credentials import Credentials
from .etcd import Etcd
from .front import API_HOST, Front
from .helm import Helm
from .host import Host
from .log import Fatal, Retry
from .node import Node
from .supervisor import Routes


def _fetch(credentials: Credentials, token: str) -> Supervisor:
    """Fetches the cluster's shared secrets from the server to join."""
    config = credentials.config
    if not token:
        raise Fatal("K3S_TOKEN is required to join a cluster")
    try:
        server = Supervisor(split(config.string("server")), tokens.parse(token), "server")
        cluster = server.call("GET", "/v1-k3s/config")
    except (Retry, OSError) as error:
        raise Fatal(
            f"starting kubernetes: preparing server: failed to validate token: {error}"
        ) from error
    settings.compare(config, cluster)
    credentials.reconcile(server.call("GET", "/v1-k3s/server-bootstrap"))
    return server


def _reconcile(etcd: Etcd, token: str) -> None:
    """Compares the shared files with those of the configured server, or else of the local data."""
    credentials, url, shared = etcd.credentials, etcd.config.string("server"), None
    if url and token:
        try:
            server = Supervisor(split(url), tokens.parse(token), "server")
            shared = server.call("GET", "/v1-k3s/server-bootstrap")
        except (Retry, OSError) as error:
            log.warning(f"Unable to reconcile with remote datastore: {error}")
    if not shared and (password := credentials.known_password()):
        shared = bootstrap.from_file(etcd.database, password)
    if shared:
        credentials.reconcile(shared)


def _names(config: Config, host: Host, cluster: Json) -> list[str]:
    service = "kubernetes.default.svc"
    return [
        "kubernetes",
        "kubernetes.default",
        service,
        f"{service}.{cluster['cluster-domain']}",
        *(str(ipaddress.ip_network(cidr)[1]) for cidr in cluster["service-cidr"]),
        host.name,
        socket.gethostname(),
        *host.external,
        *config.split("advertise-address"),
        *config.split("bind-address"),
        *config.split("tls-san"),
    ]


def _is_member(etcd: Etcd) -> bool:
    return etcd.clustered and not etcd.config.on("disable-etcd")


def _role(etcd: Etcd) -> Json:
    names = [] if etcd.config.on("disable-apiserver") else ["control-plane"]
    names += ["master"] * (bool(names) and release.MINOR < 34) + ["etcd"] * _is_member(etcd)
    notes = {}
    if _is_member(etcd):
        notes = {controllers.NAME: etcd.name, controllers.ADDRESS: etcd.address}
    return {
        "labels": {f"node-role.kubernetes.io/{role}": "true" for role in names},
        "annotations": notes,
    }


def _announce(api: Api, etcd: Etcd) -> None:
    path = f"/api/v1/nodes/{etcd.node}"
    node = api.call("PATCH", path, {"metadata": _role(etcd)})
    conditions = node["status"].get("conditions", [])
    if _is_member(etcd) and all(condition["type"] != "EtcdIsVoter" for condition in conditions):
        voter = {
            "type": "EtcdIsVoter",
            "status": "True",
            "reason": "MemberNotLearner",
            "message": "Node is a voting member of the etcd cluster",
        }
        api.call(
            "PATCH",
            f"{path}/status",
            {
                "metadata": {"resourceVersion": node["metadata"]["resourceVersion"]},
                "status": {"conditions": [voter, *conditions]},
            },
        )


def start(config: Config) -> None:
    cluster, host, credentials = settings.shared(config), Host(config), Credentials(config)
    addresses = host.addresses(cluster["cluster-cidr"])
    port = int(config.string("https-listen-port", "6443"))
    token = config.secret("token")
    credentials.folder.mkdir(0o700, parents=True, exist_ok=True)
    etcd = Etcd(credentials, host.name, addresses[0])

    def make_files() -> None:
        encrypted = cluster["secrets-encryption"]
        credentials.make_shared(cluster["secrets-encryption-provider"] if encrypted else None)
        credentials.settle_passwords()
        credentials.make_own(_names(config, host, cluster), addresses)

    has_etcd, has_api = not config.on("disable-etcd"), not config.on("disable-apiserver")
    if not has_etcd and not config.string("server"):
        raise Fatal("invalid flag use; --server is required with --disable-etcd")
    if config.on("cluster-reset"):
        reset.run(etcd, port, make_files)
        raise SystemExit
    if config.string("cluster-reset-restore-path"):
        raise Fatal("invalid flag use; --cluster-reset required with --cluster-reset-restore-path")
    was_reset = etcd.reset_flag.exists()
    etcd.reset_flag.unlink(missing_ok=True)
    etcd.heed_tombstone()
    etcd.migrate()

    seed = None
    if etcd.has_data():
        _reconcile(etcd, token)
    elif config.string("server"):
        seed = _fetch(credentials, token)
    make_files()
    packaged.stage(config)
    bind = config.string("bind-address").removeprefix("0.0.0.0")
    credentials.write_admin_kubeconfig(bind or "127.0.0.1", port)

    ca, identity = credentials.pair("server-ca").crt, credentials.pair("client-supervisor")
    api = Api((API_HOST, port) if has_api else roles.relay_to_api(etcd, port).address, ca, identity)
    routes = Routes(credentials, etcd, api)
    is_api_ready = routes.ready.is_set if has_api else lambda: False
    for address in dict.fromkeys([bind, "127.0.0.1"] if bind else ["::"]):
        Front((address, port), credentials, routes.answer, is_api_ready)
    if has_etcd:
        if seed:
            process.retry("Waiting to join the etcd cluster", lambda: etcd.join(seed), pause=1)
        etcd.start()
        password = credentials.passwords["server"]
        process.retry("Waiting to save bootstrap data", lambda: bootstrap.save(etcd, password))
        process.background(controllers.Controllers(etcd, api).run)
    else:
        roles.relay_to_etcd(etcd)

    def forget_password() -> None:
        if was_reset:  # the restored data may know this name by another password
            process.retry("Waiting to delete the node password", lambda: routes.forget(host.name))

    if has_api:
        advertised = config.string("advertise-address", (host.external + addresses)[0])
        controlplane.start_api(etcd, cluster, api, advertised)
        forget_password()
    if has_etcd:
        snapshots.schedule(etcd)
    routes.ready.set()
    log.info("k3s is up and running")
    process.notify_ready()

    if has_api:
        controlplane.start_rest(credentials, cluster, api, elect=etcd.clustered)
    else:
        process.retry("Waiting for an API server", lambda: api.text("/readyz"), pause=1)
        forget_password()
    kubeconfig = pki.kubeconfig(
        credentials.folder / "cred/supervisor.kubeconfig",
        f"https://{API_HOST}:{port}",
        ca,
        identity,
    )
    if not config.on("disable-helm-controller"):
        process.retry("Waiting to create CRDs", lambda: helmkinds.define(api))
        if has_etcd:
            process.background(Helm(etcd, api).run)
    if has_api:
        process.background(lambda: manifests.deploy(config, kubeconfig))
    if not config.on("disable-agent"):
        node = Node(config, host, cluster, api.address)
        node.start(
            process.retry(
                "Waiting to retrieve agent configuration",
                lambda: routes.admit(node.application()),
                pause=2,
            )
        )
        process.retry("Waiting to set the control-plane role", lambda: _announce(api, etcd))
