# shellcheck shell=sh disable=SC2154,SC2086
# Makes and undoes the host's settings.

# write_from_settings FILE SED_SCRIPT
write_from_settings() {
    lines=$(sed -n "$2" "$settings")
    if [ -z "$lines" ]; then rm -f "$1"; else put "$1" 644 "$lines
"; fi
}

set_selinux() {
    selinux_is_on || return 0
    sed -i "s/^SELINUX=.*/SELINUX=$1/" /etc/selinux/config
    setenforce "$2"
}

tell_logind() {
    systemctl kill --signal HUP --kill-who main systemd-logind 2>/dev/null || true
}

join_tailnet() {
    has tailscale || fail "Tailscale is not installed; install it, or add it to \`packages\`"
    systemctl enable --quiet --now tailscaled
    ! is_met tailnet "" "" || return 0
    [ -n "$tailnet_key" ] || fail "the host is not on a tailnet; set \`tailscale.auth_key\`"
    # From a file, so that no process list shows it.
    put /run/clusterplan-tailnet-key 600 "$tailnet_key"
    said=$(tailscale up --auth-key=file:/run/clusterplan-tailnet-key --timeout=60s 2>&1) && status=0 || status=$?
    # A host that has logged in before must repeat each of its settings, and Tailscale says how.
    flags=$(printf '%s\n' "$said" | sed -n 's/^[[:space:]][[:space:]]*tailscale up --/--/p')
    if [ $status != 0 ] && [ -n "$flags" ]; then
        said=$(printf '%s\n' "$flags" | xargs tailscale up 2>&1) && status=0 || status=$?
    fi
    printf '%s\n' "$said" >&2
    rm -f /run/clusterplan-tailnet-key
    [ $status = 0 ] || fail "Tailscale did not let the host in; check \`tailscale.auth_key\`"
}

# advertise ROUTES: replaces ours, and keeps those of a host that is also a subnet router.
advertise() {
    touch "$ours/routes"
    theirs=$(tailscale debug prefs | tr -d ' \t\n' | sed -n 's/.*"AdvertiseRoutes":\[\([^]]*\)].*/\1/p' | tr -d '"' | tr , '\n' |
        grep -v '/0$' | grep -vxF -f "$ours/routes" || true)
    echo "$1" | tr , '\n' >"$ours/routes"
    tailscale set "--advertise-routes=$(echo "$theirs" | sort -u - "$ours/routes" | sed '/^$/d' | paste -sd , -)"
}

meet_need() {
    case $1 in
    service) systemctl enable --quiet --now "$2" ;;
    module) is_loaded "$2" || modprobe "$2" ;;
    sysctl) printf '%s\n' "$3" >"$(sysctl_file "$2")" ;;
    keep-awake)
        put "$lid_file" 644 "[Login]
HandleLidSwitch=ignore
"
        tell_logind
        systemctl mask --quiet $sleep_targets
        ;;
    permissive-selinux) set_selinux permissive 0 ;;
    tailnet) join_tailnet ;;
    tailnet-routes) tailscale set --accept-routes && advertise "$pod_networks" ;;
    esac || fail "the host refuses \`$1${2:+ $2}\`"
}

# A module stays loaded, and a sysctl keeps its value, until the next boot.
undo_need() {
    case $1 in
    keep-awake)
        systemctl unmask --quiet $sleep_targets
        rm -f "$lid_file"
        tell_logind
        ;;
    permissive-selinux) set_selinux enforcing 1 ;;
    tailnet-routes) ! has tailscale || advertise "" ;;
    esac
}

# Settings are noted before they are made and after they are undone, so that none is ever forgotten.
configure() {
    each_need "$undo" undo_need
    kept=$(printf '%s\n' "$undo" | grep -svxF -f - "$settings" || true)
    put "$settings" 600 "$(printf '%s\n%s\n' "$kept" "$noted" | sed '/^$/d' | sort -u)
"
    write_from_settings /etc/modules-load.d/clusterplan.conf 's/^module //p'
    write_from_settings /etc/sysctl.d/90-clusterplan.conf 's/^sysctl \([^ ]*\) /\1 = /p'
    each_need "$meet" meet_need
}
