# shellcheck shell=sh
# Written by clusterplan. Runs keepalived for as long as this server's API is ready, which takes etcd's quorum.
set -eu
address=$1 id=$2 client=$3 port=$4
config=/etc/keepalived/clusterplan-vip.conf
keepalived=''

is_ready() {
    curl -fsk --noproxy '*' --max-time 3 -o /dev/null --cert "$client.crt" --key "$client.key" "https://127.0.0.1:$port/readyz"
}

start() {
    route=$(ip -o route get "$address") || return 0
    case $route in *" via "* | local*) echo "$address is in no network of this host, or is the host's own" && return ;; esac
    interface=${route#* dev } source=${route#* src }
    cat >$config <<END
vrrp_instance clusterplan {
    state BACKUP
    nopreempt
    interface ${interface%% *}
    mcast_src_ip ${source%% *}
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

# Flannel would prefer it to an address from DHCP, and passes over one that is deprecated.
deprecate() {
    [ -z "$(ip -o address show to "$address/32" -deprecated)" ] ||
        ip address change "$address/32" dev "${interface%% *}" preferred_lft 0 || true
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
    [ -z "$keepalived" ] || deprecate
    sleep 1 &
    wait $!
done
