# shellcheck shell=sh disable=SC2154
# Reports on the host, and changes nothing.
echo "machine:$(machine_id)"
echo "architecture:$(uname -m)"
echo "address:$(node_address)"
[ -s /etc/machine-id ] || echo "obstacle:it has no /etc/machine-id; run systemd-machine-id-setup"
[ -d /run/systemd/system ] || echo "obstacle:it does not run systemd, which clusterplan needs"
has ip || echo "obstacle:it has no ip command; install iproute2"

if has apt-get; then
    has iptables || echo package:iptables
    # containerd starts no pod where AppArmor is on and its parser is missing.
    if { read -r apparmor </sys/module/apparmor/parameters/enabled; } 2>/dev/null && [ "$apparmor" = Y ]; then
        has apparmor_parser || echo package:apparmor
    fi
fi

show "$ours/marker.json" "$ours/firewall"
kind=$(firewall_kind)
echo "firewall:$kind"
[ -z "$kind" ] || list_rules "$kind" | tag rule
