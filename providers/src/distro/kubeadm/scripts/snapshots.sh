# shellcheck shell=sh disable=SC2154
# A snapshot is a tar file of etcd's own snapshot and of all else that a restore onto empty hosts needs.
save_etcd() {
    "$tools/etcdctl" --cacert "$pki/etcd/ca.crt" --cert "$pki/etcd/healthcheck-client.crt" --key "$pki/etcd/healthcheck-client.key" \
        --endpoints "$(sed -n 's/^ *- --advertise-client-urls=//p' "$manifests/etcd.yaml")" \
        --command-timeout 20m snapshot save "$work/etcd.db" >&2 </dev/null || fail "etcd could not save a snapshot"
}

# gather_state FOLDER: copies there what goes with etcd's data.
gather_state() {
    mkdir -p "$1/pki"
    # shellcheck disable=SC2086
    tar -C "$pki" -c $shared_keys | tar -C "$1/pki" -xp
    # kubeadm adds that line on each host that runs systemd-resolved.
    grep -vxF 'resolvConf: /run/systemd/resolve/resolv.conf' /var/lib/kubelet/config.yaml >"$1/kubelet.yaml"
    tag_in "$manifests/kube-apiserver.yaml" >"$1/version"
    echo 1 >"$1/format"
}

# save_snapshot BASE
save_snapshot() {
    mkdir -p "$snapshots"
    work=$(mktemp -d "$snapshots/.saving.XXXXXX")
    trap 'rm -rf "$work" "$work.tar"' EXIT
    with_etcd_tools "$(image_in "$manifests/etcd.yaml")" save_etcd
    gather_state "$work"
    name=$1-$(sed 's/.*"name":"\([^"]*\)".*/\1/' "$ours/marker.json")-$(date +%s).tar
    tar -C "$work" -cf "$work.tar" . || fail "cannot write the snapshot; is the host's disk full?"
    flush "$work.tar"
    mv "$work.tar" "$snapshots/$name"
    echo "saved:$name"
}

# Their names come on standard input.
delete_snapshots() {
    (cd "$snapshots" && xargs -d '\n' rm -f --)
}

report_companions() {
    :
}
