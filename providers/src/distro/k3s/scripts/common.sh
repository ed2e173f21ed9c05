# shellcheck shell=sh disable=SC2154,SC2034
default_data=/var/lib/rancher/k3s
etc=/etc/rancher/k3s

# A node keeps the folder and the listener that it was started with, whatever the cluster file says by now.
data=${data_dir:-$default_data} api_host=127.0.0.1 api_port=6443
for file in "$applied/config.yaml" "$etc/config.yaml"; do
    [ -e "$ours/marker.json" ] || break
    [ -e "$file" ] || continue
    data=$default_data
    while IFS=' "' read -r setting value _; do
        case $setting in
            data-dir:) data=$value ;;
            bind-address:) api_host=$value ;;
            https-listen-port:) api_port=$value ;;
        esac
    done <"$file"
    break
done

choose_bin k3s
binary=$bin/k3s
join_file=$etc/config.yaml.d/50-clusterplan-join.yaml
selinux_policy=k3s-selinux
data_disk=$data
# Those of the folder's entries that go with the node.
data_entries="agent server data storage"
# K3s unpacks its programs there.
program_folder=$data/data
node_ips="$node_ips $given_ips"
interface=${interface:-$given_interface}

# version_of BINARY
version_of() {
    "$1" --version 2>/dev/null </dev/null | {
        read -r _ _ number _ || true
        echo "$number"
    }
}

# The files that K3s's settings come from, in the order in which it reads them.
settings_files() {
    for file in "/etc/systemd/system/$service.service" "/etc/default/$service" "/etc/sysconfig/$service" \
        "/etc/systemd/system/$service.service.env" "$etc/config.yaml" "$etc"/config.yaml.d/*; do
        case $file in "$etc"/*.yaml | "$etc"/*.yml) ;; "$etc"/*) continue ;; esac
        [ ! -f "$file" ] || printf '%s\n' "$file"
    done
}

# The data folder of a node that another tool installed. Its settings are read in earnest later, and must agree.
foreign_data() {
    settings_files | xargs -r -d '\n' grep -hv '^[[:space:]]*#' | tr -s "[:space:]=:\"'\\\\" '\n' |
        grep -x -A 1 -e data-dir -e --data-dir -e -d -e K3S_DATA_DIR | sed -n 's|/*$||; \|^/|p' | {
        while read -r folder; do [ ! -e "$folder/agent/server-ca.crt" ] || data=$folder; done
        echo "$data"
    }
}

foreign_stamp() {
    settings_files | while IFS= read -r file; do show "$file"; done | sha256sum | cut -c -64
}

# Adds the repository of k3s-selinux that K3s's install script would add.
add_repositories() {
    case "$packages " in *" k3s-selinux "*) ;; *) return 0 ;; esac
    # shellcheck disable=SC1091
    flavour=$(. /etc/os-release && case $manager,$ID,${VERSION_ID:-} in
        zypper,sle-micro,*) echo slemicro ;;
        zypper,*) echo microos ;;
        rpm-ostree,*) echo coreos ;;
        *,8* | *,fedora,*) echo centos/8 ;;
        *) echo centos/9 ;;
        esac)
    [ "$manager" = zypper ] && folder=/etc/zypp/repos.d || folder=/etc/yum.repos.d
    [ -e "$folder/rancher-k3s-common.repo" ] || put "$folder/rancher-k3s-common.repo" 644 "[rancher-k3s-common-stable]
name=Rancher K3s Common (stable)
baseurl=https://rpm.rancher.io/k3s/stable/common/$flavour/noarch
enabled=1
gpgcheck=1
repo_gpgcheck=0
gpgkey=https://rpm.rancher.io/public.key
"
}
