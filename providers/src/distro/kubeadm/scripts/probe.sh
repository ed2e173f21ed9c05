# shellcheck shell=sh disable=SC2154
# Reports on kubeadm's node, and changes nothing. It follows facts.sh.

# lacks PROGRAM APT DNF ZYPPER: names the package that has the program, if that is missing.
lacks() {
    has "$1" || case $manager in
        apt-get) echo "need:package $2" ;;
        dnf | rpm-ostree) echo "need:package $3" ;;
        zypper) echo "need:package $4" ;;
        *) echo "obstacle:it has no $1, and no package manager that clusterplan knows; install it" ;;
    esac
}

report_needs() {
    # Red Hat's own repositories have no containerd. Docker's has it, with runc inside.
    grep -qs '^ID=fedora' /etc/os-release && rpm=containerd || rpm=containerd.io
    lacks containerd containerd "$rpm" containerd
    [ "$manager,$rpm" = dnf,containerd.io ] || lacks runc runc runc runc
    lacks ctr containerd "$rpm" containerd-ctr
    lacks haproxy haproxy haproxy haproxy
    lacks curl curl curl curl
    lacks tar tar tar tar
    lacks conntrack conntrack conntrack-tools conntrack-tools
    lacks iptables iptables iptables iptables
    for folder in /opt/cni/bin /usr/lib/cni /usr/libexec/cni ''; do
        [ ! -x "$folder/loopback" ] || break
    done
    [ -n "$folder" ] || lacks cni-plugins containernetworking-plugins containernetworking-plugins cni-plugins

    kernel="module overlay
module br_netfilter
sysctl net.ipv4.ip_forward 1
sysctl net.bridge.bridge-nf-call-iptables 1"
    case $families in *6*) kernel="$kernel
sysctl net.ipv6.conf.all.forwarding 1
sysctl net.bridge.bridge-nf-call-ip6tables 1" ;; esac
    echo "$kernel" | tag need
    each_need "$kernel" report_if_met
}

report_node() {
    systemctl show kubelet -p ActiveState -p UnitFileState | tag service
    echo "binary:$(installed_version)"
    echo "endpoint:$(server_in "$etc/admin.conf")"
    printf '%s\n' "api-port:$api_port" "bind-address:$bind_address" "data-dir:$own_dir"
    [ ! -d "$data/member/wal" ] || echo etcd-data:yes
    if [ -e "$manifests/kube-apiserver.yaml" ]; then
        echo "control-plane:$(tag_in "$manifests/kube-apiserver.yaml")"
        echo "etcd:$(tag_in "$manifests/etcd.yaml")"
        sed -n 's/^ *- --encryption-provider-config=//p' "$manifests/kube-apiserver.yaml" | tag encryption
        { is_listening "$api_port" && is_listening 2379; } || echo control-plane-down:yes
        set -- "$pki/apiserver.crt" "$pki/apiserver-kubelet-client.crt" "$pki/apiserver-etcd-client.crt" "$pki/etcd/server.crt"
        printf 'certificate:%s\n' "$@"
        show_later "$@" "$etc/admin.conf" "$pki/etcd/ca.crt" "$pki/apiserver-etcd-client.key" "$pki/encryption.json"
    fi
    echo "kubelet-certificate:$client_certificate"
    # The file holds its key too.
    sed -n '/BEGIN CERT/,/END CERT/p' "$client_certificate" 2>/dev/null | tag "$client_certificate"
}

report_ours() {
    each_copy any report_extra
    show_later "$applied/binary" "$applied/bound.json" "$ours/protect" "$ours/imported"
    if [ -e "$ours/imported" ]; then
        echo "foreign-stamp:$(foreign_stamp)"
        return
    fi
    report_drop_ins
    systemctl show containerd clusterplan-proxy -p ActiveState | grep . | tag helper
    [ ! -e "$proxy_config" ] || { echo proxy:yes && sed -n 's/^ *server [^ ]* //p' "$proxy_config" | tag proxy-server; }
    # Manifests that an unfinished restart wrote are no edit.
    if [ -e "$applied/manifests" ] && [ ! -d "$ours/former" ]; then
        manifest_sums | grep -vxF -f - "$applied/manifests" | tag edited
    fi
}

report_foreign() {
    echo "foreign-stamp:$(foreign_stamp)"
    show "$pki/ca.crt"
    for program in kubeadm kubectl; do has $program || echo "lacks:$program"; done
    [ ! -e "$manifests/kube-apiserver.yaml" ] || [ -e "$pki/ca.key" ] || echo external-ca:yes
    pid=$(systemctl show kubelet -p MainPID --value)
    {
        tr '\0' '\n' <"/proc/$pid/cmdline" | sed -n 's/^--container-runtime-endpoint=//p'
        sed -n 's/^containerRuntimeEndpoint: *//p' /var/lib/kubelet/config.yaml
    } 2>/dev/null | tr -d '"' | grep . | tag runtime
}

report_needs
for release in "$ours"/releases/v*; do
    [ ! -d "$release" ] || echo "staged:${release##*/}"
done
list_snapshots
if $is_node; then
    report_node
    report_ours
else
    occupants | tag occupant
    ! has containerd || echo "containerd:$(containerd --version)"
    if [ "$imports" = true ] && [ -e "$etc/kubelet.conf" ]; then
        report_node
        report_foreign
    fi
fi
end_report
