# shellcheck shell=sh disable=SC2154,SC2034

# A downloaded snapshot comes on standard input. Prints the tokens that the host has for it.
stage_snapshot() {
    if [ "$kind" != own ] && [ ! -L "$data/server/db/etcd" ] && mountpoint -q "$data/server/db/etcd"; then
        fail "K3s renames $data/server/db/etcd to restore, and that is a mount point; mount the disk at db instead, or link to it; nothing was stopped"
    fi
    tokens=$(present_tokens)
    rm -rf "$staging"
    mkdir -p "$staging"
    case $kind in
        upload) cat >"$staged" ;;
        local) path=$(path_of "$snapshot") && tokens=$(tokens_for "$path") && cp "$path" "$staged" ;;
    esac || fail "the snapshot cannot be copied; is the host's disk full?"
    # Some releases of K3s cannot unpack one. gzip reads an archive of one file.
    if [ -e "$staged" ] && [ "$(head -c 2 "$staged" | tr -d '\0')" = PK ]; then
        gzip -dc <"$staged" >"$staged.plain" || true
        mv "$staged.plain" "$staged"
    fi
    [ ! -e "$staged" ] || verify "$staged"
    printf '%s\n' "$tokens" | tag token
}

# Prints what follows each mention of `key` in the staged snapshot. The sealed files are some 20 kB.
report_sealed_files() {
    [ -e "$staged" ] || return 0
    echo staged:yes
    # With short lines, grep needs little memory.
    for offset in $(grep -zaboF "$key" "$staged" | tr '\0' '\n' | cut -d : -f 1 | tail -n 20); do
        printf 'excerpt:%s\n' "$(tail -c "+$((offset + 1))" "$staged" | head -c 200000 | base64 -w 0)"
    done
}

# move_state FROM TO: the database, and the keys that K3s would compare with it. Folders stay, since they may be disks.
move_state() {
    for part in db/etcd tls cred; do
        [ -d "$1/$part" ] || continue
        mkdir -p "$2/$part"
        find -H "$1/$part" -mindepth 1 -maxdepth 1 -exec mv -t "$2/$part" {} +
    done
    for part in "$1"/db/state.db* "$1/token" "$1/node-token" "$1/agent-token"; do
        [ -e "$part" ] || [ -L "$part" ] || continue
        mkdir -p "$2/db"
        mv "$part" "$2/${part#"$1"/}"
    done
}

set_aside() {
    aside=$data/server/db/before-restore-$(date +%s%N)
    move_state "$data/server" "$aside"
}

clear_server() {
    is_marked || return 0
    stop_service
    remember_tokens
    set_aside
    put "$ours/marker.json" 600 "$entering_marker"
    note_rebuilt
}

# K3s has renamed a link to etcd's own disk, and restored into a new folder. The data goes back to that disk.
relink() {
    [ -n "$etcd_disk" ] && [ ! -L "$data/server/db/etcd" ] || return 0
    mkdir -p "$data/server/db/etcd"
    find "$data/server/db/etcd" -mindepth 1 -maxdepth 1 -exec mv -t "$etcd_disk" {} +
    rmdir "$data/server/db/etcd"
    find "$data/server/db" -maxdepth 1 -type l -name 'etcd-old-*' -delete
    ln -s "$etcd_disk" "$data/server/db/etcd"
}

# Unless it is told otherwise, K3s gives agents the servers' token.
keep_tokens() {
    servers=$(printf '%s\n' "$1" | sed -n 1p)
    keep "$etc/token" "$servers
"
    agents=$(printf '%s\n' "$1" | sed -n 2p)
    keep "$etc/agent-token" "${agents:-$servers}
"
}

reset_server() {
    is_marked || return 0
    stop_service
    former_tokens=$(present_tokens)
    etcd_disk=
    [ ! -L "$data/server/db/etcd" ] || etcd_disk=$(readlink -f "$data/server/db/etcd")
    remember_tokens
    put "$ours/marker.json" 600 "$entering_marker"
    case $kind in
        own) set -- ;;
        s3) set -- "--cluster-reset-restore-path=$snapshot" && set_aside ;;
        *) set -- "--cluster-reset-restore-path=$staged" --etcd-s3=false && set_aside ;;
    esac
    keep_tokens "$(cat "$staging/tokens")"
    # K3s resets no server that is pointed at another.
    keep "$join_file" "$founding_join"
    write_files
    rm -f "$data/server/db/reset-flag"
    use_proxy
    # On a new host K3s does not read the token's file. With `log` set, it would say nothing here.
    K3S_TOKEN=$(cat "$etc/token") timeout "$patience" "$binary" server --cluster-reset --alsologtostderr "$@" >"$staging/log" 2>&1 </dev/null 8>&- && status=0 || status=$?
    keep "$join_file" "$own_join"
    # K3s writes its reset-flag before it tries the token, and may exit with 0 after an error.
    if [ "$status" != 0 ] || ! grep -q 'restart without --cluster-reset flag' "$staging/log"; then
        if [ "$kind" != own ]; then
            move_state "$data/server" "$staging/failed"
            relink
            move_state "$aside" "$data/server"
            [ -z "$former_tokens" ] || keep_tokens "$former_tokens"
        fi
        tail -n 15 "$staging/log" >&2
        fail "K3s could not restore it, and the server has its former data again; mend the cause below or, to go on with that data, restore --from-server $node"
    fi
    relink
    note_rebuilt
}
