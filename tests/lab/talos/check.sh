#!/bin/bash
# Drives a cluster of one control plane and one worker by hand, in a lab of its own.

LAB_DIR=$(mktemp -d)
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/../common.sh"
lab() { bash "$HERE/talos/lab.sh" "$@"; }
trap 'lab down; rm -rf "$LAB_DIR"' EXIT
cd "$LAB_DIR"
POLL=0.5 CP=10.88.0.11 WORKER=10.88.0.51

talos() { lab exec talosctl --talosconfig talosconfig -e "$1" -n "$1" "${@:2}"; }
metal() { lab exec kubectl --kubeconfig management.kubeconfig -n metal3 "$@"; }
kube() { lab exec kubectl --kubeconfig admin.yaml "$@"; }
host() { metal patch bmh bm-1 --type merge -p "{\"spec\": $1}"; }
# says PATTERN COMMAND...  The command prints PATTERN, whether or not it fails.
says() {
  local output
  output=$("${@:2}" 2>&1) || true
  [[ $output =~ $1 ]] || die "${*:2}: expected $1, got: $output"
}
soon() { wait_for 60 "$1" says "$@"; }

lab up 1 1
lab exec talosctl gen config check "https://$CP:6443" --kubernetes-version 1.34.3 \
  --with-docs=false --with-examples=false

say "== Metal3"
image='"url": "http://images.invalid/v1.12.5/openstack-amd64.raw"'
says "checksum is required" host "{\"image\": {$image}}"
says cross-namespace host '{"userData": {"name": "a", "namespace": "b"}}'
metal create secret generic cp --from-file=userData=controlplane.yaml
lab fail bm-1 "the disk is on fire"
host "{\"online\": true, \"userData\": {\"name\": \"cp\"}, \"image\": {$image, \"checksum\": \"0\"}}"
soon "the disk is on fire" metal get bmh bm-1 -o yaml
lab mend bm-1
soon v1.12.5 talos $CP version

say "== Maintenance mode"
says '"uuid"' talos $WORKER get systeminformation --insecure -o json
says "unknown authority" talos $WORKER version
talos $WORKER apply-config --insecure -f worker.yaml
soon "only be performed on a control plane" talos $WORKER bootstrap

say "== Bootstrap"
says "no such file" talos $CP list /var/lib/etcd/member
talos $CP bootstrap
says AlreadyExists talos $CP bootstrap
says "$CP:2380" talos $CP etcd members
talos $CP kubeconfig - >admin.yaml
soon " Ready .* Ready " kube get nodes
says kube-proxy:v1.34.3 kube -n kube-system get daemonset kube-proxy -o wide

say "== Changes"
change() { talos $WORKER apply-config -f worker.yaml --config-patch "{\"machine\": $1}" "${@:2}"; }
says "No changes" talos $CP apply-config -f controlplane.yaml --dry-run
says "with a reboot" change '{"env": {"A": "b"}}' --dry-run
says InvalidArgument change '{"env": {"A": "b"}}' --mode no-reboot
says "without a reboot" change '{"nodeLabels": {"tier": "gold"}}'
says "tier: gold" talos $WORKER get machineconfig v1alpha1 -o json
soon tier=gold kube get nodes --show-labels
boot=$(talos $CP read /proc/sys/kernel/random/boot_id)
talos $CP upgrade --image installer.invalid/talos:v1.12.6 --wait=false
soon "Talos \(v1.12.6\).*Talos \(v1.12.6\)" kube get nodes -o wide
[[ $(talos $CP read /proc/sys/kernel/random/boot_id) != "$boot" ]] || die "no reboot"
lab stop mt-1
soon NotReady kube get nodes
lab start mt-1

say "== Recovery"
kube create configmap kept
talos $CP etcd snapshot snapshot.db
talos $CP reset --wait=false --graceful=false --reboot --system-labels-to-wipe EPHEMERAL
soon "no such file" talos $CP list /var/lib/etcd/member
talos $CP bootstrap --recover-from snapshot.db
soon "configmap/kept" kube get configmap kept -o name

say "== Removal"
talos $WORKER reset --wait=false --graceful=false --reboot --system-labels-to-wipe STATE,EPHEMERAL
soon '"uuid"' talos $WORKER get systeminformation --insecure -o json
host '{"online": false, "image": null, "userData": null}'
soon available metal get bmh bm-1
says "no route to host" talos $CP version
[[ $(lab events) != *second-cluster* ]] || die "a second cluster"
say "The lab works."
