#!/bin/bash
# Makes the lab of ../lab.sh ready for kubeadm. "../lab.sh down" ends both.
#
#   lab.sh prepare [--all]   fill $LAB_CACHE for v1.34.3; with --all, for v1.33.4 and etcd 3.5.33 too
#   lab.sh up                start the registry and route the pod network; reboots each host once
#   lab.sh network HOST...   put back the pod network's configuration, if it has been removed

# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/../common.sh"

cmd_prepare() { bash "$HERE/kubeadm/prepare.sh" "$@"; }

start_registry() {
  cat >"$LAB_DIR/registry.yaml" <<END
version: 0.1
log: {level: error}
http: {addr: "$GATEWAY:5000", secret: lab}
storage:
  filesystem: {rootdirectory: $LAB_CACHE/kubeadm/registry}
  maintenance: {readonly: {enabled: true}, uploadpurging: {enabled: false}}
END
  # shellcheck disable=SC2016
  lab exec setsid -f bash -c 'source "$1"; record_pid self "$LAB_DIR/registry.pid"
    exec env -i "$LAB_CACHE/kubeadm/debs/usr/bin/docker-registry" serve "$LAB_DIR/registry.yaml"' \
    - "$HERE/common.sh" </dev/null &>"$LAB_DIR/registry.log"
  wait_for 30 "the registry" lab exec bash -c ": </dev/tcp/$GATEWAY/5000"
}

# The gateway knows where each host's pods are, so hosts need only their default route.
route_pods() {
  local n
  lab exec sysctl -qw net.ipv4.conf.{all,br0}.send_redirects=0
  for n in {11..250}; do echo "route replace $PODS.$n.0/24 via $SUBNET.$n"; done |
    lab exec ip -batch -
}

refit() {
  [[ ! -e $HOSTS/$1/fitted ]] && live_pid "$HOSTS/$1/power.pid" >/dev/null || return 0
  lab stop "$1"
  lab start "$1"
}

cmd_up() {
  local hosts=("$HOSTS"/*)
  live_pid "$LAB_DIR/net.pid" >/dev/null || die "the lab is down"
  bash "$HERE/kubeadm/prepare.sh"
  live_pid "$LAB_DIR/registry.pid" >/dev/null || start_registry
  route_pods
  touch "$HOSTS/.kubeadm"
  each refit "${hosts[@]##*/}"
}

restore_network() { lab root "$1" /opt/lab/kubeadm/network.sh; }

case ${1:-}:$#:${2:-} in
  prepare:1: | prepare:2:--all | up:1:) "cmd_$1" "${@:2}" ;;
  network:*:?*) each restore_network "${@:2}" ;;
  *) usage ;;
esac
