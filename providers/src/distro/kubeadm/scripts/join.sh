# shellcheck shell=sh disable=SC2154,SC2034
# Founding the cluster and joining it. Each goes on where an earlier attempt stopped.

prepare_node() {
    [ "$own_dir" = "$data_dir" ] || [ ! -d "$data/member" ] || fail "its etcd keeps its data in $data; put \`data_dir\` back"
    put "$ours/marker.json" 600 "$entering_marker"
    find_release
    write_files
    put "$applied/bound.json" 600 "$bound"
    read_layout
    [ -z "$own_dir" ] || (umask 022 && mkdir -p "$own_dir") || fail "cannot make $own_dir, the node's \`data_dir\`"
    install_programs
    configure_containerd new
    install_network_plugins
    import_images
    relocate "$command_file"
    systemctl daemon-reload
    systemctl enable --quiet kubelet
    rm -rf "$former"
}

# move_aside PATH...
move_aside() {
    for path; do
        [ ! -e "$path" ] || { mkdir -p "$aside${path%/*}" && mv "$path" "$aside$path"; }
    done
}

# Moves the node's former identity and data out of the way. Nothing is deleted, and files that kubeadm did not make stay.
set_aside() {
    stop_service
    aside=$data/aside-$(date +%s%N)
    move_aside "$data/member" /var/lib/kubelet/pki "$pki/etcd" "$pki/encryption.json"
    for name in ca sa front-proxy-ca front-proxy-client apiserver apiserver-etcd-client apiserver-kubelet-client; do
        move_aside "$pki/$name".*
    done
    for name in admin super-admin kubelet bootstrap-kubelet controller-manager scheduler; do move_aside "$etc/$name.conf"; done
    for name in $components; do move_aside "$manifests/$name.yaml"; done
    rm -f "$ours/kubeadm-ran"
    # It trusts the former authority.
    systemctl stop clusterplan-proxy 2>/dev/null || true
}

# kubeadm's preflight also pulls the images that are missing.
check_host() {
    run_kubeadm init phase preflight --config "$init_file" || fail "kubeadm finds the host unfit, or cannot pull its images"
}

# run_etcd_briefly FOLDER TENTHS: runs etcd on sockets that only root reaches, until it is ready or for that long.
run_etcd_briefly() {
    sockets=$(mktemp -d "$runtime/sockets.XXXXXX")
    (cd "$sockets" && exec "$tools/etcd" --name "$kube_name" --data-dir "$1" --initial-cluster "$kube_name=$peer_url" \
        --initial-advertise-peer-urls "$peer_url" --listen-peer-urls unix://peer:0 --listen-client-urls unix://client:0 \
        --advertise-client-urls unix://client:0) >"$sockets/log" 2>&1 </dev/null 8>&- &
    etcd=$! tenths=0 is_ready=false
    while [ $((tenths += 1)) -lt "$2" ] && kill -0 $etcd 2>/dev/null && ! $is_ready; do
        sleep 0.1
        ! grep -q 'ready to serve client requests' "$sockets/log" || is_ready=true
    done
    kill $etcd 2>/dev/null || true
    wait $etcd || true
    $is_ready || tail -n 5 "$sockets/log" >&2
    rm -rf "$sockets"
}

# The manifest only ever joins, so that a server which loses its data cannot found a second cluster.
create_etcd_data() {
    rm -rf "$data/new"
    mkdir -p "$data/new"
    run_etcd_briefly "$data/new" 600
    $is_ready || fail "etcd cannot create its data"
    mv "$data/new/member" "$data/member"
    rmdir "$data/new"
}

# init_cluster PHASES-TO-SKIP
init_cluster() {
    run_kubeadm init phase certs ca --config "$init_file" || fail "kubeadm cannot make the cluster's authority"
    write_proxy
    start_proxy
    if [ ! -e "$ours/kubeadm-ran" ]; then
        run_kubeadm init --config "$init_file" --skip-phases "$1" --skip-token-print || fail_with_log kube-apiserver "kubeadm init failed"
        touch "$ours/kubeadm-ran"
    fi
    apply_current_settings
}

# The settings may have changed since kubeadm ran.
apply_current_settings() {
    changed=
    point_kubeconfigs
    [ -z "$changed" ] || systemctl stop kubelet
    switch_control_plane if-changed
    start_service >/dev/null
}

bootstrap() {
    claim
    prepare_node
    create_keys
    check_host
    [ -d "$data/member/wal" ] || with_etcd_tools "$(release_image etcd)" create_etcd_data
    init_cluster preflight,show-join-command
}

# `keys` is a tar file, in base64, of the authority's certificate or, for a server, of all the shared keys.
join() {
    claim
    received=$(mktemp -d "$runtime/keys.XXXXXX")
    trap 'rm -rf "$received" "$runtime/join.json"' EXIT
    printf %s "$keys" | base64 -d | tar -C "$received" -xp
    if [ "$role" = server ]; then
        # etcd has forgotten it, so its data would only keep it out.
        [ "$is_member" = true ] || set_aside
    elif ! cmp -s "$received/ca.crt" "$pki/ca.crt"; then
        set_aside
    elif [ -e "$etc/kubelet.conf" ] && [ -e "$client_certificate" ]; then
        touch "$ours/kubeadm-ran"
    fi
    prepare_node
    (umask 022 && mkdir -p "$pki")
    cp -pR "$received"/* "$pki/"
    create_keys
    write_proxy
    start_proxy
    if [ ! -e "$ours/kubeadm-ran" ]; then
        if [ "$role" = server ]; then
            run_kubeadm init phase kubeconfig admin --config "$init_file" || fail "kubeadm cannot make its own credential"
            upload_config
        fi
        put "$runtime/discovery.conf" 600 "$discovery_kubeconfig"
        put "$runtime/join.json" 600 "$join_config"
        run_kubeadm join --config "$runtime/join.json" || fail "kubeadm join failed"
        touch "$ours/kubeadm-ran"
    fi
    apply_current_settings
}
