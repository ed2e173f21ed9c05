# shellcheck shell=sh disable=SC2154,SC2034
etc=/etc/kubernetes
pki=$etc/pki
manifests=$etc/manifests
own=$etc/clusterplan
containerd_file=/etc/containerd/config.toml

# recorded NAME: sets `value` to that of a setting that the node is bound to, or empties it.
recorded() {
    value=
    case $record in *"\"$1\":{"*) value=${record#*"\"$1\":{"} && value=${value#*'"value":"'} && value=${value%%\"*} ;; esac
}

# flag_in COMPONENT FLAG
flag_in() {
    sed -n "s/^ *- --$2=//p" "$manifests/$1.yaml" 2>/dev/null | tail -n 1
}

# root_in FILE: the folder that a configuration of containerd's names for its data.
root_in() {
    sed -n "/^ *\[/q; s/^ *root *= *['\"]\([^'\"]*\).*/\1/p" "$1" 2>/dev/null || true
}

# A node keeps the folder and the listener that it was started with, whatever the cluster file says by now.
read_layout() {
    own_dir=${data_dir:-} api_port='' bind_address='' record=''
    if [ -e "$applied/bound.json" ]; then
        read -r record <"$applied/bound.json" || true
        recorded data_dir && own_dir=$value
        recorded api_port && api_port=$value
        recorded bind_address && bind_address=$value
    elif [ -e $etc/kubelet.conf ]; then
        # Another tool set it up. An agent has only containerd's folder to tell by.
        api_port=$(flag_in kube-apiserver secure-port) bind_address=$(flag_in kube-apiserver bind-address)
        entry=containerd value=$(root_in $containerd_file) own_dir=''
        [ ! -e $manifests/etcd.yaml ] || entry=etcd value=$(flag_in etcd data-dir)
        value=${value%/}
        case $value in "/var/lib/$entry") ;; /?*/"$entry") own_dir=${value%/*} ;; esac
    fi
    data=${own_dir:-/var/lib}/etcd api_port=${api_port:-6443}
}

read_layout
data_disk=${own_dir:-/var/lib/containerd}
# The entries of the declared folder that would go with the node, but for those that it uses already.
[ -z "${data_dir:-}" ] || [ "$(root_in $containerd_file)" = "$data_dir/containerd" ] || data_entries=containerd
[ "${data_dir:-}" = "$own_dir" ] || data_entries="etcd ${data_entries:-}"
snapshots=$kept
selinux_policy=
more_signs="$manifests/kube-apiserver.yaml $data/member $data/default/member"
[ -z "$own_dir" ] || more_signs="$more_signs /var/lib/etcd/member"
service=kubelet
command_file=/etc/systemd/system/kubelet.service.d/90-clusterplan.conf
proxy_config=/etc/haproxy/clusterplan.cfg
client_certificate=/var/lib/kubelet/pki/kubelet-client-current.pem
components="etcd kube-apiserver kube-controller-manager kube-scheduler"
# What a new server, or a restored one, cannot make for itself.
shared_keys="ca.crt ca.key sa.pub sa.key front-proxy-ca.crt front-proxy-ca.key etcd/ca.crt etcd/ca.key"
[ ! -e $pki/encryption.json ] || shared_keys="$shared_keys encryption.json"
# Until its first restart, an adopted node runs the kubelet that it came with.
choose_bin kubelet
[ "$bin" != /opt/bin ] || PATH=$bin:$PATH
binary=$(command -v kubelet) || binary=$bin/kubelet

add_repositories() {
    :
}

# version_of KUBELET
version_of() {
    "$1" --version 2>/dev/null </dev/null | sed -n 's/^Kubernetes //p'
}

# image_in MANIFEST: the component's own, since a patch may have added containers.
image_in() {
    sed -n "s|^ *image: \(.*/$(basename "$1" .yaml)[:@].*\)|\1|p" "$1" 2>/dev/null | head -n 1
}

# tag_of IMAGE
tag_of() {
    echo "$1" | sed 's/@.*//; s/.*://'
}

# tag_in MANIFEST
tag_in() {
    tag_of "$(image_in "$1")"
}

# etcd_minor_in MANIFEST
etcd_minor_in() {
    tag_in "$1" | sed 's/^v//' | cut -d . -f -2
}

# is_later TAG OTHER: by the releases that they name.
is_later() {
    set -- "${1#v}" "${2#v}"
    [ "$(printf '%s\n' "${1%%-*}" "${2%%-*}" | sort -V | tail -n 1)" != "${2%%-*}" ]
}

# image_named IMAGE: containerd's name for it, which has the digest or the tag and not both. Fails if it has none.
image_named() {
    case $1 in *@*) set -- "@${1#*@}" ;; esac
    ctr -n k8s.io images ls -q | grep -F "$1" | head -n 1 | grep .
}

# server_in KUBECONFIG
server_in() {
    sed -n 's|^ *server: https://||p' "$1" 2>/dev/null | head -n 1
}

# is_listening PORT
is_listening() {
    grep -qs ":$(printf %04X "$1") [0-9A-F:]* 0A " /proc/net/tcp /proc/net/tcp6
}

manifest_sums() {
    (cd $manifests 2>/dev/null && sha256sum etcd.yaml kube-apiserver.yaml kube-controller-manager.yaml kube-scheduler.yaml 2>/dev/null) || true
}

foreign_stamp() {
    { manifest_sums && systemctl cat kubelet && show /var/lib/kubelet/config.yaml /etc/default/kubelet /etc/sysconfig/kubelet; } 2>/dev/null |
        sha256sum | cut -c -64
}

# run_kubeadm ARGUMENT...: what it prints goes to the log.
run_kubeadm() {
    (umask 022 && exec "${kubeadm:-kubeadm}" "$@") >&2 </dev/null
}

# with_etcd_tools IMAGE FUNCTION: calls it with `tools` set to the folder of the image's programs, which are static.
with_etcd_tools() (
    image=$(image_named "$1") || fail "containerd lacks the image $1"
    snapshotter=$(containerd config dump 2>/dev/null | sed -n "s/^ *snapshotter = ['\"]\([a-z-][a-z-]*\).*/\1/p" | head -n 1)
    export CONTAINERD_NAMESPACE=k8s.io CONTAINERD_SNAPSHOTTER="${snapshotter:-overlayfs}"
    mkdir -p "$runtime"
    mounted=$(mktemp -d "$runtime/etcd.XXXXXX")
    trap 'cd /; ctr images unmount --rm "$mounted" >/dev/null 2>&1; rmdir "$mounted"' EXIT
    ctr images mount "$image" "$mounted" >/dev/null
    tools=$mounted/usr/local/bin
    "$2"
)
