# shellcheck shell=sh disable=SC2154,SC2034
# What every distribution does with the node's systemd unit, `service`.
originals=$ours/before-import
rolled_back=$runtime/rolled-back

# Prints the time from which heartbeats are the running service's: now, if none runs or the clock was set back.
print_start() {
    now=$(date +%s)
    started=$(systemctl is-active --quiet "$service" &&
        date -d "$(TZ=UTC systemctl show "$service" -p ExecMainStartTimestamp --value)" +%s) || started=$now
    # Rounded up, since the former kubelet may have reported in the same second.
    date -u -d "@$(((started < now ? started : now) + 1))" +since:%Y-%m-%dT%H:%M:%SZ
}

# quote_journal SINCE: the lines that name a fault, since the last ones are mostly those of the next attempt.
quote_journal() {
    log=$(journalctl --unit "$service" --since "$1" --lines 3000 --no-pager --output cat | cut -c -500) || true
    fatal='level=(fatal|error)|^(Error|panic)|^F[0-9]{4} |^E[0-9]{4} .*("command failed"|Failed to (start|run))|"level":"(fatal|panic)"'
    faults=$(printf '%s\n' "$log" | grep -E "$fatal" | tail -n 12)
    # A kubelet that works logs klog's errors too, so the other ones must not push out those above.
    printf '%s\n' "$log" | grep -E '^E[0-9]{4} ' | grep -vE "$fatal" | tail -n 5
    printf '%s\n' "${faults:-$log}" | tail -n 20
}

fail_with_journal() {
    quote_journal "@$began" >&2
    fail "$1"
}

# relocate FILE: where the programs are in /opt/bin, a drop-in repeats the file's last setting, its command, with that path.
relocate() {
    [ "$bin" = /opt/bin ] && [ -e "$1" ] || return 0
    touch "$ours/in-opt"
    put "/etc/systemd/system/$service.service.d/95-clusterplan-opt.conf" 644 "[Service]
ExecStart=
$(sed -n '\|^ExecStart=/usr/local/bin/|,$p' "$1" | sed '1s|/usr/local/bin|/opt/bin|')
"
}

# Tailscale's unit is no part of network-online.target, and the node needs its address from start to stop.
order_after_tailnet() {
    set -- "/etc/systemd/system/$service.service.d/95-clusterplan-tailnet.conf"
    if [ "$interface" = tailscale0 ]; then
        put "$1" 644 "[Unit]
After=tailscaled.service
"
    else
        rm -f "$1"
    fi
}

mark_protection() {
    put "$ours/protect" 600 "$protect
"
}

# or_roll_back FUNCTION: rolls back by itself if that fails, since clusterplan may no longer be there to ask for it.
or_roll_back() {
    # In the background it keeps `set -e`, which a condition would turn off.
    "$1" &
    exec 8>&-
    wait $! && return
    (
        guard
        roll_back
        [ -n "$changed" ] || exit 0
        touch "$rolled_back"
        stop_service
        start_service
    ) >/dev/null 2>&1 &
    wait $! || true
    exit 1
}
