# shellcheck shell=sh disable=SC2154,SC2034
# Stopping and starting the kubelet and the control plane's static pods.
init_file=$runtime/init.yaml
former=$ours/former

# containers_of COMPONENT
containers_of() {
    ctr -n k8s.io containers ls -q "labels.\"io.kubernetes.container.name\"==\"$1\",labels.\"io.kubernetes.pod.name\"==\"$1-$kube_name\""
}

# running COMPONENT...
running() {
    tasks=$(ctr -n k8s.io tasks ls) || fail "containerd does not tell what runs"
    tasks=$(echo "$tasks" | awk '$3 == "RUNNING" { print $1 }')
    [ -n "$tasks" ] || return 0
    for name; do containers_of "$name"; done | grep -xF "$tasks" || true
}

# end_containers SECONDS COMPONENT...
end_containers() {
    deadline=$(($(date +%s) + $1))
    shift
    for id in $(running "$@"); do ctr -n k8s.io tasks kill --signal SIGTERM "$id" || true; done
    while :; do
        left=$(running "$@") || exit
        [ -n "$left" ] || return 0
        [ "$(date +%s)" -lt $deadline ] || for id in $left; do ctr -n k8s.io tasks kill --signal SIGKILL "$id" || true; done
        [ "$(date +%s)" -lt $((deadline + 60)) ] || fail "the containers of $* do not end"
        sleep 0.2
    done
}

# stop_components COMPONENT...: the kubelet stops first, or it would start them again.
stop_components() {
    ! systemctl cat kubelet >/dev/null 2>&1 || systemctl stop kubelet
    [ "$role" = server ] && [ $# -gt 0 ] && has containerd && [ -d "$manifests" ] || return 0
    if ! systemctl start containerd; then
        # It does not start while the disk of its folder is missing, and then nothing is there to stop.
        if [ -z "$own_dir" ] || is_listening 2379 || is_listening "$api_port"; then
            fail "containerd does not start; see \`journalctl -u containerd\` on the host"
        fi
        return 0
    fi
    # The API server closes its port at once, and would then wait a minute for watches that never end.
    case " $* " in
        *" etcd "*) shift && end_containers 5 kube-apiserver "$@" && end_containers 15 etcd ;;
        *) end_containers 5 "$@" ;;
    esac
}

stop_service() {
    # shellcheck disable=SC2086
    stop_components $components
}

# A server whose member is removed, or that awaits a restore, must not come back at the next boot.
prevent_restart() {
    ! systemctl cat kubelet >/dev/null 2>&1 || systemctl disable --quiet kubelet
}

# answers CERTIFICATE PORT/PATH
answers() {
    for host in "$address" 127.0.0.1; do
        ! curl -fsk --http1.1 --noproxy '*' --max-time 5 -o /dev/null --cert "$pki/$1.crt" --key "$pki/$1.key" "https://$host:$2" || return 0
    done
    return 1
}

is_healthy() {
    case $1 in
        etcd) answers etcd/healthcheck-client 2379/health ;;
        kube-apiserver) answers apiserver-kubelet-client "$api_port/readyz" ;;
        kube-controller-manager) answers apiserver-kubelet-client 10257/healthz ;;
        kube-scheduler) answers apiserver-kubelet-client 10259/healthz ;;
    esac
}

# fail_with_log COMPONENT CAUSE
fail_with_log() {
    newest=$(find /var/log/pods/kube-system_"$1-$kube_name"_*/"$1" -name '*.log' -size +0 -printf '%T@ %p\n' 2>/dev/null | sort -rn | head -n 1)
    [ -n "$newest" ] || fail_with_journal "$2"
    tail -n 15 "${newest#* }" | cut -d ' ' -f 4- | cut -c -500 >&2
    fail "$2"
}

await_kubelet() {
    former_exits=$(systemctl show kubelet -p NRestarts --value)
    until is_listening 10250; do
        [ "$(systemctl show kubelet -p NRestarts --value)" -lt $((former_exits + 3)) ] || fail_with_journal "the kubelet keeps exiting"
        [ $(($(date +%s) - began)) -lt "$patience" ] || fail_with_journal "the kubelet was not ready after $patience s"
        sleep 0.2
    done
}

await_component() {
    seen=$(containers_of "$1")
    attempts=0
    until is_healthy "$1"; do
        for id in $(containers_of "$1"); do
            case $seen in *"$id"*) ;; *) seen="$seen $id" attempts=$((attempts + 1)) ;; esac
        done
        # A container that was only just made is not running yet either.
        [ $attempts -lt 2 ] || [ -n "$(running "$1")" ] || { sleep 3 && [ -n "$(running "$1")" ]; } || fail_with_log "$1" "$1 keeps exiting"
        [ $(($(date +%s) - began)) -lt "$patience" ] || fail_with_log "$1" "$1 was not ready after $patience s"
        sleep 0.5
    done
}

# Returns once the kubelet and the control plane are ready. Prints the time from which heartbeats are new.
start_service() {
    relocate "$command_file"
    systemctl daemon-reload
    start_containerd
    start_proxy
    systemctl enable --quiet kubelet
    began=$(date +%s)
    if systemctl is-active --quiet kubelet; then
        print_start
    else
        date -u +since:%Y-%m-%dT%H:%M:%S.%NZ
        systemctl restart kubelet
    fi
    # From here on it only watches.
    exec 8>&-
    await_kubelet
    [ "$role" != server ] || for component in $components; do await_component "$component"; done
}

write_files() {
    mkdir -p "$applied"
    (umask 022 && mkdir -p "$manifests" "$etc/patches")
    write_extras restart
    write_extras live
    activate_files
    activate_vip
    order_after_tailnet
    # After a restart, an operation of their own sees the node healthy with them.
    [ "${restarts:-}" = true ] || note_extras live
    put "$own/kubelet.env" 644 "KUBELET_ADDRESS_ARGS=$address_flag
"
    write_init_file
}

write_init_file() {
    [ "$role" != server ] || put "$init_file" 600 "$init_config
---
$cluster_config
---
$kube_proxy_config
"
}

# generate_manifests FOLDER
generate_manifests() {
    for phase in "control-plane all" "etcd local"; do
        # shellcheck disable=SC2086
        log=$(export KUBEADM_INIT_DRYRUN_DIR="$1" && run_kubeadm init phase $phase --config "$init_file" --dry-run 2>&1) ||
            { echo "$log" | tail -n 15 >&2 && fail "kubeadm does not take the configuration; check [kubeadm] and \`args\`"; }
    done
    # etcd cannot go back, and a later patch release may have been chosen on purpose.
    present=$(tag_in "$manifests/etcd.yaml")
    if [ -n "$present" ] && is_later "$present" "$(tag_in "$1/etcd.yaml")"; then
        sed -i "s|^\( *image: .*/etcd\):.*|\1:$(image_in "$manifests/etcd.yaml" | sed 's|.*/etcd:||')|" "$1/etcd.yaml"
    fi
}

# prepare_switch COMPONENT...: does all that can fail while they still run.
prepare_switch() {
    for name; do
        [ -s "$drafts/$name.yaml" ] || fail "kubeadm wrote no manifest for $name"
        image=$(image_in "$drafts/$name.yaml")
        image_named "$image" >/dev/null || run_kubeadm config images pull --config "$init_file" || image_named "$image" >/dev/null ||
            fail "$image cannot be pulled; check [kubeadm] and [registries]"
    done
    # The plan has a snapshot before a new release of Kubernetes, but a patch can change etcd's alone.
    if [ "${upgrades:-}" = false ] && [ "$(etcd_minor_in "$drafts/etcd.yaml")" != "$(etcd_minor_in "$manifests/etcd.yaml")" ] && is_healthy etcd; then
        (save_snapshot pre-etcd-upgrade) >&2
    fi
}

# without_initial_peers MANIFEST: etcd reads its first peers only until it has data.
without_initial_peers() {
    grep -sv -e '--initial-cluster=' "$1" || true
}

# switch_control_plane all|changed|if-changed: puts the manifests that the settings give in place, and stops the kubelet with
# the components for which they or `stale_files` differ. With if-changed, nothing stops unless a manifest differs.
switch_control_plane() {
    stopping=
    if [ "$role" = server ]; then
        drafts=$(mktemp -d "$runtime/manifests.XXXXXX")
        generate_manifests "$drafts"
        for component in $components; do
            if [ "$(without_initial_peers "$drafts/$component.yaml")" != "$(without_initial_peers "$manifests/$component.yaml")" ]; then
                stopping="$stopping $component"
            elif [ "$1" = all ] || { [ "$1" = changed ] && ! is_healthy "$component"; } ||
                { [ -n "${stale_files:-}" ] && grep -qF "$stale_files" "$manifests/$component.yaml"; }; then
                stopping="$stopping $component"
            fi
        done
    fi
    [ "$1" != if-changed ] || [ -n "$stopping" ] || { rm -rf "${drafts:-}" && return; }
    # shellcheck disable=SC2086
    [ -z "$stopping" ] || prepare_switch $stopping
    # shellcheck disable=SC2086
    stop_components $stopping
    for component in $stopping; do
        put "$manifests/$component.yaml" 600 "$(cat "$drafts/$component.yaml")
"
    done
    rm -rf "${drafts:-}"
}

create_keys() {
    [ "$role" != server ] || [ -z "$key_file" ] || [ -e "$pki/encryption.json" ] || put "$pki/encryption.json" 600 "$key_file"
}

# The API server stops first, so that the file never tells of a key that the running one lacks.
replace_keys() {
    # What an earlier restart kept for its rollback may be from before encryption.
    rm -rf "$former"
    stop_components kube-apiserver
    (put "$pki/encryption.json" 600 "$key_file" && sync "$pki") || { start_service >/dev/null && exit 1; }
    start_service
}

# point_at KUBECONFIG HOST:PORT: every API server's certificate holds the name "kubernetes".
point_at() {
    [ ! -e "$1" ] || [ "$(server_in "$1")" = "$2" ] ||
        put "$1" 600 "$(sed "/^ *tls-server-name:/d; s|^\( *\)server: .*|\1server: https://$2\n\1tls-server-name: kubernetes|" "$1")
"
}

# A server's kubelet may talk to its own API server.
point_kubeconfigs() {
    [ "$role,$(server_in "$etc/kubelet.conf")" = "server,$address:$api_port" ] || point_at "$etc/kubelet.conf" 127.0.0.1:6444
    point_at "$etc/admin.conf" "$endpoint"
    point_at "$etc/super-admin.conf" "$endpoint"
}

# Joins and upgrades read the cluster's settings from there.
upload_config() {
    run_kubeadm init phase upload-config kubeadm --config "$init_file" || fail "kubeadm cannot store its configuration in the cluster"
}

# Notes what the node now runs with.
mark_applied() {
    if [ "$role" = server ]; then
        write_init_file
        if [ -d "$former" ]; then
            upload_config
            # While the servers' releases differ, the last of them to be upgraded sees to this.
            if [ "$servers_match" = true ] && addons_are_outdated; then
                update_addons
            fi
        fi
        { [ -d "$former" ] && [ "$servers_match" != true ]; } || put "$applied/addons" 600 "$addons"
    fi
    note_extras restart
    note_settings
    if [ -e "$ours/imported" ] && [ -d "$former" ]; then
        rm -rf "$former$bin" "$originals"
        mv "$former" "$originals"
    fi
    rm -rf "${ours:?}/releases" "$former" "$ours/imported" "$ours/kubeadm-ran" "$init_file"
}

note_settings() {
    put "$applied/bound.json" 600 "$bound"
    put "$applied/binary" 600 "$(binary_stamp) $(version_of "$binary")
"
    [ "$role" != server ] || put "$applied/manifests" 600 "$(manifest_sums)
"
}

note_adopted() {
    mkdir -p "$copies" "$replaced"
    each_extra restart note_extra
    note_settings
    put "$applied/addons" 600 "$addons"
    put "$applied/containerd" 600 "$(cksum "$containerd_file" 2>/dev/null || true)"
}

# Puts back each file that `remember` kept. Sets `changed` if there was one.
roll_back() {
    changed=
    [ "$may_downgrade" = true ] && [ -s "$former/paths" ] || return 0
    # Nor can etcd go back across a minor version of its own.
    [ "$(etcd_minor_in "$former$manifests/etcd.yaml")" = "$(etcd_minor_in "$manifests/etcd.yaml")" ] || return 0
    systemctl stop kubelet
    [ ! -e "$ours/imported" ] || systemctl disable --quiet --now clusterplan-proxy 2>/dev/null || true
    while IFS= read -r path; do
        if [ -e "$former$path" ] || [ -L "$former$path" ]; then
            cp -a "$former$path" "${path%/*}/.former-draft"
            mv -f "${path%/*}/.former-draft" "$path"
        else
            rm -f "$path"
        fi
    done <"$former/paths"
    each_copy restart forget_unapplied
    rm -rf "$former"
    systemctl daemon-reload
    changed=yes
}

forget_unapplied() {
    [ "$mode" != none ] || rm -f "$copy" "$replaced/${copy##*/}"
}

before_uninstall() {
    prevent_restart
    stop_timer
    systemctl disable --quiet --now clusterplan-proxy 2>/dev/null || true
}
