# shellcheck shell=sh disable=SC2154,SC2034
# A need is a line such as "package htop" or "sysctl vm.swappiness 10".
settings=$ours/settings
reboot_flag=/run/clusterplan-awaits-reboot
sleep_targets="sleep.target suspend.target hibernate.target hybrid-sleep.target"
lid_file=/etc/systemd/logind.conf.d/clusterplan.conf

manager=
for candidate in zypper dnf apt-get; do
    ! has $candidate || manager=$candidate
done
[ ! -e /run/ostree-booted ] || manager=rpm-ostree

# each_need LINES FUNCTION: calls FUNCTION KIND NAME VALUE for each line.
each_need() {
    while read -r kind name value <&3; do
        [ -z "$kind" ] || "$2" "$kind" "$name" "$value"
    done 3<<END
$1
END
}

# package_name KIND NAME
package_name() {
    case $1,$2,$manager in
    package,*) echo "$2" ;;
    *,iscsi,apt-get | *,iscsi,zypper) echo open-iscsi ;;
    *,iscsi,*) echo iscsi-initiator-utils ;;
    *,nfs,apt-get) echo nfs-common ;;
    *,nfs,zypper) echo nfs-client ;;
    *,nfs,*) echo nfs-utils ;;
    *,docker,apt-get) echo docker.io ;;
    *,docker,zypper) echo docker ;;
    *,docker,*) echo moby-engine ;;
    esac
}

is_installed() {
    if [ "$manager" = apt-get ]; then
        dpkg-query -W -f '${db:Status-Status}\n' "$1" 2>/dev/null | grep -qx installed
    else
        { rpm -q --whatprovides "$1" || rpm -q "$1"; } >/dev/null 2>&1
    fi
}

is_loaded() {
    [ -d "/sys/module/$1" ] || grep -qs "/$(echo "$1" | sed 's/_/[-_]/g')\.ko" "/lib/modules/$(uname -r)/modules.builtin"
}

sysctl_file() {
    echo "/proc/sys/$1" | tr . /
}

selinux_is_on() {
    has getenforce && [ "$(getenforce)" != Disabled ]
}

is_met() {
    case $1,$2 in
    software,docker) has dockerd ;;
    package,* | software,*) is_installed "$(package_name "$1" "$2")" ;;
    service,*) systemctl is-active --quiet "$2" && systemctl is-enabled --quiet "$2" ;;
    module,*) is_loaded "$2" && grep -qsxF "$2" /etc/modules-load.d/clusterplan.conf ;;
    sysctl,*) [ "$(tr -s '\t' ' ' 2>/dev/null <"$(sysctl_file "$2")")" = "$3" ] && grep -qsxF "$2 = $3" /etc/sysctl.d/90-clusterplan.conf ;;
    keep-awake,) [ "$(readlink /etc/systemd/system/sleep.target)" = /dev/null ] ;;
    permissive-selinux,) ! selinux_is_on || { [ "$(getenforce)" = Permissive ] && ! grep -qs '^SELINUX=enforcing' /etc/selinux/config; } ;;
    tailnet,) tailscale status --json 2>/dev/null | grep -q '"BackendState": *"Running"' ;;
    tailnet-routes,) grep -qsx tailnet-routes "$settings" && tailscale debug prefs 2>/dev/null | grep -q '"AdvertiseRoutes": *\[' ;;
    *) false ;;
    esac
}

report_if_met() {
    ! is_met "$@" || printf 'met:%s\n' "$1${2:+ $2}${3:+ $3}"
}
