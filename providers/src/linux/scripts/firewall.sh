# shellcheck shell=sh disable=SC2154
# A rule is a line such as "6443/tcp from 192.0.2.1/32", "vrrp from 192.0.2.1/32" or "all from 10.42.0.0/16".

firewall_kind() {
    if has firewall-cmd && systemctl is-active --quiet firewalld; then
        echo firewalld
    elif has ufw && grep -qs '^ENABLED=yes' /etc/ufw/ufw.conf; then
        echo ufw
    fi
}

firewalld_zone() {
    link=$(node_address "${families%% *}")
    firewall-cmd "--get-zone-of-interface=${link%% *}" 2>/dev/null || firewall-cmd --get-default-zone
}

firewalld_stamp() {
    cat /etc/firewalld/firewalld.conf /etc/firewalld/zones/*.xml 2>/dev/null | cksum
}

firewalld_rules() {
    firewall-cmd --permanent "--zone=$1" --list-rich-rules
    firewall-cmd --permanent --zone=trusted --list-sources
}

list_rules() {
    if [ "$1" = ufw ]; then
        grep -hs '^### tuple' /etc/ufw/user.rules /etc/ufw/user6.rules || true
    elif { read -r stamp <"$ours/firewalld-listing"; } 2>/dev/null && [ "$stamp" = "$(firewalld_stamp)" ]; then
        # firewall-cmd takes longer than all the rest of a plan.
        tail -n +2 "$ours/firewalld-listing"
    else
        firewalld_rules "$(firewalld_zone)"
    fi
}

# change_firewalld add|remove: changes the running and the saved rules alike, so that nothing is reloaded.
change_firewalld() {
    verb=$1
    zone=$(firewalld_zone)
    for group in ports sources; do
        set --
        while read -r port _ source; do
            case $source in *:*) kind=ipv6 ;; *) kind=ipv4 ;; esac
            case $group,$port in
            sources,all) set -- "$@" "--$verb-source=$source" ;;
            ports,vrrp) set -- "$@" "--$verb-rich-rule=rule family=$kind source address=$source protocol value=112 accept" ;;
            ports,*/*) set -- "$@" "--$verb-rich-rule=rule family=$kind source address=$source port port=${port%/*} protocol=${port#*/} accept" ;;
            esac
        done <<END
$rules
END
        [ $# -gt 0 ] || continue
        [ $group = ports ] && where=$zone || where=trusted
        firewall-cmd -q "--zone=$where" "$@" || fail "firewalld refused to $verb rules"
        firewall-cmd -q --permanent "--zone=$where" "$@" || fail "firewalld refused to $verb saved rules"
    done
    put "$ours/firewalld-listing" 600 "$(firewalld_stamp && firewalld_rules "$zone")
"
}

# change_ufw [delete]
change_ufw() {
    while read -r port _ source; do
        case $port in
        all) ufw "$@" allow from "$source" comment clusterplan ;;
        # Before 0.36.2, ufw does not know the protocol by name. This is its multicast group.
        vrrp) ufw "$@" allow from "$source" to 224.0.0.18 comment clusterplan ;;
        */*) ufw "$@" allow proto "${port#*/}" from "$source" to any port "${port%/*}" comment clusterplan ;;
        esac >&2 </dev/null || fail "ufw refused a rule for $source"
    done <<END
$rules
END
}

# Rules are noted before they are added and after they are removed, so that none is ever forgotten.
open_rules() {
    put "$ours/firewall" 600 "$({ cat "$ours/firewall" 2>/dev/null || true; printf %s "$rules"; } | sort -u)
"
    case $(firewall_kind) in
    firewalld) change_firewalld add ;;
    ufw) change_ufw ;;
    esac
}

close_rules() {
    case $(firewall_kind) in
    firewalld) change_firewalld remove ;;
    # A ufw that is off still keeps its rules.
    *) if has ufw; then change_ufw delete; fi ;;
    esac
    put "$ours/firewall" 600 "$(printf %s "$rules" | grep -vxF -f - "$ours/firewall" || true)
"
}
