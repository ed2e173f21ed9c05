# shellcheck shell=sh disable=SC2154
# A host that is already clean passes the guard, and has nothing of ours.
guard
[ -e "$ours/marker.json" ] || exit 0
stop_vip
stop_service
before_uninstall
rm -f "/etc/systemd/system/$service.service.d/95-clusterplan-tailnet.conf"
each_copy any remove_extra
if [ "$rejoins" != true ]; then
    rules=$(cat "$ours/firewall" 2>/dev/null) || true
    [ -z "$rules" ] || close_rules
    # shellcheck disable=SC2034
    meet='' noted='' undo=$(cat "$settings" 2>/dev/null) || true
    [ -z "$undo" ] || configure
fi
if grep -qF '"node":null' "$ours/marker.json"; then
    rm -rf "${ours:?}"
    exit 0
fi
uninstall_node
