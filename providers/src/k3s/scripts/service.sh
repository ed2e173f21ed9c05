# shellcheck shell=sh disable=SC2154,SC2034
unit_path=/etc/systemd/system/$service.service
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
        sync "$binary.draft"
        mv -f "$binary.draft" "$binary"
        ! selinux_is_on || chcon -u system_u -r object_r -t container_runtime_exec_t "$binary" 2>/dev/null || true
        changed=yes
    fi
    for tool in kubectl crictl ctr; do
        has $tool || [ -L /usr/local/bin/$tool ] || ln -s k3s /usr/local/bin/$tool
    done
}

# keep FILE TEXT: writes a private file's original, and then the file.
keep() {
    mkdir -p "$applied"
    put "$applied/${1##*/}" 600 "$2"
    put "$1" 600 "$2"
}

# write_extra FILE TEXT: no text means no file, unless it is the user's own. One that we replace is kept aside.
write_extra() {
    if [ -n "$2" ]; then
        [ -e "$applied/${1##*/}" ] || [ ! -e "$1" ] || printf %s "$2" | cmp -s - "$1" || cp -pn "$1" "$1.before-clusterplan"
        # From here on the file is ours to take back, even if the service never comes up with it.
        [ -e "$applied/${1##*/}" ] || put "$applied/${1##*/}" 600 "{}
"
        put "$1" 600 "$2"
    elif [ -e "$applied/${1##*/}" ]; then
        rm -f "$1"
    fi
}

write_files() {
    mkdir -p "$applied"
    write_extra "$etc/registries.yaml" "$registries"
    write_extra "$cilium_file" "$cilium"
    switch_release
    put "$etc/config.yaml" 600 "$config"
    put "$unit_path" 644 "$unit"
    [ -e "$unit_path.env" ] || put "$unit_path.env" 600 ""
    put /usr/local/bin/k3s-killall.sh 755 "$killall"
    put "/usr/local/bin/$service-uninstall.sh" 755 "$uninstall"
    for file in "$etc/token" "$etc/agent-token" "$join_file"; do
        [ ! -e "$applied/${file##*/}" ] || put "$file" 600 "$(cat "$applied/${file##*/}")
"
    done
}

# Points the node at another server, if the one that it joined through has left.
repoint() {
    [ -n "$join" ] && [ -n "$servers" ] || return 0
    printf %s "$servers" | grep -qF -f - "$applied/${join_file##*/}" || keep "$join_file" "$join"
}

stop_service() {
    [ ! -e "$unit_path" ] || systemctl stop "$service"
}

# Returns once K3s tells systemd that it is ready. Prints the time from which heartbeats are new.
start_service() {
    rm -f "$no_restart"
    systemctl daemon-reload
    systemctl enable --quiet "$service"
    if systemctl is-active --quiet "$service"; then
        return 0
    fi
    stop_service
    systemctl reset-failed "$service" 2>/dev/null || true
    date -u +since:%Y-%m-%dT%H:%M:%S.%NZ
    began=$(date +%s)
    systemctl start --no-block "$service"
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
        [ $crashes -lt 3 ] || fail_with_journal "$service keeps exiting; mend the cause below, and apply again"
        [ $(($(date +%s) - began)) -lt "$patience" ] || fail_with_journal "$service was not ready after $patience s"
    done
}

fail_with_journal() {
    journalctl --unit "$service" --since "@$began" --lines 25 --no-pager --output cat >&2 || true
    fail "$1"
}

# Notes what the service now runs with.
mark_applied() {
    mkdir -p "$applied"
    if [ -z "$registries" ]; then rm -f "$applied/registries.yaml"; else put "$applied/registries.yaml" 600 "$registries"; fi
    [ -z "$cilium" ] || put "$applied/${cilium_file##*/}" 600 "$cilium"
    put "$applied/config.yaml" 600 "$config"
    put "$applied/$service.service" 600 "$unit"
    put "$applied/binary" 600 "$(binary_stamp) $version
"
    rm -rf "${ours:?}/releases"
}

mark_protection() {
    put "$ours/protect" 600 "$protect
"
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
