# shellcheck shell=sh disable=SC2154,SC2034
# A snapshot opens only with the token of its time, so former tokens are kept with what K3s would delete.
snapshots=${snapshot_dir:-$data/server/db/snapshots}

# The servers' token and the agents', a line each.
present_tokens() {
    for name in token agent-token; do
        printf '%s\n' "$(cat "$applied/$name" 2>/dev/null || cat "$data/server/$name" 2>/dev/null || true)"
    done
}

remember_tokens() {
    [ -e "$applied/agent-token" ] || return 0
    mkdir -p "$kept"
    put "$kept/tokens-until-$(date +%s%N)" 600 "$(present_tokens)
"
}

every_token() {
    present_tokens
    cat "$kept"/tokens-until-* 2>/dev/null || true
}

# tokens_for PATH
tokens_for() {
    earliest=$(find "$kept" -name 'tokens-until-*' -newer "$1" 2>/dev/null | sort | head -n 1)
    if [ -n "$earliest" ]; then cat "$earliest"; else present_tokens; fi
}

# Before K3s's folder is emptied.
keep_snapshots() {
    # A node that has left the file is known only by its own settings.
    configured=$(sed -n 's/^etcd-snapshot-dir: "\{0,1\}\([^"]*\).*/\1/p' "$applied/config.yaml" 2>/dev/null) || true
    snapshots=${configured:-$snapshots}
    [ -n "$(find -H "$snapshots" -maxdepth 1 -type f 2>/dev/null)" ] || return 0
    remember_tokens
    case $snapshots in "$data"/*) mkdir -p "$kept" ;; *) return 0 ;; esac
    find -H "$snapshots" -maxdepth 1 -type f -exec mv -f -t "$kept" {} + || fail "the snapshots cannot be moved to $kept"
}

# etcd_snapshot COMMAND ARGUMENT...: K3s asks the server at the default address, unless it is told of another.
etcd_snapshot() {
    action=$1
    shift
    [ "$data" = "$default_data" ] || set -- --data-dir "$data" "$@"
    case $api_host in *:*) server=[$api_host]:$api_port ;; *) server=$api_host:$api_port ;; esac
    [ "$server" = 127.0.0.1:6443 ] || set -- --etcd-server "https://$server" "$@"
    "$binary" etcd-snapshot "$action" "$@" </dev/null
}

# save_snapshot BASE
save_snapshot() {
    mkdir -p "$snapshots"
    earlier=$(newest_first -name "$1-*")
    # Releases with this flag would prune the earlier ones of this name from S3.
    "$binary" etcd-snapshot save --help 2>&1 </dev/null | grep -q etcd-s3-retention && keep_all=--etcd-s3-retention=0 || keep_all=
    waited=0
    until said=$(etcd_snapshot save --name "$1" ${keep_all:+"$keep_all"} 2>&1); do
        # A server that has just restarted votes some time before it takes this request.
        case $((waited += 2)),$said in
            120,*) ;;
            *'not ready'* | *'connection refused'*) sleep 2 && continue ;;
        esac
        printf '%s\n' "$said" >&2
        fail "K3s could not save a snapshot"
    done
    # It also exits with 0 when etcd could not write one.
    saved=$(newest_first -name "$1-*" | grep -vxF -m 1 -e "$earlier") ||
        fail "K3s saved no snapshot in $snapshots; check that disk, and \`journalctl -u k3s\`"
    echo "saved:$saved"
}

# etcd_data_in PATH: gzip reads a zip archive of one file.
etcd_data_in() {
    if [ "$(head -c 2 "$1" | tr -d '\0')" = PK ]; then gzip -dc <"$1"; else cat "$1"; fi
}

# The snapshots' names come on standard input.
delete_snapshots() {
    set --
    while IFS= read -r name || [ -n "$name" ]; do set -- "$@" "$name"; done
    etcd_snapshot delete "$@"
}

# report_companions PATH
report_companions() {
    tokens_for "$1" | tag token
}
