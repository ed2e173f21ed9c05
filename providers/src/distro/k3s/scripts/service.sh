# shellcheck shell=sh disable=SC2154,SC2034
unit_path=/etc/systemd/system/$service.service
former_binary=${binary%/*}/.k3s-before-upgrade
no_restart=/run/systemd/system/$service.service.d/clusterplan-leaving.conf

switch_release() {
    release=$ours/releases/$version
    [ -d "$release" ] || [ "$(installed_version)" = "$version" ] || fail "$version is not staged on the host; plan again"
    [ -d "$release" ] || return 0
    for archive in "$release"/k3s-airgap-images-*; do
        [ -e "$archive" ] || continue
        (umask 022 && mkdir -p "$data/agent/images")
        mv -f "$archive" "$data/agent/images/"
    done
    if ! cmp -s "$release/k3s" "$binary"; then
        (umask 022 && mkdir -p "${binary%/*}")
        cp "$release/k3s" "$binary.draft" || { rm -f "$binary.draft" && fail "cannot write $binary; is the host's disk full?"; }
        chmod 755 "$binary.draft"
        flush "$binary.draft"
        ! grep -qs "^$(binary_stamp) " "$applied/binary" || ln -f "$binary" "$former_binary"
        mv -f "$binary.draft" "$binary"
        ! selinux_is_on || chcon -u system_u -r object_r -t container_runtime_exec_t "$binary" 2>/dev/null || true
        changed=yes
    fi
    for tool in kubectl crictl ctr; do
        has $tool || [ -L "$bin/$tool" ] || ln -s k3s "$bin/$tool"
    done
}

# keep FILE TEXT: writes a private file's original, and then the file.
keep() {
    mkdir -p "$applied"
    put "$applied/${1##*/}" 600 "$2"
    put "$1" 600 "$2"
}

# An adopted node's own files give way to ours, and are kept.
retire_imported_files() {
    [ -e "$ours/imported" ] || return 0
    if [ ! -d "$originals" ]; then
        mkdir -p "$originals.draft"
        (cd / && settings_files | xargs -d '\n' cp -p --parents -t "$originals.draft")
        mv "$originals.draft" "$originals"
    fi
    settings_files | while IFS= read -r file; do
        case $file in
            "$etc"/config.yaml.d/*) rm -f "$file" ;;
            "$etc"/* | "$unit_path") ;;
            *) sed -i '/^[[:space:]]*K3S_/d' "$file" ;;
        esac
    done
}

# put_back FILE MODE
put_back() {
    [ ! -e "$applied/${1##*/}" ] || put "$1" "$2" "$(cat "$applied/${1##*/}")
"
}

# Puts back what the service last ran with. Sets `changed` if that differs.
roll_back() {
    changed=
    if [ -e "$ours/imported" ] && [ -d "$originals" ]; then
        rm -f "$etc/config.yaml" "$join_file"
        (cd "$originals" && find . -type f -exec cp -p {} /{} \;)
        rm -rf "$originals"
        changed=yes
    elif [ ! -e "$ours/imported" ]; then
        put_back "$etc/config.yaml" 600
        put_back "$unit_path" 644
    fi
    each_copy restart put_back_extra
    if [ "$may_downgrade" = true ] && [ -e "$former_binary" ]; then
        mv -f "$former_binary" "$binary"
        changed=yes
    fi
}

# put_script FILE MODE TEXT: one that people run by hand too, so it knows the node's folder by itself.
put_script() {
    put "$1" "$2" "$(printf %s "$3" | sed "s|^data=.*|data=$data|")
"
}

write_files() {
    # K3s makes only its default folder, and scheduled snapshots to a missing one fail in silence.
    [ -z "$snapshot_dir" ] || mkdir -p "$snapshot_dir" || fail "cannot make $snapshot_dir, the folder for snapshots"
    mkdir -p "$applied"
    retire_imported_files
    write_extras restart
    write_extras live
    activate_vip
    # After a restart, an operation of their own sees the node healthy with them.
    [ "${restarts:-}" = true ] || note_extras live
    switch_release
    put "$etc/config.yaml" 600 "$config"
    put "$unit_path" 644 "$unit"
    relocate "$unit_path"
    order_after_tailnet
    [ -z "$data_drop_in_path" ] || put "$data_drop_in_path" 644 "$data_drop_in"
    [ -e "$unit_path.env" ] || put "$unit_path.env" 600 ""
    put_script "$bin/k3s-killall.sh" 755 "$killall"
    put_script "$bin/$service-uninstall.sh" 755 "$uninstall"
    for file in "$etc/token" "$etc/agent-token" "$join_file"; do
        put_back "$file" 600
    done
}

# Points the node at another server, if the one that it joined through has left.
repoint() {
    # A server that has just left SQLite must never found a cluster again.
    if [ -d "$data/server/db/etcd/member/wal" ] && [ -n "$own_join" ] && grep -qsx '{}' "$applied/${join_file##*/}"; then
        keep "$join_file" "$own_join"
    fi
    [ -n "$join" ] && [ -n "$servers" ] && [ -e "$join_file" ] || return 0
    printf %s "$servers" | grep -qF -f - "$applied/${join_file##*/}" || keep "$join_file" "$join"
}

stop_service() {
    [ ! -e "$unit_path" ] || systemctl stop "$service"
}

take_token() {
    [ "$(cat "$applied/token")" = "$1" ] || { remember_tokens && keep "$etc/token" "$1
"; }
    rm -f "$ours/next-token"
}

# The cluster has a new token, and this server stopped before it was given that.
catch_up_with_token() {
    [ -e "$ours/next-token" ] && quote_journal "@$began" | grep -q -e 'different token' -e 'newer than datastore' || return 1
    take_token "$(cat "$ours/next-token")"
    rm -f "$data/server/cred/passwd"
    crashes=0
}

# Returns once K3s tells systemd that it is ready. Prints the time from which heartbeats are new.
start_service() {
    rm -f "$no_restart"
    systemctl daemon-reload
    systemctl enable --quiet "$service"
    if systemctl is-active --quiet "$service"; then
        print_start
        return 0
    fi
    stop_service
    systemctl reset-failed "$service" 2>/dev/null || true
    date -u +since:%Y-%m-%dT%H:%M:%S.%NZ
    began=$(date +%s)
    systemctl start --no-block "$service"
    # From here on it only watches.
    exec 8>&-
    crashes=0
    state=activating
    while sleep 0.2; do
        former=$state
        state=$(systemctl show "$service" -p SubState)
        case ${state#*=} in
            running) return 0 ;;
            auto-restart) [ "$state" = "$former" ] || crashes=$((crashes + 1)) ;;
            failed) crashes=3 ;;
        esac
        [ "$crashes" -lt 3 ] || catch_up_with_token || fail_with_journal "$service keeps exiting"
        [ $(($(date +%s) - began)) -lt "$patience" ] || fail_with_journal "$service was not ready after $patience s"
    done
}

# Notes what the service now runs with.
mark_applied() {
    mkdir -p "$applied"
    note_extras restart
    put "$applied/config.yaml" 600 "$config"
    put "$applied/$service.service" 600 "$unit"
    put "$applied/binary" 600 "$(binary_stamp) $version
"
    rm -rf "${ours:?}/releases" "$former_binary" "$ours/awaits-restart" "$ours/imported"
}

# A server whose member is removed exits, and must not come back to join again or start afresh.
prevent_restart() {
    [ -e "$unit_path" ] || return 0
    put "$no_restart" 644 "[Service]
Restart=no
"
    systemctl disable --quiet "$service"
    systemctl daemon-reload
}

before_uninstall() {
    keep_snapshots
}

uninstall_node() {
    put_script "$bin/k3s-killall.sh" 755 "$killall"
    put_script "$ours/uninstall.sh" 700 "$uninstall"
    sh "$ours/uninstall.sh" >&2 </dev/null || fail "K3s could not be removed whole"
}
