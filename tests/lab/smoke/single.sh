# shellcheck shell=bash
# A server on SQLite upgrades, moves to etcd and restores a snapshot.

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
