# shellcheck shell=bash
# Three servers and three agents form a cluster, run pods and lose members.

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
    h6) download h6 "$NEW/k3s-airgap-images-amd64.tar" "$DATA/agent/images/airgap.tar" ;;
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
