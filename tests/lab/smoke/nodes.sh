# shellcheck shell=bash
# Sets K3s up on a host by hand, and asks its cluster.

on() { lab root "$1" bash -ec "$2"; }
kubectl() { lab kubectl --kubeconfig "$LAB_DIR/kubeconfig" --request-timeout=10s "$@"; }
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
pings() { on "$1" "ping -qc1 -W1 $2"; }

# web NAME NODE IMAGE  A pod, behind a service, that serves its image's name.
web() {
  wait_for 60 "a service account" kubectl get serviceaccount default
  kubectl run "$1" --image="lab.invalid/$3:1" --port=80 --expose \
    --overrides="{\"spec\": {\"nodeName\": \"$2\"}}" -- httpd -f -h / >/dev/null
  becomes Running field "pod/$1" .status.phase
}
