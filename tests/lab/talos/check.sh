#!/bin/bash
# Drives clusters by hand, with talosctl and kubectl alone, in a lab of its own.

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

lab up 1 4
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

says "unknown flag: --drain" talos $CP upgrade --drain=false
soon '"nodename": "mt-1"' talos $WORKER get nodename -o json
says '"id": "11-core-dns".*coredns:v1.14.2' talos $CP get manifests -o json
soon "2/2" kube -n kube-system get deployment coredns
change '{"kubelet": {"registerWithFQDN": true, "image": "ghcr.io/siderolabs/kubelet:v1.35.0"}}'
soon mt-1.lab.example kube get nodes
says kubelet-newer-than-api lab events
says "too new" change '{"kubelet": {"image": "ghcr.io/siderolabs/kubelet:v1.36.0"}}'
lab clock 3600
says "expired certificate" talos $CP version
lab clock 0

say "== Recovery"
kube create configmap kept
talos $CP etcd snapshot snapshot.db
talos $CP copy /var/lib/etcd/member/snap/db copied
wipe() { talos "$1" reset --wait=false --graceful=false --reboot --system-labels-to-wipe "${@:2}"; }
says "is not located" wipe $CP ETCD
wipe $CP EPHEMERAL
soon "no such file" talos $CP list /var/lib/etcd/member
talos $CP bootstrap --recover-from copied/db # it has no hash
says "error recovering from the snapshot" talos $CP service etcd
says AlreadyExists talos $CP bootstrap --recover-from snapshot.db
wipe $CP EPHEMERAL
soon "no such file" talos $CP list /var/lib/etcd/member
talos $CP bootstrap --recover-from snapshot.db
soon "configmap/kept" kube get configmap kept -o name

say "== Removal"
talos $WORKER reset --wait=false --graceful=false --reboot --system-labels-to-wipe STATE,EPHEMERAL
soon '"uuid"' talos $WORKER get systeminformation --insecure -o json
host '{"online": false, "image": null, "userData": null}'
soon available metal get bmh bm-1
says "no route to host" talos $CP version

say "== The Image Factory"
A=10.88.0.52 B=10.88.0.53 C=10.88.0.54
id=613e1592b2da41ae5e265e8789429f22e121aab91cb4deb6bc3c0b6262961245
installer=10.88.0.1:8080/metal-installer/$id
says $id lab exec curl -s http://10.88.0.1:8080/schematics \
  -d '{"customization": {"systemExtensions": {"officialExtensions": ["siderolabs/iscsi-tools", "siderolabs/util-linux-tools"]}}}'

say "== Configurations of 1.14"
export LAB_TALOSCTL=1.14
ctl() { lab exec talosctl "$@"; }
says "Talos v1.14.0" ctl version --client --short
says "error getting server version" talos $A get hostnamestatus --insecure
ctl gen secrets
ctl gen config new "https://$A:6443" --with-secrets secrets.yaml --kubernetes-version 1.34.3 --force --config-patch \
  '{"apiVersion": "v1alpha1", "kind": "UserVolumeConfig", "name": "data", "provisioning": {"diskSelector": {"match": "!system_disk"}, "minSize": "1GB"}}'
ctl validate --strict -m metal -c controlplane.yaml
ctl validate --strict -m metal -c worker.yaml
ctl gen secrets --from-controlplane-config controlplane.yaml -o - | cmp - secrets.yaml
patched() { ctl machineconfig patch worker.yaml -p "$1" -o patched.yaml && ctl validate -m metal -c patched.yaml "${@:2}"; }
says "nodeLabels is already set" patched '{"machine": {"nodeLabels": {"a": "b"}}}'
says "unknown keys" patched '{"apiVersion": "v1alpha1", "kind": "KubeletConfig", "extraMounts": []}'
says "only allowed on control plane" patched '{"apiVersion": "v1alpha1", "kind": "KubeCoreDNSConfig"}'
files='{"machine": {"files": [{"path": "/var/a", "op": "create", "content": "a"}]}}'
says "is valid" patched "$files"
says "error occurred" patched "$files" --strict
says "not registered" talos $A apply-config --insecure -f controlplane.yaml

say "== Three members of etcd, on 1.14"
for name in mt-1 mt-2 mt-3 mt-4; do lab image $name v1.14.0; done
says '"domainname": "lab.example"' talos $A get hostnamestatus --insecure -o json
for node in $A $B $C; do talos "$node" apply-config --insecure -f controlplane.yaml; done
talos $WORKER apply-config --insecure -f worker.yaml
soon "stage: installing" talos $WORKER get machinestatus -o yaml
soon "stage: booting" talos $A get machinestatus -o yaml
talos $A bootstrap
for node in $B $C; do soon "ready: true" talos "$node" get machinestatus -o yaml; done
three() { [[ $(talos $A etcd members | grep -c 'mt-.*false') == 3 ]]; }
wait_for 60 "three members" three
talos $A kubeconfig - >admin.yaml
for node in $A $B; do talos "$node" etcd forfeit-leadership; done
says etcd-forfeited lab events
lab stop mt-3
soon configmap/two kube create configmap two -o name
lab stop mt-4
soon "no leader" talos $A etcd status
lab start mt-3
lab start mt-4
soon configmap/two kube get configmap two -o name
wipe $C EPHEMERAL
soon '"mt-4", "what": "etcd-removed".*"mt-4", "what": "etcd-joined"' lab events
says "without a reboot" talos $B apply-config -f controlplane.yaml --mode no-reboot -p '{"machine": {"env": {"A": "b"}}}'

say "== Upgrades and volumes, on 1.14"
says "not found" talos $B upgrade --image ghcr.io/siderolabs/installer:v1.14.1
says "not found" talos $B upgrade --image factory.talos.dev/metal-installer/$id:v1.14.1
lab fail-install mt-3
says "step 16.*exit code 1" talos $B upgrade --image $installer:v1.14.1
says "only available on control plane" talos $WORKER upgrade --image $installer:v1.14.1
talos $B upgrade --image $installer:v1.14.1 2>/dev/null
says '"drained".*"uncordoned"' lab events
says "iscsi-tools.*$id" talos $B get extensions -o json
says "user-volume.*/dev/sdb1" talos $WORKER get volumestatus u-data -o json
says "is the system disk" wipe $WORKER STATE --user-disks-to-wipe /dev/sda
wipe $WORKER STATE,EPHEMERAL
soon '"left": \["META", "u-data"\]' lab events
talos $B etcd leave
says "mt-4" talos $A etcd members
[[ $(lab events) != *second-cluster* ]] || die "a second cluster"
say "The lab works."
