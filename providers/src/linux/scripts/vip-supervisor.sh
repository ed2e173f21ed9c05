# shellcheck shell=sh
# Written by clusterplan. Runs keepalived for as long as this server's API is ready, which takes etcd's quorum.
set -eu
address=$1 id=$2 client=$3
config=/etc/keepalived/clusterplan-vip.conf
keepalived=''

is_ready() {
    curl -fsk --noproxy '*' --max-time 3 -o /dev/null --cert "$client.crt" --key "$client.key" https://127.0.0.1:6443/readyz
}

start() {
    interface=$(ip -o -4 route show match "$address" proto kernel | sed -n '$s/.* dev \([^ ]*\).*/\1/p')
    [ -n "$interface" ] || { echo "no network of this host holds $address" && return; }
    cat >$config <<END
vrrp_instance clusterplan {
    state BACKUP
    nopreempt
    interface $interface
    virtual_router_id $id
    priority 200
    advert_int 1
    garp_master_delay 1
    virtual_ipaddress {
        $address/32
    }
}
END
    chmod 644 $config
    rm -f /run/keepalived-clusterplan.pid /run/keepalived-clusterplan-vrrp.pid
    keepalived --dont-fork --vrrp --use-file $config \
        --pid /run/keepalived-clusterplan.pid --vrrp_pid /run/keepalived-clusterplan-vrrp.pid &
    keepalived=$!
}

# keepalived tells the others as it ends, so that one of them takes over at once.
stop() {
    kill "$keepalived" 2>/dev/null || true
    wait "$keepalived" || true
    keepalived=''
    ip address flush to "$address/32" || true
}

trap '[ -z "$keepalived" ] || stop; exit 0' TERM
failures=0
while :; do
    # systemd then ends what is left of it, and starts this again.
    [ -z "$keepalived" ] || kill -0 "$keepalived" || exit 1
    is_ready && failures=0 || failures=$((failures + 1))
    if [ -z "$keepalived" ] && [ $failures = 0 ]; then
        start
    elif [ -n "$keepalived" ] && [ $failures -ge 2 ]; then
        echo "the API is not ready, so this server gives up $address"
        stop
    fi
    sleep 1 &
    wait $!
done
