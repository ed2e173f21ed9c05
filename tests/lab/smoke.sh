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

source "$HERE/smoke/checks.sh"
source "$HERE/smoke/nodes.sh"
source "$HERE/smoke/hosts.sh"
source "$HERE/smoke/cluster.sh"
source "$HERE/smoke/single.sh"
source "$HERE/smoke/recovery.sh"
source "$HERE/smoke/settings.sh"
source "$HERE/smoke/helm.sh"

# What the lab must leave as it found it.
machine_state() {
  cat /proc/self/mountinfo /proc/sys/{vm/overcommit_memory,kernel/{panic,panic_on_oops,hostname}}
  cat /proc/sys/net/ipv4/ip_forward
  ls /sys/class/net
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
