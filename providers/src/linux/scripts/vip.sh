# shellcheck shell=sh disable=SC2154
# `vip` is the file's virtual address, or empty.
vip_unit=/etc/systemd/system/clusterplan-vip.service

vip_route() {
    ip -o -4 route show match "$vip" proto kernel | tail -n 1
}

report_vip() {
    [ ! -e $vip_unit ] || [ "$(systemctl show clusterplan-vip -p ActiveState -p UnitFileState | grep -c -e =active -e =enabled)" = 2 ] ||
        [ -n "$(systemctl list-jobs --no-legend clusterplan-vip.service)" ] || echo "stopped$vip_unit:yes"
    [ -n "$vip" ] || return 0
    vip_route | tag vip-route
    [ -z "$(ip -o address show to "$vip/32")" ] || echo vip-held:yes
    ! grep -qsF " $vip/32" $vip_unit || echo vip-set-up:yes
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

# It stops before systemd reads its new unit, so that it takes the former address with it.
activate_vip() {
    sums=$(cksum $vip_unit /etc/keepalived/clusterplan-vip.sh 2>/dev/null) || true
    if [ "$sums" != "$(cat "$ours/vip-files" 2>/dev/null)" ]; then
        stop_vip
        systemctl daemon-reload
    fi
    [ -e $vip_unit ] || return 0
    [ -z "$vip" ] || [ -n "$(vip_route)" ] || fail "no network of the host holds \`cluster.vip\`; choose an address in the servers' network"
    put "$ours/vip-files" 600 "$sums"
    systemctl enable --quiet clusterplan-vip
    systemctl start --no-block clusterplan-vip
}

# Another server takes the address at once, and keeps it when this one is back.
hand_over_vip() {
    [ -z "$vip" ] || [ -z "$(ip -o address show to "$vip/32")" ] || systemctl try-restart clusterplan-vip
}
