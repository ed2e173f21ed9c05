"""What generated files are made of. Each entry is a key's path, and values that it may take.

Left out, because they have been fixed since the release: names and map keys of the user's that end
in `-arg` or are spelt like a secret's key, and Talos patches that choose the disk to install on.
"""

Choices = dict[str, list[object]]


def pod(image: str, password: str) -> object:
    env = [{"name": "DB_PASSWORD", "value": password}, {"name": "PORT", "value": "80"}]
    return {"spec": {"containers": [{"name": "nap", "image": image, "env": env}]}}


def manifest(kind: str, name: str, rest: str = "", version: str = "v1") -> str:
    return f"---\napiVersion: {version}\nkind: {kind}\nmetadata: {{ name: {name} }}\n{rest}\n"


def deployment(replicas: int) -> str:
    template = "{ spec: { containers: [{ name: a, image: 'web:1', args: [--token, abc] }] } }"
    spec = f"spec: {{ replicas: {replicas}, template: {template} }}"
    return manifest("Deployment", "web", spec, "apps/v1")


FILES = {
    "audit.yaml": "apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: [{ level: Request }]\n",
    "motd.txt": "Welcome\r\npassword = hunter2\r\n",
    "patch.sh": "apt-get upgrade -y\n",
    "patch.yaml": "machine:\n  sysctls:\n    vm.swappiness: '10'\n",
    "pod.yaml": manifest("Pod", "vip", "spec: { containers: [{ name: vip, image: 'vip:1' }] }"),
    "values.yaml": "replicas: 2\ndb: { url: 'postgres://me:hunter2@db/x' }\n",
    "apps/one/a.yaml": manifest("Namespace", "one") + manifest("ServiceAccount", "one"),
    "apps/two/b.yaml": manifest("PersistentVolumeClaim", "data", "spec: { volumeName: a }"),
    "built/kustomization.yaml": "resources: [c.yaml]\n",
    "built/c.yaml": manifest("ConfigMap", "built"),
}

# A path's parts are separated by spaces, since keys hold dots and slashes.
NODE: Choices = {
    "labels disk": ["ssd", "hdd", 3],
    "labels node-role.kubernetes.io/web": [True],
    "annotations example.com/owner": ["a b", "ünïcode: 'x'"],
    "taints": [["dedicated=db:NoSchedule"], ["soft:PreferNoSchedule", "a/b=c:NoExecute"], []],
    "zone": ["a", "b", "c"],
    "kubelet maxPods": [77, 200],
    "kubelet evictionHard": [{"memory.available": "500Mi"}, {"nodefs.available": "5%"}],
    "args kubelet v": [2, 4],
    "static_pods nap": [pod("busybox:1.36", "a"), pod("busybox:1.36", "b"), pod("nap:2", "a")],
    "static_pods vip": ["pod.yaml"],
}
SERVER: Choices = {
    "args apiserver default-not-ready-toleration-seconds": [60, 90],
    "args apiserver enable-admission-plugins": ["AlwaysPullImages"],
    "args controller_manager node-monitor-period": ["4s", "6s"],
    "args scheduler v": [1, 2],
    "args etcd quota-backend-bytes": [8589934592, 4294967296],
    "protect": [True, False],
}
K3S_NODE: Choices = NODE | {
    "args kube_proxy proxy-mode": ["ipvs", "nftables"],
    "k3s kubelet-arg": [["image-gc-high-threshold=80"], ["image-gc-high-threshold=70", "a=b"]],
    "k3s debug": [True, False],
    "k3s resolv-conf": ["/etc/r.conf"],
    "files /etc/r.conf": [{"content": "nameserver 192.0.2.53\n"}, {"content": "search a"}],
    "files /etc/motd": [{"source": "motd.txt"}, {"content": "hi", "mode": "0640", "restart": True}],
    "files /root/.pgpass": [{"content": "db:5432:a:b:c"}, {"content": "db:5432:a:b:d"}],
    "files /etc/key": [{"secret": {"env": "KEY"}, "mode": "0400"}, {"secret": {"file": "key"}}],
    "packages": [["vim"], ["htop", "jq"]],
    "sysctls": [{"vm.max_map_count": 262144}, {"net.ipv4.tcp_rmem": "4096 87380 6291456"}],
    "kernel_modules": [["br-netfilter"], ["ip_vs", "nf_nat"]],
    "longhorn": [True, False],
    "keep_awake": [True, False],
    "selinux": ["permissive", "policy"],
    "ssh user": ["ops", "admin"],
    "ssh port": [22, 2222],
    "ssh sudo_password": [{"command": ["pass", "show", "sudo"]}],
}
K3S_SERVER: Choices = SERVER | {
    "k3s write-kubeconfig-mode": ["0644", "0600"],
    "k3s embedded-registry": [True],
    "k3s kube-apiserver-arg": [["oidc-client-secret=a"], ["oidc-client-secret=b", "v=2"]],
}
TALOS_NODE: Choices = NODE | {
    "talos patches": [
        ["patch.yaml"],
        [{"machine": {"time": {"servers": ["time.example.com"]}}}],
        [{"machine": {"env": {"HTTPS_PROXY": "http://me:hunter2@proxy.example.com"}}}],
        [{"machine": {"kernel": {"modules": [{"name": "nbd"}]}}}, "patch.yaml"],
    ],
    "talos installer": ["registry.example.com/installer", "factory.example.com/installer/abc"],
}
TALOS_SERVER: Choices = SERVER | {
    "talos patches": [[{"cluster": {"allowSchedulingOnControlPlanes": True}}]],
}
LIMA: Choices = {
    "lima cpus": [2, 4],
    "lima memory": ["4GiB", "8G"],
    "lima disk": ["30GiB", "60GiB"],
    "lima image": ["ubuntu-24.04", "debian-12"],
    "lima autostart": [True, False],
    "lima mounts": [[{"location": "/srv/data", "mount_point": "/data", "writable": True}]],
}

CLUSTER: Choices = {
    "cluster tls_sans": [["k8s.example.com"], ["192.0.2.200", "api.example.com"]],
    "api audit_policy": ["audit.yaml", {"rules": [{"level": "Metadata"}]}],
    "api pod_security": [
        {"enforce": "baseline"},
        {"warn": "restricted", "audit": "baseline", "exempt_namespaces": ["storage"]},
    ],
    "api admission": [{"plugins": [{"name": "EventRateLimit", "path": "/etc/limits.yaml"}]}],
    "rollout max_unavailable": [2, 3, "50%"],
    "rollout drain": ["always", "never", "minor"],
    "rollout drain_timeout": ["90s", "1h"],
    "rollout empty_dirs": ["block", "evict"],
    "rollout unmanaged_pods": ["evict", "block"],
    "rollout check": [["true"], ["./healthy", "now"]],
    "stacks web": [
        {"inline": deployment(1)},
        {"inline": deployment(2), "wait": True, "timeout": "2m"},
        {"inline": deployment(2) + manifest("Namespace", "shop"), "namespace": "shop"},
    ],
    "stacks keys": [
        {"inline": manifest("Secret", "keys", "stringData: { a: one }")},
        {"inline": manifest("Secret", "keys", "stringData: { a: two }"), "force": True},
        {"inline": manifest("ConfigMap", "keys", "data: { 'https://me:pw@a': b }")},
    ],
    "stacks apps": [{"path": "apps", "split": True}, {"path": "apps"}, {"path": "apps/one"}],
    "stacks built": [{"path": "built"}, {"path": "built", "bootstrap": True}],
    "stacks far": [{"url": "https://example.com/a.yaml", "sha256": digit * 64} for digit in "ab"],
    "stacks": [
        {
            "base": {"inline": manifest("ConfigMap", "base", f"data: {{ a: '{value}' }}")},
            "top": {"inline": manifest("ConfigMap", "top"), "depends_on": ["base"]},
        }
        for value in "xy"
    ],
}
CHART = {"repo": "https://charts.example.com", "version": "1.0.0"}
K3S_CLUSTER: Choices = CLUSTER | {
    "cluster endpoint": ["k8s.example.com", "192.0.2.200:7443"],
    "cluster disable": [["servicelb"], ["metrics-server", "local-storage"]],
    "cluster token": [{"env": "TOKEN"}, {"file": "token"}],
    "network node_cidrs": [["192.0.2.0/24"], ["192.0.2.0/25", "198.51.100.0/24"]],
    "network api_sources": [["203.0.113.0/24"], ["203.0.113.7/32"]],
    "snapshots schedule": ["@daily", "0 */6 * * *", "off"],
    "snapshots retention": [3, 10],
    "snapshots s3": [{"bucket": "b", "access_key": {"env": "A"}, "secret_key": {"env": "S"}}],
    "remediation": [{"after": "10m"}, {"after": "1h", "max_retries": 1}],
    "artifacts mirror": ["https://mirror.example.com/k3s"],
    "registries *": [{"mirrors": ["https://cache.example.com"]}, {}],
    "registries registry.example.com": [
        {"username": "me", "password": {"env": "PASSWORD"}},
        {"ca_file": "/etc/ssl/company.pem"},
        {"insecure": True, "mirrors": ["https://a.example.com"]},
    ],
    "charts hello": [
        CHART | {"values": {"greeting": "hi", "auth": {"apiKey": "a"}}},
        CHART | {"version": "1.1.0", "values_files": ["values.yaml"], "namespace": "hello"},
        CHART | {"secret_values": {"db.password": {"env": "DB"}}},
        CHART | {"values": {"https://me:pw@a": {"b": 1}}},
        {"chart": "oci://registry.example.com/charts/hello", "version": "2.0.0"},
    ],
    "charts traefik": [{"values": {"deployment": {"replicas": count}}} for count in (2, 3)],
}

# Chosen when the cluster is made. As edits, most are refused.
FIXED: Choices = {
    "network pod_cidr": ["10.60.0.0/16"],
    "network service_cidr": ["10.61.0.0/16"],
    "network cni": ["none"],
}
K3S_FIXED: Choices = FIXED | {
    "network": [
        {"cni": "cilium"},
        {"cni": "cilium", "cilium_version": "1.18.0"},
        {"pod_cidr": ["10.42.0.0/16", "fd42::/56"], "service_cidr": ["10.43.0.0/16", "fd43::/112"]},
    ],
    "api secrets_encryption": [True],
    "defaults server k3s flannel-backend": ["wireguard-native", "host-gw"],
    "defaults agent runtime": ["docker"],
    "defaults agent interface": ["eth1"],
    "defaults tailscale": [{"auth_key": {"env": "TS"}, "advertise_routes": True}],
    "nodes cp-1 name_from": ["hostname", "fqdn"],
    "nodes cp-1 node_name": ["First_One"],
    "nodes cp-1 address": [["192.0.2.0/24", "!192.0.2.0/28"], "192.0.2.250"],
}

MISTAKES: Choices = {
    "cluster version": ["v1.34", 1, "v1.20.0+k3s1"],
    "cluster name": ["Big_One", ""],
    "cluster tls_san": [["a"]],
    "include": [["missing.toml"], ["cluster.toml"], ["motd.txt"]],
    "network pod_cidr": ["10.0.0.0/8", "x"],
    "rollout max_unavailable": [0, "150%"],
    "rollout drain_timeout": ["25h", "soon"],
    "nodes cp-1 role": ["boss"],
    "nodes cp-1 protect": ["yes"],
    "nodes cp-1 taints": [["dedicated"], ["a=b:Never"]],
    "nodes cp-1 kubelet": [{"staticPodPath": "/x"}, {"max-pods": 1}],
    "nodes cp-1 k3s": [{"node-name": "b"}, {"kubelet-args": ["v=1"]}],
    "nodes cp-1 args": [{"etcd": {"data-dir": "/x"}}, {"other": {"v": 1}}],
    "nodes cp-1 files": [{"/etc/../x": {"content": ""}}, {"/proc/x": {"content": ""}}],
    "nodes cp-1 address": ["10.42.0.5", ["192.0.2.1", "192.0.2.2"]],
    "nodes lost": [{"role": "agent"}, {"host": "192.0.2.251"}],
    "pools empty": [{"role": "agent", "count": 2}],
    "stacks bad": [{"path": "missing"}, {"inline": "a: ["}, {"path": "apps", "depends_on": ["x"]}],
    "charts bad": [{"repo": "ftp://example.com", "version": "1.0.0"}, CHART | {"version": "^1"}],
}
