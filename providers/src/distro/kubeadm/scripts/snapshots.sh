# shellcheck shell=sh disable=SC2154
# A snapshot is a tar file of etcd's own snapshot and of all else that a restore onto empty hosts needs.
save_etcd() {
    "$tools/etcdctl" --cacert "$pki/etcd/ca.crt" --cert "$pki/etcd/healthcheck-client.crt" --key "$pki/etcd/healthcheck-client.key" \
        --endpoints "$(sed -n 's/^ *- --advertise-client-urls=//p' "$manifests/etcd.yaml")" \
        --command-timeout 20m snapshot save "$work/etcd.db" >&2 </dev/null || fail "etcd could not save a snapshot"
}

# gather_state FOLDER: copies there what goes with etcd's data.
gather_state() {
    [ -e "$pki/encryption.json" ] || ! grep -qsF "=$pki/encryption.json" "$manifests/kube-apiserver.yaml" ||
        fail "$pki/encryption.json is missing, and no Secret could be read without it; copy it from another server, or from a snapshot"
    mkdir -p "$1/pki"
    # shellcheck disable=SC2086
    tar -C "$pki" -c $shared_keys | tar -C "$1/pki" -xp
    # kubeadm adds that line on each host that runs systemd-resolved.
    grep -vxF 'resolvConf: /run/systemd/resolve/resolv.conf' /var/lib/kubelet/config.yaml >"$1/kubelet.yaml"
    tag_in "$manifests/kube-apiserver.yaml" >"$1/version"
    echo 1 >"$1/format"
    sums=$(cd "$1" && find . -type f ! -name etcd.db -exec sha256sum {} +)
    printf '%s\n' "$sums" >"$1/sums"
}

# save_on_server BASE: sets `name`.
save_on_server() {
    mkdir -p "$snapshots"
    find "$snapshots" -maxdepth 1 -name '.saving.*' -mmin +180 -exec rm -rf {} +
    work=$(mktemp -d "$snapshots/.saving.XXXXXX")
    trap 'rm -rf "$work" "$work.tar"' EXIT
    gather_state "$work"
    with_etcd_tools "$(image_in "$manifests/etcd.yaml")" save_etcd
    [ ! -e "$pki/encryption.json" ] || cmp -s "$pki/encryption.json" "$work/pki/encryption.json" ||
        fail "the keys for Secrets changed while the snapshot was saved; save another"
    # A server that was released has no marker.
    name=$1-$(sed 's/.*"name":"\([^"]*\)".*/\1/' "$ours/marker.json" 2>/dev/null || uname -n)-$(date +%s).tar
    tar -C "$work" -cf "$work.tar" . || fail "cannot write the snapshot; is the host's disk full?"
    flush "$work.tar"
    mv "$work.tar" "$snapshots/$name"
    echo "saved:$name"
}

# save_snapshot BASE: going back from a change needs only the copy on the server.
save_snapshot() {
    save_on_server "$1"
    [ "$1" != on-demand ] || [ ! -e "$bucket_file" ] || upload "$name"
}

# save_scheduled_snapshot RETENTION
save_scheduled_snapshot() {
    save_on_server etcd-snapshot
    newest_first -name 'etcd-snapshot-*' | tail -n "+$(($1 + 1))" | delete_snapshots
    [ -e "$bucket_file" ] || return 0
    upload "$name"
    prune_s3 "$name" "$1"
}

stop_timer() {
    systemctl stop clusterplan-snapshot.timer clusterplan-snapshot.service 2>/dev/null || true
    rm -f /etc/systemd/system/timers.target.wants/clusterplan-snapshot.timer "$own/scheduled-snapshot.sh"
}

activate_files() {
    if [ -e /etc/systemd/system/clusterplan-snapshot.timer ]; then
        [ -z "${scheduled_script:-}" ] || put "$own/scheduled-snapshot.sh" 600 "$scheduled_script"
        systemctl daemon-reload
        systemctl enable --quiet clusterplan-snapshot.timer
        systemctl restart clusterplan-snapshot.timer || fail "systemd does not take \`snapshots.schedule\`"
    elif [ -e "$own/scheduled-snapshot.sh" ]; then
        stop_timer
        systemctl daemon-reload
    fi
}

# etcd_data_in PATH
etcd_data_in() {
    tar -xOf "$1" ./etcd.db
}

# Their names come on standard input.
delete_snapshots() {
    (cd "$snapshots" && xargs -d '\n' rm -f --)
}

report_companions() {
    :
}
