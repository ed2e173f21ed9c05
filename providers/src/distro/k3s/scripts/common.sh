# shellcheck shell=sh disable=SC2154,SC2034
data=/var/lib/rancher/k3s
etc=/etc/rancher/k3s
choose_bin k3s
binary=$bin/k3s
join_file=$etc/config.yaml.d/50-clusterplan-join.yaml
selinux_policy=k3s-selinux
data_disk=$data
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

foreign_stamp() {
    settings_files | while IFS= read -r file; do show "$file"; done | sha256sum | cut -c -64
}

# The one that K3s's install script would add.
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
