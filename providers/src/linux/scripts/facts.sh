# shellcheck shell=sh disable=SC2154
# Reports on the host, and changes nothing. Starting processes is most of its time, so it starts few.
marker=
[ ! -f "$ours/marker.json" ] || while read -r line || [ -n "$line" ]; do marker=$marker$line; done <"$ours/marker.json"
case $marker in *'"identity"'*) is_node=true ;; *) is_node=false ;; esac

printf machine:
machine_id
echo
echo "architecture:$(uname -m)"
date -u +now:%Y-%m-%dT%H:%M:%SZ
for family in $families; do
    echo "address:$(node_address "$family")"
done
[ "$chooses_address" != true ] || ip -o addr show scope global | tag candidate
case $naming in
    Hostname) echo "hostname:$(uname -n)" ;;
    Fqdn) echo "hostname:$(timeout 10 hostname -f 2>/dev/null || uname -n)" ;;
esac
[ -s /etc/machine-id ] || echo "obstacle:it has no /etc/machine-id; run systemd-machine-id-setup"
[ -d /run/systemd/system ] || echo "obstacle:it does not run systemd, which clusterplan needs"
has ip || echo "obstacle:it has no ip command; install iproute2"

# containerd starts no pod where AppArmor is on and its parser is missing.
if { read -r apparmor </sys/module/apparmor/parameters/enabled; } 2>/dev/null && [ "$apparmor" = Y ] && ! has apparmor_parser; then
    case $manager in apt-get) echo "need:package apparmor" ;; zypper) echo "need:package apparmor-parser" ;; esac
fi
if [ "$manager" = apt-get ]; then
    has iptables || echo "need:package iptables"
elif [ -n "$manager" ] && [ -n "$selinux_policy" ] && selinux_is_on; then
    case $needs in *permissive-selinux*) ;; *) is_installed "$selinux_policy" || echo "need:package $selinux_policy" ;; esac
fi
# From release 10 on, Red Hat's kernel has the modules for pods' networks in another package. Only the running kernel's will do.
if [ "$manager" = dnf ] && grep -qs '^PLATFORM_ID="\{0,1\}platform:el1[0-9]' /etc/os-release && ! modinfo br_netfilter >/dev/null 2>&1; then
    is_installed "kernel-modules-extra-$(uname -r)" || echo "need:package kernel-modules-extra-$(uname -r)"
fi
[ -e /sys/fs/cgroup/cgroup.controllers ] || echo cgroup:v1
each_need "$needs" report_if_met
echo "manager:$manager"
[ ! -e "$reboot_flag" ] || echo reboot:needed
for sign in /run/reboot-required /run/reboot-needed /run/ostree/staged-deployment; do
    [ ! -e $sign ] || echo updated:yes
done
# dnf leaves no sign, and asking it is slow.
if [ "$manager" = dnf ]; then
    newest=$(printf '%s\n' /boot/vmlinuz-[1-9]* | sort -V | tail -n 1)
    [ ! -e "$newest" ] || [ "$newest" = "/boot/vmlinuz-$(uname -r)" ] || echo updated:yes
fi

show_later "$ours/marker.json" "$ours/restore.json" "$ours/generation.json" "$ours/revision.json" "$ours/firewall" "$settings" /proc/sys/kernel/random/boot_id
report_vip
kind=$(firewall_kind)
echo "firewall:$kind"
[ -z "$kind" ] || list_rules "$kind" | tag rule

# A node that is installed anew may be given another folder.
if ! $is_node || [ "$data_disk" != "$data_dir" ]; then
    for entry in ${data_dir:+${data_entries:-}}; do
        [ -z "$(find -H "$data_dir/$entry" ! -type d -print -quit 2>/dev/null)" ] || echo "occupied-data:$data_dir/$entry"
    done
fi

# What would make a new node fail later.
if ! $is_node; then
    if [ -e /sys/fs/cgroup/cgroup.controllers ]; then
        grep -qw memory /sys/fs/cgroup/cgroup.controllers
    else
        grep -qs '^memory[[:space:]].*1$' /proc/cgroups
    fi || echo "obstacle:its memory cgroup is off; on a Raspberry Pi add \`cgroup_memory=1 cgroup_enable=memory\` to /boot/firmware/cmdline.txt, and reboot"
    ! systemctl is-enabled --quiet nm-cloud-setup.service 2>/dev/null || NetworkManager --version 2>/dev/null | tag cloud-setup
    for folder in "$ours" "$bin" ${program_folder:-}; do
        nearest "$folder"
        findmnt -nr -o OPTIONS,TARGET -T "$place/" 2>/dev/null | tail -n 1 | tag "mount:$folder"
    done
    nearest "$bin"
    [ -w "$place" ] || echo "obstacle:both /usr/local/bin and /opt/bin are read-only; make one of them writable"
    if [ ! -w /usr ] && [ "$manager" != rpm-ostree ]; then
        has transactional-update && echo "immutable:run \`transactional-update pkg install\` for that, and reboot" ||
            echo "immutable:add that to its image"
    fi
    [ ! -L "$data_disk" ] || [ -d "$data_disk" ] || echo "obstacle:$data_disk is a link to nothing; mount its disk"
    nearest "$data_disk"
    df -Pk "$place" | tag disk
    grep -hs ' 0A ' /proc/net/tcp /proc/net/tcp6 | tag listener
    case $needs in *"package tailscale"*) ;; *tailnet*) has tailscale || echo "obstacle:it has no Tailscale; install it, or add it to \`packages\`" ;; esac
fi
