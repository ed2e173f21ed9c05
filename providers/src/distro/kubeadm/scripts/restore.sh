# shellcheck shell=sh disable=SC2154,SC2034
unpacked=$staging/unpacked

# A snapshot that is on no server comes on standard input.
stage_snapshot() {
    rm -rf "$staging"
    mkdir -p "$unpacked"
    case $kind in
        upload | s3) tar -C "$unpacked" -xp --no-same-owner ;;
        local) tar -C "$unpacked" -xpf "$(path_of "$snapshot")" ;;
        own) gather_state "$unpacked" ;;
    esac >&2 || fail "the snapshot is damaged, or the host's disk is full; nothing was stopped"
    for entry in format pki/ca.key pki/sa.key; do
        [ -s "$unpacked/$entry" ] || fail "it is no snapshot of a kubeadm cluster that clusterplan saved; nothing was stopped"
    done
    [ "$(cat "$unpacked/format")" = 1 ] || fail "a newer clusterplan saved this snapshot; upgrade this one"
    [ ! -e "$unpacked/sums" ] || (cd "$unpacked" && sha256sum --check --quiet sums >&2) || fail "the snapshot is damaged; nothing was stopped"
    [ "$kind" = own ] || verify "$unpacked/etcd.db"
    saved_by=$(cat "$unpacked/version")
    [ "${saved_by%.*}" = "${version%.*}" ] || fail "the snapshot is of Kubernetes $saved_by; set \`version\` to that. Nothing was stopped"
    [ ! -e "$unpacked/pki/encryption.json" ] || [ "$encrypts" = true ] ||
        fail "set \`api.secrets_encryption\` to true, as it was for the snapshot. Nothing was stopped"
    [ "$kind" = own ] || [ "$encrypts" = false ] || [ -e "$unpacked/pki/encryption.json" ] ||
        ! grep -qaF k8s:enc:secretbox:v1:first: "$unpacked/etcd.db" ||
        fail "the snapshot lacks the key that encrypts its Secrets; nothing was stopped"
}

# Watchers would keep stale caches unless the revision moves on and all before it counts as compacted.
rebuild_etcd_data() {
    set -- "$unpacked/etcd.db"
    if [ "$kind" = own ]; then
        # A start brings the database up to date with the log.
        run_etcd_briefly "$data" 100 2>/dev/null
        set -- "$data/member/snap/db" --skip-hash-check
    fi
    # Images of etcd 3.5 may lack etcdutl.
    [ -x "$tools/etcdutl" ] && tool=etcdutl || tool=etcdctl
    rm -rf "$data/new"
    "$tools/$tool" snapshot restore "$@" --data-dir "$data/new" --name "$kube_name" --initial-cluster "$kube_name=$peer_url" \
        --initial-advertise-peer-urls "$peer_url" --initial-cluster-token "restored-$(date +%s%N)" \
        --bump-revision 1000000000 --mark-compacted >&2 </dev/null ||
        fail "etcd could not restore it, and the server has its former data; mend the cause below or, to go on with that data, restore --from-server $node"
}

reset_server() {
    claim
    ! is_marked || stop_service
    prepare_node
    if is_marked; then
        systemctl disable --quiet kubelet
        check_host
        [ "$kind" = own ] && image=$(image_in "$manifests/etcd.yaml") || image=$(release_image etcd)
        with_etcd_tools "$image" rebuild_etcd_data
        set_aside
        (umask 022 && mkdir -p "$pki")
        cp -pR "$unpacked"/pki/* "$pki/"
        create_keys
        mv "$data/new/member" "$data/member"
        rmdir "$data/new"
        note_rebuilt
    fi
    # Otherwise kubeadm would put the kubelet's defaults in place of the cluster's settings.
    { echo --- && cat "$unpacked/kubelet.yaml"; } >>"$init_file"
    systemctl enable --quiet kubelet
    init_cluster preflight,addon,show-join-command
    # kubeadm has stored the add-ons that it skipped as disabled.
    upload_config
}

clear_server() {
    is_marked || return 0
    set_aside
    put "$ours/marker.json" 600 "$entering_marker"
    note_rebuilt
}
