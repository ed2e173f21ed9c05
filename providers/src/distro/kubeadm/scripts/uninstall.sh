# shellcheck shell=sh disable=SC2154
# Puts back the configuration that containerd came with. The node's `data_dir` itself stays, with all that is not ours in it.
give_back_containerd() {
    if [ -n "$own_dir" ] && [ "$(root_in "$containerd_file")" = "$own_dir/containerd" ] && [ -d "$own_dir/containerd" ]; then
        # Another program has come to keep containers there, so the configuration becomes the host's own.
        if has_other_containers; then
            sed -i 1d "$containerd_file"
            systemctl try-restart containerd
            return
        fi
        systemctl stop containerd
        find "$own_dir/containerd/" -xdev -mindepth 1 -delete || fail "cannot empty $own_dir/containerd"
        rmdir "$own_dir/containerd" 2>/dev/null || true
        verb=start
    else
        verb=try-restart
    fi
    rm "$containerd_file"
    [ ! -e "$ours/containerd.toml" ] || cp -p "$ours/containerd.toml" "$containerd_file"
    systemctl "$verb" containerd
}

# The server's etcd member is already gone, and kubeadm must not wait for a cluster that may be gone too.
uninstall_node() {
    if has kubeadm && has containerd; then
        systemctl daemon-reload
        systemctl start containerd
        run_kubeadm reset --force --skip-phases remove-etcd-member --cleanup-tmp-dir --kubeconfig /nonexistent \
            --cri-socket unix:///run/containerd/containerd.sock || fail "kubeadm could not remove the node whole"
    fi
    # kubeadm leaves etcd's data, the pod network and the firewall's rules.
    rm -rf "${data:?}/member" "$data/new" "$data"/aside-* "$own" "$etc/kubelet.conf.d/40-runtime.conf" "$proxy_config" \
        /etc/cni/net.d/10-flannel.conflist /run/flannel /var/lib/cni
    for link in cni0 flannel.1 flannel-v6.1 kube-ipvs0; do
        ip link delete $link 2>/dev/null || true
    done
    for tool in iptables ip6tables; do
        saved=$($tool-save 2>/dev/null) || continue
        printf '%s\n' "$saved" | grep -iv -e KUBE- -e CNI- -e flannel | $tool-restore || true
    done
    systemctl daemon-reload
    if [ "$(head -n 1 "$containerd_file" 2>/dev/null)" = "$containerd_header" ]; then
        give_back_containerd
    elif grep -qs http-proxy "$applied/containerd"; then
        systemctl try-restart containerd
    fi
    rm -f "$bin/kubeadm" "$bin/kubectl" "$bin/kubelet" /etc/systemd/system/kubelet.service.d/95-clusterplan-opt.conf
    rmdir "$data" /var/lib/kubelet "$etc"/*/ "$etc" /etc/systemd/system/kubelet.service.d \
        /etc/systemd/system/containerd.service.d /etc/containerd/registry-certificates/*/ /etc/containerd/registry-certificates 2>/dev/null || true
    systemctl daemon-reload
    [ -z "$(occupants)" ] || fail "$(occupants | head -n 1) could not be removed"

    # The marker goes last, so that an interrupted removal is taken up again. A host that joins again keeps its rules and settings.
    find "$ours" -mindepth 1 -maxdepth 1 ! -name marker.json ! -name firewall ! -name settings ! -name routes -exec rm -rf {} +
    rm "$ours/marker.json"
    grep -qs . "$ours/firewall" "$settings" || rm -rf "${ours:?}"
}
