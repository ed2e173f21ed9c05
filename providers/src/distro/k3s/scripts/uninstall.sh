#!/bin/sh
# Removes K3s from this host with all its data, local volumes and etcd snapshots included.
[ "$(id -u)" = 0 ] || exec sudo "$0" "$@"

bin=/usr/local/bin
[ ! -e /opt/bin/k3s-killall.sh ] || bin=/opt/bin
[ ! -x $bin/k3s-killall.sh ] || $bin/k3s-killall.sh
for service in k3s k3s-agent; do
    systemctl disable --quiet $service 2>/dev/null
    systemctl reset-failed $service 2>/dev/null
    rm -f /etc/systemd/system/$service.service /etc/systemd/system/$service.service.env
    rm -f /etc/systemd/system/$service.service.d/95-clusterplan-*.conf
    rmdir /etc/systemd/system/$service.service.d 2>/dev/null
    rm -rf /run/systemd/system/$service.service.d
done
systemctl disable --quiet --now clusterplan-vip 2>/dev/null
rm -f /etc/systemd/system/clusterplan-vip.service /etc/keepalived/clusterplan-vip.*
systemctl daemon-reload

# The kernel writes a space as \040, and printf wants \0040.
mounts=$(sed 's/\\/\\0/g' /proc/self/mounts | while read -r _ point _; do printf '\n%b/' "$point"; done)
newline='
'

# Empties a folder, which may be a disk of its own, but spares whatever is mounted further down.
# A bind mount can be on the same filesystem, so rm's and find's own options are not enough.
empty() {
    remove "$1"/* "$1"/.[!.]* "$1"/..?*
}

remove() {
    for entry; do
        case $mounts$newline in
            *"$newline$entry/$newline"*) ;;
            *"$newline$entry/"*) empty "$entry" ;;
            *) rm -rf "$entry" ;;
        esac
    done
}

# A link, or a folder that the user chose, may hold other things too, so only what K3s keeps there goes.
is_shared() {
    [ -L "$1" ] || { [ "$1" = "$data" ] && [ "$data" != /var/lib/rancher/k3s ]; }
}

remove_own_entries() {
    cd -P "$1" 2>/dev/null || return 0
    case $1 in
        "$data") set -- agent server data storage ;;
        */etcd) set -- member name config tombstone ;;
        */db) set -- etcd etcd-* before-restore-* snapshots state.db* reset-flag ;;
        */server) set -- db tls tls-* cred etc logs manifests static token node-token agent-token ;;
        */agent) set -- containerd etc images pod-manifests client-* server-ca.crt serving-* kube*.kubeconfig k3s*.kubeconfig ;;
        */kubelet) set -- pods plugins plugins_registry pod-resources device-plugins checkpoints pki cpu_manager_state memory_manager_state ;;
    esac
    for name; do remove "$PWD/$name"; done
    cd / || return 0
}

# The first four are K3s's own, and are often given a disk each.
data=/var/lib/rancher/k3s
for folder in $data/server/db/etcd $data/server/db $data/server $data/agent $data /var/lib/kubelet /run/k3s /run/flannel /etc/rancher/k3s /etc/rancher/node; do
    case $folder in
        /run/* | /etc/*) ;;
        *) ! is_shared "$folder" || { remove_own_entries "$folder" && continue; } ;;
    esac
    [ ! -L "$folder" ] || rm -f "$folder"
    [ ! -d "$folder" ] || empty "$(cd -P "$folder" && pwd || echo "$folder")"
    rmdir "$folder" 2>/dev/null
done
rmdir /var/lib/rancher /etc/rancher 2>/dev/null
for tool in kubectl crictl ctr; do
    [ "$(readlink $bin/$tool)" != k3s ] || rm -f $bin/$tool
done
rm -f $bin/k3s $bin/.k3s-before-upgrade $bin/k3s-killall.sh $bin/k3s-uninstall.sh $bin/k3s-agent-uninstall.sh

if [ -e $data/server/db/etcd/member ] || [ -e $bin/k3s ]; then
    echo "Some of K3s's files could not be removed." >&2
    exit 1
fi
# The marker goes last, so that an interrupted removal is taken up again. Firewall rules and settings stay on record until they are undone.
find /var/lib/clusterplan -mindepth 1 -maxdepth 1 ! -name marker.json ! -name firewall ! -name settings ! -name routes -exec rm -rf {} + 2>/dev/null
rm -f /var/lib/clusterplan/marker.json
grep -qs . /var/lib/clusterplan/firewall /var/lib/clusterplan/settings || rm -rf /var/lib/clusterplan
