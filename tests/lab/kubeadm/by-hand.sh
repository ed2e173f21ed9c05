#!/bin/bash
# Builds and upgrades a cluster on lab hosts, with plain kubeadm commands over SSH.
#
#   by-hand.sh create  proxy|plain VERSION SERVER[,SERVER...] [AGENT[,AGENT...]]
#   by-hand.sh upgrade proxy|plain VERSION SERVER[,SERVER...] [AGENT[,AGENT...]]
#   by-hand.sh check SERVER NODE NODE   a pod on one node reaches one on the other by a Service's name,
#                                       and kube-proxy cannot write the real machine's settings
#
# proxy: the endpoint is haproxy on each node's loopback, and programs are in /usr/local/bin.
# plain: the endpoint is the first server, and the kubelet is laid out as its Debian package is.

# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/../common.sh"
REGISTRY=$GATEWAY:5000

# on HOST  Runs the script on stdin as root. The braces keep its commands from reading the rest.
on() { printf '{\n%s\n} </dev/null\n' "$(cat)" | lab ssh "$1" sudo bash -euo pipefail; }
kube() { lab ssh "$first" sudo kubectl --kubeconfig /etc/kubernetes/admin.conf "${@@Q}"; }
step() { say "[$SECONDS s] $*"; }

# download PROGRAM...  Prints a script that installs them.
download() {
  cat <<END
for name in $*; do
  url=http://$GATEWAY:8000/$version/bin/linux/amd64/\$name
  curl -fsS -o $bin/\$name.new \$url
  echo "\$(curl -fsS \$url.sha256)  $bin/\$name.new" | sha256sum --check --quiet
  chmod 755 $bin/\$name.new && mv $bin/\$name.new $bin/\$name
done
END
}

# Prints a script that starts the proxy.
proxy() {
  cat <<END
cat >/etc/haproxy/haproxy.cfg <<EOF
defaults
  mode tcp
  timeout connect 2s
  timeout client 1h
  timeout server 1h
  retries ${#servers[@]}
  option redispatch 1
listen api
  bind 127.0.0.1:6444
  option httpchk GET /readyz
  default-server check check-ssl verify none inter 1s fall 2 rise 1
$(for server in "${servers[@]}"; do echo "  server $server $(address "$server"):6443"; done)
EOF
systemctl restart haproxy
END
}

prepare_host() {
  on "$1" <<END
DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends $packages >/dev/null
$(download kubeadm kubelet kubectl)
modprobe -a overlay br_netfilter
printf '%s = 1\n' net.ipv4.ip_forward net.bridge.bridge-nf-call-iptables >/etc/sysctl.d/k8s.conf
sysctl -qp /etc/sysctl.d/k8s.conf
mkdir -p /opt/cni/bin $units/kubelet.service.d
ln -sf /usr/lib/cni/* /opt/cni/bin/
pause=\$(kubeadm config images list --kubernetes-version $version --image-repository $REGISTRY | grep /pause:)
cat >/etc/containerd/config.toml <<EOF
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "\$pause"
cni.bin_dir = "/opt/cni/bin"
registry.config_path = "/etc/containerd/certs.d"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options.SystemdCgroup = true
EOF
cat >$units/kubelet.service <<EOF
[Unit]
Description=kubelet: The Kubernetes Node Agent
Wants=network-online.target
After=network-online.target
StartLimitIntervalSec=0
[Service]
ExecStart=$bin/kubelet
Restart=always
RestartSec=10
[Install]
WantedBy=multi-user.target
EOF
cat >$units/kubelet.service.d/10-kubeadm.conf <<'EOF'
[Service]
Environment="KUBELET_KUBECONFIG_ARGS=--bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf --kubeconfig=/etc/kubernetes/kubelet.conf"
Environment="KUBELET_CONFIG_ARGS=--config=/var/lib/kubelet/config.yaml"
EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env
EnvironmentFile=-/etc/default/kubelet
ExecStart=
ExecStart=$bin/kubelet \$KUBELET_KUBECONFIG_ARGS \$KUBELET_CONFIG_ARGS \$KUBELET_KUBEADM_ARGS \$KUBELET_EXTRA_ARGS
EOF
systemctl daemon-reload
systemctl restart containerd
systemctl --quiet enable kubelet
$(if [[ $mode == proxy ]]; then proxy; else echo 'echo KUBELET_EXTRA_ARGS= >/etc/default/kubelet'; fi)
END
}

init() {
  on "$first" <<END
cat >/root/kubeadm.yaml <<EOF
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
certificateKey: $key
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: $version
imageRepository: $REGISTRY
controlPlaneEndpoint: $endpoint
networking: {podSubnet: $PODS.0.0/16, serviceSubnet: 10.43.0.0/16}
---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
# The disk is the real machine's, so how full it is must not evict pods or images.
evictionHard: {memory.available: 100Mi}
imageGCHighThresholdPercent: 100
EOF
kubeadm init --config /root/kubeadm.yaml --upload-certs --skip-token-print --skip-certificate-key-print
END
}

join_agent() { on "$1" <<<"$join"; }

create() {
  local key join server
  key=$(od -An -N32 -tx1 /dev/urandom | tr -d ' \n')
  each prepare_host "${servers[@]}" "${agents[@]}"
  step "prepared the hosts"
  init
  step "founded the cluster on $first"
  join=$(on "$first" <<<'kubeadm token create --ttl 15m --print-join-command')
  for server in "${servers[@]:1}"; do
    on "$server" <<<"$join --control-plane --certificate-key $key"
    step "joined $server"
  done
  each join_agent "${agents[@]}"
  step "joined the agents"
  kube wait --for=condition=Ready --timeout=180s node --all
  kube -n kube-system rollout status --timeout=180s daemonset/kube-proxy deployment/coredns
  step "the cluster is ready"
}

# Prints a script that stops a server's control plane and writes its new manifests, as clusterplan does.
replace_control_plane() {
  cat <<END
kubectl --kubeconfig /etc/kubernetes/admin.conf -n kube-system get configmap kubeadm-config \\
  -o jsonpath={.data.ClusterConfiguration} >/root/upgraded.yaml
kubeadm certs renew all --config /root/upgraded.yaml
systemctl stop kubelet
pkill '^kube-(api|sched|contr)'
timeout 5 pidwait '^kube-(api|sched|contr)' || pkill -KILL '^kube-(api|sched|contr)' || true
pkill -x etcd
timeout 15 pidwait -x etcd || pkill -KILL -x etcd || true
kubeadm init phase control-plane all --config /root/upgraded.yaml
kubeadm init phase etcd local --config /root/upgraded.yaml
END
}

upgrade() {
  local node command="apply --yes $version"
  each download_release "${servers[@]}" "${agents[@]}"
  for node in "${servers[@]}" "${agents[@]}"; do
    kube drain "$node" --ignore-daemonsets --delete-emptydir-data --timeout=180s
    on "$node" <<END
kubeadm upgrade $command --skip-phases control-plane,addon
$(! is_server "$node" || replace_control_plane)
systemctl restart kubelet
END
    command=node
    ! is_server "$node" || POLL=0.5 wait_for 180 "the API server on $node" serves "$node"
    POLL=0.5 wait_for 180 "$node to be ready" upgraded "$node"
    kube uncordon "$node"
    if [[ $node == "${servers[-1]}" ]]; then
      on "$node" <<<'kubeadm init phase addon all --config /root/upgraded.yaml'
      kube -n kube-system rollout status deployment coredns --timeout=180s
    fi
    step "upgraded $node"
  done
}

download_release() {
  on "$1" <<END
$(download kubeadm kubelet kubectl)
$(! is_server "$1" || echo "kubeadm config images pull --kubernetes-version $version --image-repository $REGISTRY")
END
}

is_server() { [[ " ${servers[*]} " == *" $1 "* ]]; }
serves() { kube --server "https://$(address "$1"):6443" --request-timeout 5s get --raw /readyz; }

upgraded() {
  local query='{.status.nodeInfo.kubeletVersion} {.status.conditions[?(@.type=="Ready")].status}'
  [[ $(kube get node "$1" -o "jsonpath=$query") == "$version True" ]]
}

# pod NAME NODE SCRIPT
pod() {
  kube -n check run "$1" --image "$REGISTRY/busybox:1" \
    --overrides "{\"spec\": {\"nodeName\": \"$2\", \"terminationGracePeriodSeconds\": 1}}" -- sh -c "$3"
}

# The static busybox cannot resolve names by itself, so nslookup does it.
answers() {
  # shellcheck disable=SC2016
  kube -n check exec client -- sh -c 'nc -w 2 "$(nslookup -type=a echo.check.svc.cluster.local |
    sed -n "/^Name:/,\$s/^Address: //p")" 80' </dev/null | grep -x hello
}

# confined NODE  Reads the mount flags of a privileged pod there. Of the mounts at one place, the last is in use.
confined() {
  local pod
  pod=$(kube -n kube-system get pods -l k8s-app=kube-proxy --field-selector "spec.nodeName=$1" -o name)
  kube -n kube-system exec "$pod" -- cat /proc/self/mountinfo </dev/null | awk '
    { flags[$5] = $6 }
    END {
      if (!("/proc/sys" in flags)) exit 1
      for (path in flags)
        if (path ~ "^/(proc/|sys(/|$))" && path !~ "^/proc/sys/net(/|$)" && flags[path] !~ /^ro/ &&
            path != "/sys/fs/cgroup") { print path " is writable"; failed = 1 }
      exit failed
    }'
}

check() {
  confined "$1" || die "kube-proxy is not confined"
  kube create namespace check
  wait_for 60 "a service account" kube -n check get serviceaccount default
  pod echo "$2" 'nc -ll -p 80 -e echo hello'
  pod client "$1" /pause
  kube -n check expose pod echo --port 80
  POLL=1 wait_for 120 "an answer from the Service" answers
  step "a pod on $1 reached a pod on $2"
  kube delete namespace check
}

case ${1:-}:$#:${2:-} in
  check:4:*) first=$2; check "$3" "$4"; exit ;;
  create:[45]:* | upgrade:[45]:*) mode=$2 version=$3 ;;
  *) usage ;;
esac
[[ $version =~ ^v[0-9.]+$ && $4 ]] || usage
IFS=, read -ra servers <<<"$4"
IFS=, read -ra agents <<<"${5:-}"
for host in "${servers[@]}" "${agents[@]}"; do known_host "$host"; done
first=${servers[0]}
packages="containerd runc containernetworking-plugins conntrack iptables socat ethtool"
case $mode in
  proxy) bin=/usr/local/bin units=/etc/systemd/system endpoint=127.0.0.1:6444 packages+=" haproxy" ;;
  plain) bin=/usr/bin units=/usr/lib/systemd/system endpoint=$(address "$first"):6443 ;;
  *) usage ;;
esac
case $1 in create) create ;; upgrade) upgrade ;; esac
