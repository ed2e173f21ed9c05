# shellcheck shell=sh disable=SC2154
# CoreDNS and kube-proxy, which belong to the cluster. Any server updates them, once all run the same release.

run_kubectl() {
    kubectl --kubeconfig "$etc/admin.conf" --namespace kube-system --request-timeout 60s "$@" </dev/null
}

has_kube_proxy() {
    case $enabled_addons in *kube-proxy*) ;; *) return 1 ;; esac
}

# in_kube_proxy FIELD: of its pods' template.
in_kube_proxy() {
    run_kubectl get daemonset kube-proxy --ignore-not-found --output "jsonpath={.spec.template.$1}" || fail "cannot read kube-proxy's DaemonSet"
}

addons_digest() {
    echo "$addons $version" | sha256sum | cut -c -16
}

update_addons() {
    # Another server may have seen to it.
    ! has_kube_proxy || [ "$(in_kube_proxy metadata.annotations.clusterplan-settings)" != "$(addons_digest)" ] || return 0
    for addon in $enabled_addons; do
        run_kubeadm init phase addon "$addon" --config "$init_file" || fail "kubeadm cannot update $addon"
    done
    # kube-proxy reads its configuration only when it starts.
    ! has_kube_proxy || run_kubectl patch daemonset kube-proxy \
        --patch "{\"spec\": {\"template\": {\"metadata\": {\"annotations\": {\"clusterplan-settings\": \"$(addons_digest)\"}}}}}" >&2 ||
        fail "cannot restart kube-proxy"
}

# Whether this restart has brought the server another release, or other settings for them.
addons_are_outdated() {
    [ "$(cat "$applied/addons" 2>/dev/null)" != "$addons" ] || ! grep -qs " $version\$" "$applied/binary"
}

catch_up_addons() {
    has_kube_proxy || return 0
    image=$(in_kube_proxy 'spec.containers[0].image')
    [ -n "$image" ] && is_later "$version" "$(tag_of "$image")" || return 0
    write_init_file
    update_addons
    rm -f "$init_file"
}
