# shellcheck shell=sh disable=SC2034,SC2154
# Puts a node's settings and release to use. Whatever it changes is first kept in `former`, for a rollback.

# remember PATH...: an unfinished restart has already kept the version that worked.
remember() {
    mkdir -p "$former"
    for path; do
        ! grep -qsxF "$path" "$former/paths" || continue
        [ ! -e "$path" ] && [ ! -L "$path" ] || { mkdir -p "$former${path%/*}" && cp -a "$path" "$former$path"; } ||
            fail "cannot keep a copy of $path; is the host's disk full?"
        echo "$path" >>"$former/paths"
    done
}

remember_extra() {
    remember "$file"
}

# A component reads a file that its manifest names only when it starts.
note_if_stale() {
    if printf %s "$text" | cmp -s - "$file" && [ "$(tail -n +2 "$copy" 2>/dev/null)" = "$(printf %s "$text")" ]; then return; fi
    stale_files="${stale_files:+$stale_files
}$file"
}

remember_all() {
    each_extra restart remember_extra
    each_copy restart remember_extra
    remember "$containerd_file" "$own/kubelet.env" "$etc/kubelet.conf.d/40-runtime.conf" "$etc/kubelet.conf" \
        /var/lib/kubelet/config.yaml /var/lib/kubelet/kubeadm-flags.env
    if [ -d "$release" ] || [ -e "$ours/imported" ]; then
        remember "$bin/kubeadm" "$bin/kubectl" "$bin/kubelet"
    fi
    [ "$role" = server ] || return 0
    for component in $components; do remember "$manifests/$component.yaml"; done
    remember "$pki/apiserver.crt" "$pki/apiserver.key" "$etc/admin.conf" "$etc/super-admin.conf"
    # Keys that exist must not be rolled back: Secrets may have been stored under a later one.
    [ -e "$pki/encryption.json" ] || [ -z "$key_file" ] || remember "$pki/encryption.json"
}

# kubeadm makes a certificate only where there is none, and renews one with the names that it had.
renew_certificates() {
    if [ "$role" = server ]; then
        [ "$new_certificates,$upgrades" = false,false ] || run_kubeadm certs renew all --config "$init_file" ||
            fail "kubeadm cannot renew the certificates"
        rm -f "$pki/apiserver.crt" "$pki/apiserver.key"
        run_kubeadm init phase certs apiserver --config "$init_file" || fail "kubeadm cannot make the API's certificate"
    fi
}

# The kubelet is stopped. It asks for a new certificate with the credential that it is given here.
renew_kubelet_certificate() {
    remember "$client_certificate" "$etc/bootstrap-kubelet.conf"
    rm -f "$client_certificate" "$etc/kubelet.conf" /var/lib/kubelet/pki/kubelet.crt /var/lib/kubelet/pki/kubelet.key
    if [ "$role" = server ]; then
        run_kubeadm init phase kubeconfig kubelet --config "$init_file" || fail "kubeadm cannot make the kubelet's credential"
        mv "$etc/kubelet.conf" "$etc/bootstrap-kubelet.conf"
    else
        put "$etc/bootstrap-kubelet.conf" 600 "$bootstrap_kubeconfig"
    fi
}

upgrade() {
    put "$runtime/upgrade.json" 600 "$upgrade_config"
    if [ "$role" = server ]; then
        # A server that is down is first brought up, since kubeadm upgrades only one that answers.
        is_healthy kube-apiserver || { switch_control_plane all && (start_service >/dev/null); }
        upload_config
    fi
    if [ "$is_first" = true ]; then
        run_kubeadm upgrade apply --config "$runtime/upgrade.json" --yes
    else
        run_kubeadm upgrade node --config "$runtime/upgrade.json"
    fi || fail "kubeadm could not upgrade the node"
}

switch_over() {
    stale_files=
    each_extra restart note_if_stale
    write_files
    create_keys
    configure_containerd
    install_network_plugins
    import_images
    [ -e "$proxy_config" ] || write_proxy
    start_proxy
    point_kubeconfigs
    renew_certificates
    [ "$upgrades" != true ] || upgrade
    install_programs
    # A new kubelet may replace every static pod at a moment of its own choosing.
    [ "$new_certificates,$upgrades" = false,false ] && scope=changed || scope=all
    switch_control_plane "$scope"
    [ "$new_certificates" != true ] || renew_kubelet_certificate
    start_service
    [ "$new_certificates" != true ] || await_kubelet_certificate
}

await_kubelet_certificate() {
    until [ -e "$client_certificate" ]; do
        [ $(($(date +%s) - began)) -lt "$patience" ] || fail_with_journal "the kubelet got no new certificate"
        sleep 0.5
    done
    rm -f "$etc/bootstrap-kubelet.conf"
}

restarts=true
guard
rm -f "$rolled_back"
find_release
remember_all
or_roll_back switch_over
