# shellcheck shell=sh disable=SC2154,SC2086
# What the kubelet stands on: containerd, the network plugins, the release's programs and the proxy to the API.

is_packaged_default() {
    if [ "$manager" = apt-get ]; then
        sum=$(md5sum <$containerd_file)
        dpkg-query -W -f '${Conffiles}\n' containerd containerd.io 2>/dev/null | grep -qF "$containerd_file ${sum%% *}"
    else
        rpm -qf $containerd_file >/dev/null 2>&1 && ! rpm -Vf $containerd_file | grep -q "^..5.*$containerd_file"
    fi
}

is_our_configuration() {
    [ "$(head -n 1 $containerd_file 2>/dev/null)" = "$(echo "$containerd_config" | head -n 1)" ]
}

# Images count too, and so does a namespace that cannot be listed.
has_other_containers() {
    namespaces=$(systemctl start containerd && ctr namespaces ls -q) ||
        fail "containerd cannot say whose containers it has; see \`journalctl -u containerd\` on the host"
    for namespace in $namespaces; do
        [ "$namespace" = k8s.io ] || [ -z "$(ctr -n "$namespace" containers ls -q 2>&1 && ctr -n "$namespace" images ls -q 2>&1)" ] || return 0
    done
    return 1
}

# Our configuration would move containerd's folder from under the containers that an adopted server has.
may_move_containerd() {
    [ -z "$own_dir" ] || [ -z "$(ctr --connect-timeout 2s -n k8s.io containers ls -q 2>/dev/null)" ]
}

# release_image NAME: the image of pause or etcd that kubeadm chooses.
release_image() {
    put "$runtime/images.json" 600 "$cluster_config"
    "${kubeadm:-kubeadm}" config images list --config "$runtime/images.json" </dev/null | grep "/$1:" ||
        fail "kubeadm does not take the cluster's configuration; check [kubeadm]"
}

# configure_containerd [new]: only on a new node does our configuration replace the one that the package came with.
configure_containerd() {
    found=$(containerd --version | sed -n 's/.* v\{0,1\}\([0-9]*\.[0-9]*\)\.[0-9].*/\1/p')
    [ "$(printf '%s\n' "$oldest_containerd" "$found" | sort -V | head -n 1)" = "$oldest_containerd" ] ||
        fail "Kubernetes $version needs containerd $oldest_containerd or later, and the host has $found; upgrade it"
    if is_our_configuration || { [ "${1:-}" = new ] && { [ ! -e $containerd_file ] || is_packaged_default; } && may_move_containerd; }; then
        [ -z "$own_dir" ] || [ "$(root_in $containerd_file)" = "$own_dir/containerd" ] || ! has_other_containers ||
            fail "containerd has containers or images of another program, which \`data_dir\` would take from it; remove them, or that key"
        is_our_configuration || [ ! -e $containerd_file ] || cp -p $containerd_file "$ours/containerd.toml"
        pause=$(release_image pause)
        put $containerd_file 600 "$(printf %s "$containerd_config" | sed "s|^sandbox_image = .*|sandbox_image = \"$pause\"|")
"
    fi
    # Release 2.0 alone leaves a configuration in the former format out of its dump.
    [ "$found" = 2.0 ] && verb=migrate || verb=dump
    effective=$(containerd config "$verb" 2>/dev/null) || fail "containerd cannot read $containerd_file"
    ! echo "$effective" | grep -q "^disabled_plugins = .*cri['\"]" || fail "$containerd_file disables the CRI; enable it, or delete the file"
    [ "$has_registries" != true ] || echo "$effective" | grep -q 'config_path = ./etc/containerd/certs.d' ||
        fail "[registries] needs \`config_path = \"/etc/containerd/certs.d\"\` in the host's own $containerd_file"
    echo "$effective" | grep -q 'SystemdCgroup = true' && driver=systemd || driver=cgroupfs
    put "$etc/kubelet.conf.d/40-runtime.conf" 644 "{\"apiVersion\": \"kubelet.config.k8s.io/v1beta1\", \"kind\": \"KubeletConfiguration\", \"cgroupDriver\": \"$driver\"}
"
    start_containerd
}

# Containers outlive a restart of containerd.
start_containerd() {
    sum=$(cksum $containerd_file /etc/default/clusterplan-http-proxy 2>/dev/null) || true
    systemctl enable --quiet containerd
    [ "$sum" = "$(cat "$applied/containerd" 2>/dev/null)" ] && verb=start || verb=restart
    [ "$verb" = start ] || systemctl daemon-reload
    systemctl "$verb" containerd || fail "containerd does not start; see \`journalctl -u containerd\` on the host"
    put "$applied/containerd" 600 "$sum"
}

# Copies, since a network add-on may write over them from inside a container.
install_network_plugins() {
    (umask 022 && mkdir -p /opt/cni/bin)
    for plugin in bandwidth bridge host-local loopback portmap ptp tuning; do
        for folder in /usr/lib/cni /usr/libexec/cni; do
            [ -e /opt/cni/bin/$plugin ] || [ ! -x $folder/$plugin ] || install -m 755 $folder/$plugin /opt/cni/bin/
        done
    done
}

# Sets `kubeadm` to that of the release that the node is to run.
find_release() {
    release=$ours/releases/$version
    [ -d "$release" ] || [ "$(installed_version)" = "$version" ] || fail "$version is not staged on the host; plan again"
    [ ! -d "$release" ] || { kubeadm=$release/kubeadm && chmod 755 "$kubeadm"; }
}

import_images() {
    [ ! -e "$release/images.tar" ] || ctr -n k8s.io images import "$release/images.tar" >&2 </dev/null ||
        fail "containerd cannot import images.tar"
}

# An adopted node's programs are copied, so that an upgrade of its packages no longer changes them.
install_programs() {
    for program in kubeadm kubectl kubelet; do
        [ -d "$release" ] && source=$release/$program || source=$(command -v $program)
        target=$bin/$program
        ! cmp -s "$source" "$target" || continue
        install -D -m 755 "$source" "$target.draft" || { rm -f "$target.draft" && fail "cannot write $target; is the host's disk full?"; }
        flush "$target.draft"
        mv -f "$target.draft" "$target"
        ! selinux_is_on || restorecon "$target" 2>/dev/null || true
    done
    hash -r
    # shellcheck disable=SC2034
    binary=$bin/kubelet
}

# A reload leaves the port open.
write_proxy() {
    changed=
    put "$proxy_config" 644 "$proxy"
    [ -z "$changed" ] || ! systemctl is-active --quiet clusterplan-proxy || systemctl reload clusterplan-proxy
}

start_proxy() {
    [ -e /etc/systemd/system/clusterplan-proxy.service ] || return 0
    systemctl is-active --quiet clusterplan-proxy || ! selinux_is_on || setsebool -P haproxy_connect_any 1 || true
    systemctl daemon-reload
    systemctl enable --quiet clusterplan-proxy
    systemctl start clusterplan-proxy || fail "the proxy to the API does not start; see \`journalctl -u clusterplan-proxy\` on the host"
}

# Prints the image of etcd that the staged release brings.
pull_images() {
    find_release
    etcd_image=$(release_image etcd)
    echo "etcd:$etcd_image"
    [ ! -e "$release/images.tar" ] || return 0
    for image in $("$kubeadm" config images list --config "$runtime/images.json" </dev/null); do
        ! image_named "$image" >/dev/null || continue
        run_kubeadm config images pull --config "$runtime/images.json" || fail "the images of $version cannot be pulled; check [kubeadm] and [registries]"
        return
    done
}
