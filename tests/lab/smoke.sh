#!/bin/bash
# Checks the lab and the k3s stand-in with hand-written configuration.
#
#   smoke.sh [hosts|cluster|single|recovery|settings|helm]...   run these parts (default: all)
#
# It uses a lab of its own inside $LAB_DIR, and takes it down unless KEEP is set.

# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/common.sh"

OLD=v1.33.4+k3s1 NEW=v1.34.3+k3s1
DATA=/var/lib/rancher/k3s
JOIN="server: https://$SUBNET.11:6443"
POLL=0.5

ok() { say "ok ($((SECONDS - mark)) s): $*"; mark=$SECONDS; }
equals() { local got; got=$("${@:2}") && [[ $got == "$1" ]] || ! say "wanted '$1', got '$got'"; }
is() { equals "$@" || die "${*:2}"; }
becomes() { wait_for 150 "${*:2}" equals "$@"; }
holds() { local text; text=$("${@:2}") && [[ $text == *"$1"* ]]; }
says() { wait_for 90 "'$1' from ${*:2}" holds "$@"; }
on() { lab root "$1" bash -ec "$2"; }
kubectl() { lab kubectl --kubeconfig "$LAB_DIR/kubeconfig" --request-timeout=10s "$@"; }

# refused TEXT COMMAND...  COMMAND must fail, and for the reason TEXT.
refused() {
  local output
  if output=$("${@:2}" 2>&1); then die "${*:2}: should have failed"; fi
  [[ $output == *"$1"* ]] || die "${*:2}: failed without saying '$1': $output"
}

# What the lab must leave as it found it.
machine_state() {
  cat /proc/self/mountinfo /proc/sys/{vm/overcommit_memory,kernel/{panic,panic_on_oops,hostname}}
  cat /proc/sys/net/ipv4/ip_forward
  ls /sys/class/net
}

apt_get() { on "$1" "DEBIAN_FRONTEND=noninteractive apt-get -qq ${*:2} >/tmp/apt.log 2>&1"; }
download() { on "$1" "curl -fsS --create-dirs -o $3 http://$GATEWAY:8000/${2/+/%2B}"; }
put_k3s() { download "$1" "$2/k3s" /tmp/k3s && on "$1" 'install /tmp/k3s /usr/local/bin/'; }

# configure HOST LINE...  Writes config.yaml.
configure() {
  printf '%s\n' "${@:2}" | lab root "$1" install -Dm600 /dev/stdin /etc/rancher/k3s/config.yaml
}

# launch HOST ROLE  Returns once K3s tells systemd that it is ready.
launch() {
  lab root "$1" tee /etc/systemd/system/k3s.service >/dev/null <<END
[Service]
Type=notify
ExecStart=/usr/local/bin/k3s $2
KillMode=process
Delegate=yes
Restart=always
RestartSec=5s
TimeoutStartSec=0
[Install]
WantedBy=multi-user.target
END
  on "$1" 'systemctl -q enable k3s && timeout 150 systemctl restart k3s' || die "$1 did not start"
}

# rejects TEXT HOST ROLE LINE...  With this config.yaml, K3s exits or keeps waiting, saying TEXT.
rejects() {
  local limit=30
  [[ $3 == server ]] || limit=5
  configure "$2" "${@:4}"
  refused "$1" lab root "$2" timeout "$limit" k3s "$3"
}

use_server() {
  on "$1" 'cat /etc/rancher/k3s/k3s.yaml' | sed "s/127.0.0.1/${2:-$(address "$1")}/" \
    >"$LAB_DIR/kubeconfig"
}
field() { kubectl get "$1" -o "jsonpath={$2}"; }
ready() { kubectl get nodes --no-headers | awk '$2 == "Ready" {print $1}' | xargs; }
members() { lab etcdctl "$1" member list | awk -F', ' '$6 == "false" {print $3}' | cut -d- -f1 | sort | xargs; }
boot_id() { lab ssh h1 cat /proc/sys/kernel/random/boot_id; }
rebooted_since() { local now; now=$(boot_id) && [[ $now != "$1" ]]; }
pings() { on "$1" "ping -qc1 -W1 $2"; }

# web NAME NODE IMAGE  A pod, behind a service, that serves its image's name.
web() {
  wait_for 60 "a service account" kubectl get serviceaccount default
  kubectl run "$1" --image="lab.invalid/$3:1" --port=80 --expose \
    --overrides="{\"spec\": {\"nodeName\": \"$2\"}}" -- httpd -f -h / >/dev/null
  becomes Running field "pod/$1" .status.phase
}

part_hosts() {
  local before id
  lab up 2 >/dev/null
  is running lab ssh h1 systemctl is-system-running --wait
  is '' lab exec ip route show default
  is '' lab ssh h1 sudo find /proc/sys/kernel/pid_max /sys/kernel -maxdepth 1 -type f -writable
  is hello lab ssh h1 "fish -c 'echo hello'"
  is h2 lab exec ssh -F "$LAB_DIR/ssh_config" "$SUBNET6:12" hostname
  ok "hosts boot, with no way out and with read-only kernel settings"

  before=$(boot_id) id=$(on h1 'cat /etc/machine-id')
  lab ssh h1 'touch kept; sudo systemctl reboot' 2>/dev/null || true
  wait_for 60 "h1 to reboot" rebooted_since "$before"
  lab stop h1
  refused 'port 22' lab ssh h1 -o ConnectTimeout=1 true
  lab start h1
  lab ssh h1 test -e kept
  lab wipe h1
  lab ssh h1 test ! -e kept
  [[ $(on h1 'cat /etc/machine-id') != "$id" ]] || die "the machine id survived a wipe"
  ok "the disk survives a reboot and a power cut, but not a wipe"

  lab cut h2
  refused '100% packet loss' pings h1 "$(address h2)"
  lab mend h2
  wait_for 10 "h2 to answer" pings h1 "$(address h2)"
  ok "a link can be cut and mended"

  apt_get h1 purge iptables --autoremove
  refused 'not found' on h1 iptables-save
  apt_get h1 install iptables nftables conntrack socat open-iscsi nfs-common python3-apt
  on h1 iptables-save
  on h2 "cd /tmp; curl -fsS --remote-name-all http://$GATEWAY:8000/$NEW/{k3s,sha256sum-amd64.txt}
    sha256sum --quiet --ignore-missing -c sha256sum-amd64.txt"
  grep -qF "GET /$NEW/k3s " "$LAB_DIR/mirror.log"
  ok "packages install offline, and the mirror serves releases"
}

ufw_for() {
  apt_get "$1" install ufw
  on "$1" "for port in 22/tcp 8472/udp 10250/tcp ${*:2}; do ufw allow \$port; done
    ufw allow from 10.42.0.0/15; ufw --force enable" >/dev/null
}

firewalld_for() {
  apt_get "$1" install firewalld
  on "$1" "for port in 8472/udp 10250/tcp ${*:2}; do firewall-offline-cmd --add-port=\$port; done
    firewall-offline-cmd --zone=trusted --add-source=10.42.0.0/15
    systemctl restart firewalld" >/dev/null
}

equip() {
  put_k3s "$1" "$NEW"
  case $1 in
    h2) ufw_for h2 {6443,2379,2380}/tcp ;;
    h3) firewalld_for h3 {6443,2379,2380}/tcp ;;
    h4) ufw_for h4 ;;
    h5) apt_get h5 purge iptables --autoremove ;;
    h6) download h6 "$NEW/k3s-airgap-images-amd64.tar" $DATA/agent/images/airgap.tar ;;
  esac
}

join_agent() {
  configure "$1" "$JOIN" 'token: "for-agents"' 'node-label: ["tier=web"]' 'node-taint: ["a=b:NoSchedule"]'
  launch "$1" agent
}
join_server() {
  configure "$1" "$JOIN" 'token: "for-servers"' 'agent-token: "for-agents"'
  launch "$1" server
}

check_founding() {
  rejects 'not defined: -no-such-key' h1 server 'no-such-key: 1'
  rejects 'failed to validate token' h1 server "$JOIN" 'token: x'
  configure h1 'cluster-init: true' 'token: overridden' 'token-file: /root/token' \
    'agent-token: "for-agents"' 'tls-san: ["one.invalid"]'
  on h1 'echo " for-servers" >/root/token; mkdir /etc/rancher/k3s/config.yaml.d
    echo "tls-san+: [two.invalid]" >/etc/rancher/k3s/config.yaml.d/more.yaml'
  launch h1 server
  use_server h1
  is server:for-servers on h1 "cut -d: -f3- $DATA/server/node-token"
  is node:for-agents on h1 "cut -d: -f3- $DATA/server/agent-token"
  is pong lab exec curl -sk "https://$(address h1):6443/ping"
  is 401 lab exec curl -sko /dev/null -w '%{http_code}' "https://$(address h1):6443/readyz"
  is ok kubectl --tls-server-name one.invalid get --raw /readyz
  is ok kubectl --tls-server-name two.invalid get --raw /readyz
  refused 'not three.invalid' kubectl --tls-server-name three.invalid get --raw /readyz
  ok "the first server starts, with its tokens and names"

  rejects 'not authorized' h2 server "$JOIN" 'token: for-agents'
  rejects 'CA hash does not match' h2 server "$JOIN" "token: K10$(printf %064d 0)::server:for-servers"
  rejects 'critical configuration' h2 server "$JOIN" 'token: for-servers' 'disable: [servicelb]'
  rejects 'duplicate node name' h2 server "$JOIN" 'token: for-servers' 'node-name: h1'
  on h2 "rm -r $DATA"
  rejects 'not defined: -tls-san' h4 agent "$JOIN" 'token: for-agents' 'tls-san: x'
  rejects '--server is required' h4 agent 'token: for-agents'
  rejects 'not authorized' h4 agent "$JOIN" 'token: wrong'
  rejects 'Node password rejected' h4 agent "$JOIN" 'token: for-agents' 'node-name: h1'
  ok "wrong keys, tokens, settings and names are refused"
}

check_workloads() {
  local service container
  web web h4 busybox
  web airgap h6 airgap
  service=$(field service/web .spec.clusterIP)
  becomes lab.invalid/busybox:1 on h3 "curl -fsS -m 2 http://$service/image"
  becomes lab.invalid/busybox:1 on h5 "curl -fsS -m 2 http://$service/image"
  becomes lab.invalid/busybox:1 kubectl exec airgap -- timeout 3 wget -qO- "http://$service/image"
  is 0 on h4 'k3s crictl images | grep -c airgap || true'
  container=$(on h4 'k3s crictl ps -q')
  on h4 'systemctl restart k3s'
  is "$container" on h4 'k3s crictl ps -q'
  on h4 "pgrep -f '^$DATA/data/[^/]*/bin/containerd-shim'" >/dev/null
  ok "pods run, reach each other through firewalls, and survive a restart"
}

renewed_since() { [[ $(kubectl -n kube-node-lease get lease h4 -o 'jsonpath={.spec.renewTime}') > $1 ]]; }

check_losses() {
  use_server h2
  lab cut h1
  wait_for 60 "h4 to find another server" renewed_since "$(date -u -d '2 sec' +%FT%T)"
  on h5 'timeout 60 systemctl restart k3s'
  on h2 'timeout 90 systemctl restart k3s'
  lab mend h1
  wait_for 90 "h1 to serve again" on h1 'k3s kubectl get --raw /readyz'
  ok "agents and servers carry on, and restart, without the server that they joined"

  lab wipe h6
  put_k3s h6 "$NEW"
  rejects 'Node password rejected' h6 agent "server: https://$(address h2):6443" 'token: for-agents'
  wait_for 60 "h6's deletion" kubectl delete node h6
  join_agent h6
  ok "a reinstalled host joins only once its Node is deleted"

  kubectl annotate node h3 etcd.k3s.cattle.io/remove=true >/dev/null
  becomes false field node/h3 '.metadata.annotations.etcd\.k3s\.cattle\.io/remove'
  is 'h1 h2 h3' members h2
  ok "a removed server that is left running comes back as a new member"

  on h3 'systemctl stop k3s'
  kubectl delete node h3 --timeout=60s >/dev/null
  becomes 'h1 h2' members h2
  kubectl annotate node h1 etcd.k3s.cattle.io/remove=true >/dev/null
  becomes h2 members h2
  becomes "$(on h1 "cat $DATA/server/db/etcd/name")" \
    field node/h1 '.metadata.annotations.etcd\.k3s\.cattle\.io/removed-node-name'
  wait_for 30 "a tombstone" on h1 "test -e $DATA/server/db/etcd/tombstone"
  wait_for 30 "a write" kubectl create configmap after-removal
  ok "deleting or annotating a Node removes its etcd member"
}

part_cluster() {
  lab up 6 >/dev/null
  each equip h{1..6}
  ok "six hosts have K3s; three have firewalls, and one has no iptables"
  check_founding
  each join_server h2 h3
  each join_agent h4 h5 h6
  becomes 'h1 h2 h3 h4 h5 h6' ready
  is 'h1 h2 h3' members h1
  is "$NEW" field node/h4 .status.nodeInfo.kubeletVersion
  is web field node/h4 .metadata.labels.tier
  becomes a field node/h4 '.spec.taints[*].key'
  becomes true field node/h3 '.metadata.labels.node-role\.kubernetes\.io/etcd'
  ok "three servers and three agents are Ready"
  check_workloads
  check_losses
}

part_single() {
  local common=('token: secret' 'secrets-encryption: true' 'node-external-ip: 192.0.2.1'
    "advertise-address: $SUBNET.11" 'cluster-cidr: 10.42.0.0/16,fd42::/56'
    'service-cidr: 10.43.0.0/16,fd43::/112') snapshot
  lab up 2 >/dev/null
  put_k3s h1 "$OLD"
  put_k3s h2 "$OLD"
  configure h1 "${common[@]}"
  launch h1 server
  use_server h1 "[$SUBNET6:11]"
  rejects 'datastore disabled' h2 server "$JOIN" "${common[@]}"
  configure h2 "$JOIN" "token: $(on h1 "cat $DATA/server/agent-token")"
  launch h2 agent
  becomes 'h1 h2' ready
  becomes "$SUBNET.11 $SUBNET6:11 192.0.2.1 h1" field node/h1 '.status.addresses[*].address'
  web web h2 busybox
  wait_for 30 "the pod's IPv6 address" pings h1 "$(field pod/web '.status.podIPs[1].ip')"
  ok "a server without etcd and an agent run a dual-stack cluster"

  put_k3s h1 "$NEW"
  configure h1 "${common[@]}" 'cluster-init: true'
  launch h1 server
  is h1 members h1
  becomes "$NEW" field node/h1 .status.nodeInfo.kubeletVersion
  is Running field pod/web .status.phase
  ok "the server upgrades and moves to etcd"

  on h1 'k3s etcd-snapshot save --name before 2>/dev/null'
  snapshot=$(on h1 'k3s etcd-snapshot ls' | awk '/^before-h1-/ {print substr($2, 8)}')
  kubectl create configmap later >/dev/null
  on h1 'systemctl stop k3s'
  on h1 "k3s server --cluster-reset --cluster-reset-restore-path=$snapshot 2>/dev/null"
  launch h1 server
  refused NotFound kubectl get configmap later
  on h1 'systemctl stop k3s'
  rejects 'different token' h1 server 'token: another'
  ok "a snapshot is restored, and the token cannot change"
}

foreign() { lab root "$1" /opt/lab/tools/foreign "${@:2}"; }
restart() { on "$1" "timeout 150 systemctl restart ${2:-k3s}"; }
digest() { on "$1" "cd $DATA; cat ${*:2} | sha256sum"; }
lasts() { on "$1" "openssl x509 -in $DATA/$2 -noout -checkend $(($3 * 86400))" >/dev/null; }
dns() { kubectl -n kube-system get deployment coredns -o "jsonpath={$1}"; }
restore() { on "$1" "k3s server --cluster-reset --cluster-reset-restore-path=/root/snapshot ${*:2} 2>&1"; }

check_foreign() {
  on h1 'echo CATTLE_NEW_SIGNED_CERT_EXPIRATION_DAYS=100 >/etc/default/k3s'
  foreign h1 k3sup sqlite --version "$OLD" --token old -- --node-label=a=b
  use_server h1
  foreign h3 script agent --version "$OLD" --server "$SUBNET.11" --token old
  becomes "[\"server\",\"--tls-san\",\"$SUBNET.11\",\"--token\",\"********\",\"--node-label\",\"a=b\"]" \
    field node/h1 '.metadata.annotations.k3s\.io/node-args'
  becomes 1 dns .status.readyReplicas
  is bce283298811743a0386ab510f2f67ef74240c57 dns '.metadata.labels.objectset\.rio\.cattle\.io/hash'
  ! lasts h1 server/tls/client-admin.crt 101 || die "the lifetime was ignored"
  on h1 'rm /etc/default/k3s'
  foreign h1 script init --token old
  lasts h1 server/tls/client-admin.crt 364
  foreign h2 ansible join --server "$SUBNET.11" --token old
  becomes 'h1 h2 h3' ready
  is 'h1 h2' members h1
  becomes "$NEW" dns '.spec.template.spec.containers[0].env[0].value'
  ok "other tools' servers start, move to etcd, renew certificates and are joined"
}

check_signing() {
  local request
  request=$(on h1 'openssl req -new -newkey ed25519 -nodes -keyout /tmp/key -subj /CN=me 2>/dev/null | base64 -w0')
  kubectl create -f - >/dev/null <<END
{"apiVersion": "certificates.k8s.io/v1", "kind": "CertificateSigningRequest", "metadata": {"name": "me"},
 "spec": {"request": "$request", "signerName": "kubernetes.io/kube-apiserver-client",
  "expirationSeconds": 3600, "usages": ["client auth"]}}
END
  kubectl certificate approve me >/dev/null
  kubectl wait csr/me '--for=jsonpath={.status.certificate}' --timeout=60s >/dev/null
  field csr/me .status.certificate | base64 -d | on h1 "cat >$DATA/me.crt"
  ! lasts h1 me.crt 1 || die "expirationSeconds was ignored"
  refused 'User \"me\" cannot' on h1 \
    "curl -sk --fail-with-body --cert $DATA/me.crt --key /tmp/key https://127.0.0.1:6443/api/v1/pods"
  ok "the API signs a client's certificate"
}

check_rotation() {
  local leaves=(server/tls/{client-admin.crt,etcd/server-client.crt,dynamic-cert.json}) kept rotated
  kept=$(digest h1 "${leaves[@]}") rotated=$(digest h2 "${leaves[@]}")
  on h1 'k3s token rotate --new-token new' >/dev/null
  is server:new on h1 "cut -d: -f3- $DATA/server/agent-token"
  refused 'not authorized' on h1 'k3s etcd-snapshot ls'
  on h1 'sed -i s/old/new/ /etc/systemd/system/k3s.service.env'
  sleep 3
  on h2 'systemctl stop k3s'
  refused 'different token' on h2 'timeout 60 k3s server'
  on h2 'sed -i s/old/new/ /etc/rancher/k3s/config.yaml'
  refused 'passwd newer than datastore' on h2 'timeout 60 k3s server'
  on h2 "rm $DATA/server/cred/passwd; k3s certificate rotate 2>/dev/null"
  restart h2
  restart h1
  on h3 "sed -i s/old/new/ /etc/systemd/system/k3s-agent.service.env
    k3s certificate rotate 2>/dev/null; test ! -e $DATA/agent/client-kubelet.crt"
  restart h3 k3s-agent
  lasts h3 agent/client-kubelet.crt 364
  is "$kept" digest h1 "${leaves[@]}"
  [[ $(digest h2 "${leaves[@]}") != "$rotated" ]] || die "h2 kept its certificates"
  ok "the token and certificates rotate"
}

scheduled() { on h2 'k3s etcd-snapshot ls' | awk '/^etcd-snapshot-/ {print substr($2, 1, 2)}' | xargs; }

check_bucket() {
  local name bucket=('etcd-s3: true' "etcd-s3-endpoint: $GATEWAY:8000" 'etcd-s3-insecure: true'
    'etcd-s3-bucket: snapshots' 'etcd-s3-folder: a' 'etcd-s3-access-key: lab' 'etcd-s3-secret-key: lab-secret')
  configure h2 "${bucket[@]}" 'etcd-snapshot-schedule-cron: "@every 2s"' 'etcd-snapshot-retention: 2' 'etcd-s3-retention: 2'
  restart h2
  sleep 8
  becomes 'fi fi s3 s3' scheduled
  refused 'Access Denied' on h2 'k3s etcd-snapshot save --s3-secret-key wrong'
  on h2 'k3s etcd-snapshot save --etcd-snapshot-compress 2>/dev/null'
  name=$(on h2 'k3s etcd-snapshot ls' | awk '/^on-demand.* s3:/ {print $1}')
  lab stop h2
  put_k3s h3 "$NEW"
  configure h3 "${bucket[@]}" 'token: old' 'disable: [coredns]'
  on h3 "k3s server --cluster-reset --cluster-reset-restore-path=$name 2>/dev/null"
  launch h3 server
  is me on h3 'k3s kubectl get csr me -o jsonpath={.metadata.name}'
  on h3 "test ! -e $DATA/server/manifests/coredns.yaml"
  ok "snapshots are scheduled, pruned, uploaded and restored from the bucket"
}

part_recovery() {
  local authority
  lab up 3 >/dev/null
  check_foreign
  check_signing
  authority=$(digest h1 server/tls/server-ca.crt)
  on h1 "k3s etcd-snapshot save 2>/dev/null; cat $DATA/server/db/snapshots/*" >"$LAB_DIR/snapshot"
  check_rotation

  on h3 'k3s-agent-uninstall.sh 2>/dev/null; test ! -e /usr/local/bin/k3s'
  lab wipe h1
  lab wipe h2
  for host in h1 h2; do on $host 'cat >/root/snapshot' <"$LAB_DIR/snapshot"; done
  rm "$LAB_DIR/snapshot"
  put_k3s h1 "$NEW"
  refused 'please pass --token' restore h1 --token-file /etc/hostname
  says 'different token' restore h1 --token new
  restore h1 --token old >/dev/null
  is "$authority" digest h1 server/tls/server-ca.crt
  foreign h1 ansible sqlite --token old
  wait_for 60 "h1's node" on h1 "test -e $DATA/agent/kubeproxy.kubeconfig"
  is h1 members h1
  is 'h1 h2 h3' field nodes '.items[*].metadata.name'
  lab stop h1
  ok "a snapshot is restored on a new host, with the token of its time"

  foreign h2 k3sup init
  refused 'already in use' restore h2 --token old
  on h2 'systemctl stop k3s'
  says 'different token' restore h2
  restore h2 --token old >/dev/null
  refused 'previously reset' on h2 'k3s server --cluster-reset'
  restart h2
  is "$authority" digest h2 server/tls/server-ca.crt
  on h2 'systemctl stop k3s; k3s server --cluster-reset 2>/dev/null'
  restart h2
  use_server h2
  is me field csr/me .metadata.name
  ok "a snapshot is restored over another cluster, and membership alone is reset"
  check_bucket
}

put() { printf '%s\n' --- "${@:2}" | lab root h1 install -Dm600 /dev/stdin "$1"; }
metrics() {
  on h1 "curl -fsSk --cert $DATA/server/tls/client-admin.crt \
    --key $DATA/server/tls/client-admin.key $1"
}

part_settings() {
  local kubelet=('apiVersion: kubelet.config.k8s.io/v1beta1' 'kind: KubeletConfiguration') text
  lab up 1 >/dev/null
  put_k3s h1 "$OLD"
  put "$DATA/agent/etc/kubelet.conf.d/50-a.conf" "${kubelet[@]}" 'maxPods: 77' 'podPidsLimit: 5' \
    'readOnlyPort: 10255'
  put /etc/kubelet.yaml "${kubelet[@]}" 'maxPods: 66' 'containerLogMaxFiles: 9'
  put "$DATA/agent/pod-manifests/still.yaml" '{apiVersion: v1, kind: Pod,' \
    'metadata: {name: still, namespace: kube-system},' \
    'spec: {containers: [{name: a, image: "lab.invalid/busybox:1"}]}}'
  put /etc/audit.yaml '{apiVersion: audit.k8s.io/v1, kind: Policy,' \
    'rules: [{level: Metadata, resources: [{resources: [secrets]}]}]}'
  put /etc/admission.yaml '{apiVersion: apiserver.config.k8s.io/v1, kind: AdmissionConfiguration,' \
    'plugins: [{name: PodSecurity, configuration: {kind: PodSecurityConfiguration,' \
    'apiVersion: pod-security.admission.config.k8s.io/v1, defaults: {enforce: baseline},' \
    'exemptions: {namespaces: [kube-system]}}}]}'
  configure h1 'cluster-init: true' 'secrets-encryption: true' 'node-taint: a=b:PreferNoSchedule' \
    'kubelet-arg: [config=/etc/kubelet.yaml, pod-max-pids=500]' \
    'kube-apiserver-arg: [audit-policy-file=/etc/audit.yaml, audit-log-path=/var/log/k/audit.log,' \
    '  admission-control-config-file=/etc/admission.yaml,' \
    '  enable-admission-plugins+=DenyServiceExternalIPs]' \
    'etcd-arg: quota-backend-bytes=123456789' \
    'kube-proxy-arg: metrics-bind-address=127.0.0.1:10300' \
    'kube-scheduler-arg: secure-port=10301' 'kube-controller-manager-arg: node-cidr-mask-size=25'
  launch h1 server
  use_server h1
  for text in '"maxPods":77' '"containerLogMaxFiles":9' '"podPidsLimit":500'; do
    says "$text" kubectl get --raw /api/v1/nodes/h1/proxy/configz
  done
  refused 'connect' on h1 'curl -sS 127.0.0.1:10255'
  says PreferNoSchedule field node/h1 .spec.taints
  says Running kubectl -n kube-system get pod still-h1
  ok "drop-ins apply in order, flags beat them, and static pods run"

  kubectl create secret generic hidden --from-literal=a=b >/dev/null
  says '"name":"hidden"' on h1 'cat /var/log/k/audit.log'
  says k8s:enc:aescbc:v1: lab etcdctl h1 get /registry/secrets/default/hidden -w fields
  refused 'violates PodSecurity' kubectl run a --image=a --privileged
  says 'plugins=NodeRestriction --enable-admission-plugins=Deny' on h1 'pgrep -a kube-apiserver'
  says 'quota_backend_bytes 1.23456789e+08' metrics http://127.0.0.1:2381/metrics
  says kubeproxy_ metrics http://127.0.0.1:10300/metrics
  says scheduler_ metrics https://127.0.0.1:10301/metrics
  says node_collector_ metrics https://127.0.0.1:10257/metrics
  becomes 10.42.0.0/25 field node/h1 .spec.podCIDR
  ok "each component takes its arguments, and secrets are encrypted"
}

# helm_object KIND FIELDS
helm_object() {
  kubectl apply --server-side -f - >/dev/null <<END
---
{apiVersion: helm.cattle.io/v1, kind: $1, metadata: {name: a}, spec: {$2}}
END
}
chart() {
  helm_object HelmChart "repo: 'http://$GATEWAY:8000/charts', chart: hello, targetNamespace: apps,
    createNamespace: true, valuesSecrets: [{name: values, keys: [v]}], $1"
}
password() {
  kubectl create secret generic values --from-literal="v=password: $1" --dry-run=client -o json |
    kubectl apply -f - >/dev/null
}
greeting() { kubectl -n apps get configmap a-hello -o 'jsonpath={.data.*}' | xargs -n1 | sort | xargs; }
job_ends() { says "$1" field job/helm-install-a '.status.conditions[*].type'; }
job_log() { kubectl logs -l job-name=helm-install-a --tail=-1; }
revisions() { kubectl -n apps get secrets -o 'jsonpath={.items[*].metadata.labels.status}'; }

part_helm() {
  local uid
  lab up 1 >/dev/null
  put_k3s h1 "$NEW"
  configure h1 'token: secret'
  launch h1 server
  use_server h1
  wait_for 60 "the Helm kinds" kubectl get helmchartconfigs
  password one
  chart 'version: 1.0.0'
  job_ends Complete
  is '1.0.0 hi one' greeting
  is helm-install-a field helmchart/a .status.jobName
  says 'STATUS: deployed' job_log
  uid=$(field job/helm-install-a .metadata.uid)
  chart "version: 1.1.0, valuesContent: 'greeting: ho'"
  becomes '1.1.0 ho one' greeting
  [[ $(field job/helm-install-a .metadata.uid) != "$uid" ]] || die "the Job was not replaced"
  job_ends Complete
  password two
  becomes '1.1.0 ho two' greeting
  job_ends Complete
  ok "a chart installs, and follows its spec and its secret"

  chart "version: 1.1.0, valuesContent: 'broken: true', failurePolicy: abort, backOffLimit: 2"
  says "failure policy 'abort'" job_log
  job_ends Failed
  is 'superseded superseded deployed failed' revisions
  ok "abort keeps a failed release, and the Job fails"

  helm_object HelmChartConfig "valuesContent: '{broken: false, greeting: hu}'"
  becomes '1.1.0 hu two' greeting
  becomes deployed revisions
  job_ends Complete
  ok "a HelmChartConfig's values and default policy win"

  kubectl delete helmchart a --wait=false >/dev/null
  becomes '' kubectl get helmcharts,jobs,pods -o name
  is '' revisions
  refused NotFound kubectl -n apps get configmap a-hello
  ok "deleting a chart uninstalls it"
}

check_down() {
  local cgroups dir file
  mapfile -t cgroups < <(cut -d' ' -f3 "$LAB_DIR/cgroups")
  mkdir "$LAB_DIR/pids"
  cp --backup=numbered "$LAB_DIR"/*.pid "$HOSTS"/*/*.pid "$LAB_DIR/pids"
  lab down
  for file in "$LAB_DIR"/pids/*; do ! live_pid "$file" || die "that process still runs"; done
  for dir in "${cgroups[@]}"; do [[ ! -e $dir ]] || die "$dir still exists"; done
  rm -rf "$LAB_DIR"/{pids,kubeconfig}
  is '' ls "$LAB_DIR"
  is "$state" machine_state
  ok "down leaves nothing behind"
}

finish() {
  if [[ ${KEEP:-} ]]; then say "LAB_DIR=$LAB_DIR"; else lab down && rm -rf "$LAB_DIR"; fi
}

(($#)) || set -- hosts cluster single recovery settings helm
for part; do declare -F "part_$part" >/dev/null || usage; done
lab prepare
LAB_DIR=$(mktemp -d "$LAB_DIR/smoke.XXXXXX")
source "$HERE/common.sh" # its paths follow LAB_DIR
trap finish EXIT
mark=$SECONDS state=$(machine_state)
for part; do
  "part_$part" </dev/null
  check_down
done
say "all checks passed in $SECONDS s"
