# shellcheck shell=sh disable=SC2154
# `vip` is the file's virtual address, or empty.
vip_unit=/etc/systemd/system/clusterplan-vip.service
vip_script=/etc/keepalived/clusterplan-vip.sh

# Empty unless the address is in a network of the host's own.
vip_route() {
    ip -o route get "$vip" 2>/dev/null | grep -v ' via ' || true
}

holds_vip() {
    [ -n "$vip" ] && [ -n "$(ip -o address show to "$vip/32")" ]
}

report_vip() {
    [ ! -e $vip_unit ] || [ "$(systemctl show clusterplan-vip -p ActiveState -p UnitFileState | grep -c -e =active -e =enabled)" = 2 ] ||
        [ -n "$(systemctl list-jobs --no-legend clusterplan-vip.service)" ] || echo "stopped$vip_unit:yes"
    [ ! -e $vip_unit ] || sed -n 's/^ExecStart=[^ ]* [^ ]* \([^ ]*\).*/vip-set-up:\1/p' $vip_unit
    [ -n "$vip" ] || return 0
    vip_route | tag vip-route
    ! holds_vip || echo vip-held:yes
}

# Any packet makes the kernel ask the network who has the address, and no firewall stops that answer.
report_vip_in_use() {
    ip neigh flush to "$vip"
    { ping -c 1 -W 1 "$vip" || bash -c 'echo >"/dev/udp/$0/9" && sleep 1' "$vip" || true; } >/dev/null 2>&1
    ip neigh show to "$vip" | sed -n 's/.* lladdr \([^ ]*\).*/vip-used-by:\1/p'
}

stop_vip() {
    [ -e "$ours/vip-files" ] || [ -e $vip_unit ] || return 0
    systemctl stop clusterplan-vip 2>/dev/null || true
    rm -f /etc/systemd/system/multi-user.target.wants/clusterplan-vip.service /etc/keepalived/clusterplan-vip.conf "$ours/vip-files"
}

# The service stops before systemd reads its new unit, so that it takes the former address with it.
activate_vip() {
    # A unit that was left by `release` is not ours to touch, unless the file takes it over. Then it is never put back.
    [ -e "$copies/$(echo $vip_unit | tr / %)" ] || [ -e "$ours/vip-files" ] || return 0
    rm -f "$replaced"/*%clusterplan-vip.*
    sums=$(cksum $vip_unit $vip_script 2>/dev/null) || true
    if [ "$sums" != "$(cat "$ours/vip-files" 2>/dev/null)" ]; then
        stop_vip
        systemctl daemon-reload
    fi
    [ -e $vip_unit ] || return 0
    [ -z "$vip" ] || [ -n "$(vip_route)" ] || fail "no network of the host holds \`cluster.vip\`; choose an address in the servers' network"
    [ -e "$ours/vip-files" ] || ! holds_vip || fail "the host already has \`cluster.vip\` as an address; choose a free one"
    put "$ours/vip-files" 600 "$sums"
    systemctl enable --quiet clusterplan-vip
    systemctl start --no-block clusterplan-vip
}

# Another server takes the address at once, and keeps it when this one is back.
hand_over_vip() {
    ! holds_vip || systemctl try-restart clusterplan-vip
}
