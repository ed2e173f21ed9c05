#!/bin/sh
# Stops K3s and all its containers, and takes down their mounts and network. No data is deleted.
[ "$(id -u)" = 0 ] || exec sudo "$0" "$@"
data=/var/lib/rancher/k3s
for tools in "$data"/data/*/bin; do
    PATH=$PATH:$tools:$tools/aux
done

for unit in /etc/systemd/system/k3s*.service; do
    [ ! -e "$unit" ] || systemctl stop "${unit##*/}"
done

if grep -qs '^docker: true' /etc/rancher/k3s/config.yaml; then
    docker ps --all --quiet --filter label=io.kubernetes.pod.name | xargs -r docker rm --force >/dev/null
fi

family() {
    for pid in "$@"; do
        echo "$pid"
        # shellcheck disable=SC2046
        family $(cat /proc/"$pid"/task/*/children 2>/dev/null)
    done
}

# Containers outlive the service, under their shims.
behind_links=$(readlink -f $data)
for process in /proc/[0-9]*; do
    case $(tr '\0' ' ' 2>/dev/null <"$process/cmdline") in
    "$data"/data/*/bin/containerd-shim* | "$behind_links"/data/*/bin/containerd-shim*) family "${process#/proc/}" ;;
    esac
done | xargs -r kill -KILL 2>/dev/null

# Only the mount point is removed: if unmounting fails, what is below may be someone's volume.
while read -r _ point _; do
    case $point in
    /run/k3s/* | /var/lib/kubelet/pods/* | /var/lib/kubelet/plugins/* | /run/netns/cni-*) echo "$point" ;;
    esac
done </proc/self/mounts | sed 's/\\/\\0/g' | sort -r | while read -r point; do
    point=$(printf %b "$point")
    { umount "$point" || umount -l "$point"; } && { rmdir "$point" || rm -f "$point"; } 2>/dev/null
done

ip -o link show master cni0 2>/dev/null | while read -r _ name _; do
    ip link delete "${name%%[@:]*}"
done
for name in cni0 flannel.1 flannel-v6.1 flannel-wg flannel-wg-v6 kube-ipvs0 cilium_host cilium_net cilium_vxlan; do
    ip link delete $name 2>/dev/null
done
rm -rf /var/lib/cni

for tool in iptables ip6tables; do
    rules=$($tool-save 2>/dev/null) || continue
    printf '%s\n' "$rules" | grep -iv -e KUBE- -e CNI- -e flannel -e cilium | $tool-restore
done
exit 0
