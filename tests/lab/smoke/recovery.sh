# shellcheck shell=bash
# Other tools' clusters, rotations, snapshots and restores.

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
