# shellcheck shell=sh disable=SC2154,SC2034
# Begins every script. Variables that are not set here come from clusterplan.
set -eu
umask 077
export LC_ALL=C PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/opt/bin
ours=/var/lib/clusterplan
applied=$ours/applied
runtime=/run/clusterplan
newline='
'
to_show=

fail() {
    printf '\nclusterplan: %s\n' "$1" >&2
    exit 1
}

has() {
    command -v "$1" >/dev/null 2>&1
}

# tag KEY: reports each line of standard input under KEY.
tag() {
    while IFS= read -r line || [ -n "$line" ]; do printf '%s:%s\n' "$1" "$line"; done
}

# show FILE...: reports each line of each file that exists, under its path.
show() {
    grep -a -s -H '' "$@" || true
}

# show_later FILE...: as `show`, but only at `end_report`, which starts one process for all files.
show_later() {
    for later in "$@"; do
        case $newline$to_show in *"$newline$later$newline"*) ;; *) to_show=$to_show$later$newline ;; esac
    done
}

end_report() {
    set -f
    IFS=$newline
    # shellcheck disable=SC2086
    show $to_show
    echo end:yes
}

# A cloned VM keeps its machine-id, but gets a new product UUID.
machine_id() {
    sum=$(cat /etc/machine-id /sys/class/dmi/id/product_uuid 2>/dev/null | sha256sum)
    printf '%.32s' "$sum"
}

# nearest PATH: sets `place` to it, or to the deepest folder above it that exists.
nearest() {
    place=$1
    while [ -n "$place" ] && [ ! -e "$place" ]; do place=${place%/*}; done
    place=${place:-/}
}

# choose_bin PROGRAM: sets `bin` to the folder for programs. A node keeps the one that it has.
choose_bin() {
    bin=/usr/local/bin
    nearest $bin
    if [ ! -e "$bin/$1" ] && [ ! -w "$place" ] || [ -e "$ours/in-opt" ]; then bin=/opt/bin; fi
}

# flush FILE. Without -d, the sync of Ubuntu's Rust coreutils flushes every disk.
flush() {
    sync -d "$1"
}

# put FILE MODE TEXT: replaces the file whole or not at all. Sets `changed` if it differed.
put() {
    [ -d "${1%/*}" ] || (umask 022 && mkdir -p "${1%/*}")
    # Hidden, because the kubelet reads every other file in some folders.
    draft=${1%/*}/.${1##*/}.draft-$$
    [ -w "${1%/*}/" ] || fail "cannot write $1, because its folder is read-only"
    printf %s "$3" >"$draft" || { rm -f "$draft" && fail "cannot write $1; is the host's disk full?"; }
    chmod "$2" "$draft"
    # shellcheck disable=SC2034
    cmp -s "$draft" "$1" || changed=yes
    flush "$draft"
    mv -f "$draft" "$1"
}

# Sends this script's requests through the proxy: that of `proxy_variables` or, if that is unset, the one that the node runs with.
use_proxy() {
    while IFS= read -r line; do
        [ -z "$line" ] || export "${line?}"
    done <<END
${proxy_variables-$(cat /etc/default/clusterplan-http-proxy 2>/dev/null || true)}
END
}

# Whether a later holder of the cluster's lock has been here.
is_fenced_off() {
    [ -e "$runtime/fence" ] && [ "$(cat "$runtime/fence")" != "$lease" ]
}

# Shuts out the lock's former holders, and waits for what they began.
take_over() {
    # Another cluster's host is fenced by that cluster's runs.
    [ ! -e "$ours/marker.json" ] || grep -qF "\"cluster\":\"$cluster\"" "$ours/marker.json" || return 0
    mkdir -p "$runtime"
    put "$runtime/fence" 600 "$lease"
    flock -w 900 "$runtime/work" true || fail "a command of an earlier run is still at work on the host"
}

# Until the script ends, or closes descriptor 8, the next holder waits.
hold_lease() {
    mkdir -p "$runtime"
    exec 8>>"$runtime/work"
    flock -s 8
    ! is_fenced_off || fail "the cluster's lock was lost to another run"
}

is_planned_machine() {
    [ "$(machine_id)" = "$machine" ] || fail "another machine answers at this address than was planned for; plan again"
}

# Stops unless this is the machine that was planned for, and it is free or already this node's.
guard() {
    hold_lease
    is_planned_machine
    if [ -e "$ours/marker.json" ]; then
        grep -qF "\"cluster\":\"$cluster\"" "$ours/marker.json" || fail "the host now belongs to another cluster"
        grep -qF "\"name\":\"$node\"" "$ours/marker.json" && return
        grep -qF '"node":null' "$ours/marker.json" || fail "the host is now another node"
    fi
    [ -z "$(occupants)" ] || fail "the host now has a Kubernetes that clusterplan did not install"
}

claim() {
    guard
    mkdir -p "$ours"
    [ -e "$ours/marker.json" ] || put "$ours/marker.json" 600 "$prepared_marker"
}

# node_address FAMILY: the interface and the address at which other nodes reach this one, chosen as Kubernetes does.
node_address() {
    for address in $node_ips; do
        case $1,$address in
            6,*:* | 4,*.*)
                ip -o addr show to "$address" 2>/dev/null | {
                    read -r _ found _ || true
                    echo "${found:--} $address"
                }
                return
                ;;
        esac
    done
    found=$interface
    for route_family in "$1" 4; do
        [ -z "$found" ] || break
        found=$(ip "-$route_family" route show default 2>/dev/null) || true
        found=${found#* dev }
        found=${found%%[[:space:]]*}
    done
    [ -n "$found" ] || return 0
    ip -o "-$1" addr show dev "$found" scope global 2>/dev/null | {
        read -r _ _ _ address _ || true
        [ "$address" != "${vip:-}/32" ] || read -r _ _ _ address _ || true
        echo "$found ${address%/*}"
    }
}

# Prints each sign of a Kubernetes on this host. PATH proves nothing either way.
occupants() {
    k3s=/var/lib/rancher/k3s
    for sign in /usr/local/bin/k3s /opt/bin/k3s /usr/bin/k3s /usr/local/sbin/k3s /usr/sbin/k3s \
        /etc/systemd/system/k3s*.service /usr/lib/systemd/system/k3s*.service /etc/rancher/k3s/config.yaml \
        $k3s/server/db/etcd/member $k3s/server/db/state.db $k3s/agent/kubelet.kubeconfig /var/lib/rancher/rke2/agent \
        /etc/kubernetes/kubelet.conf ${more_signs:-}; do
        [ ! -e "$sign" ] || echo "$sign"
    done
}

binary_stamp() {
    stat -c '%i-%s-%Y' "$binary" 2>/dev/null || true
}

# Starting `binary` to ask its version is slow, so the answer is kept for as long as the file is the same.
installed_version() {
    if { read -r stamp number <"$applied/binary"; } 2>/dev/null && [ "$stamp" = "$(binary_stamp)" ]; then
        echo "$number"
    else
        version_of "$binary"
    fi
}

# systemd applies these over the unit of $service, whoever wrote them.
report_drop_ins() {
    for file in "/etc/systemd/system/$service.service.d"/*.conf; do
        case $file in */9[05]-clusterplan*.conf) ;; *) [ ! -e "$file" ] || echo "service-drop-in:$file" ;; esac
    done
}
