# shellcheck shell=sh disable=SC2015,SC2154
# Runs as the user who owns the VMs, on macOS or Linux.
set -eu
# A login over SSH lacks Homebrew, through which Lima also finds QEMU.
export PATH="$PATH:/opt/homebrew/bin:/usr/local/bin"

fail() {
    printf '\nclusterplan: %s\n' "$1" >&2
    exit 1
}

command -v limactl >/dev/null || fail "limactl is not installed there; install Lima 2.2 or later"

lima() {
    limactl --tty=false "$@"
}

list_vms() {
    vms=$(lima list --json) || fail "\`limactl list\` fails; Lima 2.2 or later is needed, and it does not run as root"
    [ -n "$vms" ] || return 0
    printf '%s\n' "$vms" | sed 's/^/vm:/'
    key=$(printf '%s\n' "$vms" | sed -n 's/.*"IdentityFile": *"\([^"]*\)".*/\1/p' | head -n 1)
    [ ! -r "$key" ] || sed 's/^/key:/' "$key"
}

preflight_deletion() {
    ! lima list --json | grep -F "\"name\":\"$name\"" | grep -q '"protected":true' || fail "Lima protects $name; run \`limactl unprotect $name\`"
    preflight_boot_service
}

preflight_replacement() {
    preflight_deletion
    scratch=$(mktemp -d)
    trap 'rm -rf "$scratch"' EXIT
    printf %s "$file" >"$scratch/new.yaml"
    lima validate "$scratch/new.yaml" >&2 || fail "Lima rejects the VM that would replace $name, so that is left as it is"
}

create_vm() {
    said=$(printf %s "$file" | lima create "--name=$name" - 2>&1) && return
    printf '%s\n' "$said" >&2
    # An image that cannot be fetched leaves a VM behind that would never start.
    case $said in *"already exists"*) ;; *) lima delete --force "$name" >&2 || true ;; esac
    fail "Lima cannot create the VM $name"
}

# Forced only if it will not stop otherwise, or is not running.
stop_vm() {
    lima stop "$name" >/dev/null 2>&1 || lima stop --force "$name" >&2 || fail "Lima cannot stop the VM $name"
}

edit_vm() {
    lima edit "$name" --set "$edit" >&2 || fail "Lima cannot change the VM $name"
}

is_mac() {
    [ "$(uname -s)" = Darwin ]
}

starts_at_boot() {
    is_mac && launchctl print "system/io.lima-vm.daemon.$name" >/dev/null 2>&1
}

# Lima cannot take back a registration that it could not finish, and would try to start the VM through it.
forget_login() {
    rm -f "${XDG_CONFIG_HOME:-$HOME/.config}/systemd/user/lima-vm@$name.service" \
        "$HOME/Library/LaunchAgents/io.lima-vm.autostart.$name.plist"
}

disable_autostart() {
    lima autostart disable "$name" >/dev/null 2>&1 || forget_login
}

has_sudo() {
    sudo -n true 2>/dev/null
}

# This file says that we made the VM's boot service.
boot_note() {
    printf %s "${LIMA_HOME:-$HOME/.lima}/$name/clusterplan-boot-service"
}

# A boot service that the user made is theirs to remove, and never stands in the way.
preflight_boot_service() {
    [ ! -e "$(boot_note)" ] || ! starts_at_boot || has_sudo ||
        fail "only root can keep $name from starting at boot; run \`limactl autostart disable $name\` there"
}

preflight_autostart() {
    [ "$autostart" = enable ] || preflight_boot_service
}

# Lima keeps the boot service even when the VM is deleted, and would then make a default VM of that name.
remove_boot_service() {
    preflight_boot_service
    if starts_at_boot; then
        forget_login
        if ! { has_sudo && lima autostart disable "$name" >&2; }; then
            [ ! -e "$(boot_note)" ] || fail "Lima cannot keep $name from starting at boot; run \`limactl autostart disable $name\` there"
            echo "boot-service:stays"
        fi
    fi
    rm -f "$(boot_note)"
}

# Lima writes down which VM has which address only when its last VM is stopped with limactl. After the host's reboot
# it would hand them out afresh, in the order in which the VMs ask, and etcd's members would swap addresses.
keep_addresses() {
    folder=${LIMA_HOME:-$HOME/.lima}/_networks/user-v2
    [ "$network" = user-v2 ] && [ -S "$folder/user-v2_ep.sock" ] || return 0
    # Until the file is current, because another VM's start may have put an older list over ours.
    while leases=$(curl --fail --silent --show-error --max-time 30 --noproxy '*' \
        --unix-socket "$folder/user-v2_ep.sock" http://lima/services/dhcp/leases); do
        [ "$leases" != "$(cat "$folder/leases.json" 2>/dev/null)" ] || return 0
        printf '%s\n' "$leases" >"$folder/leases.json.$name"
        mv "$folder/leases.json.$name" "$folder/leases.json"
    done
    echo "$name runs, but curl cannot ask Lima's network for its addresses, which may then change at the host's next boot" >&2
}

start_vm() {
    at_boot=no
    if [ "$autostart" = disable ]; then
        remove_boot_service
        disable_autostart
    elif starts_at_boot; then
        forget_login
    elif is_mac && ! launchctl print "gui/$(id -u)" >/dev/null 2>&1; then
        # A start at login goes through the desktop session, and this Mac has none.
        forget_login
        has_sudo ||
            fail "nobody is logged in to the Mac, so only root can have $name start by itself; log in, allow sudo without a password, or set \`lima.autostart = false\`"
        at_boot=yes
    elif ! lima autostart enable "$name" >&2; then
        forget_login
        fail "Lima cannot start $name at login; on Linux run \`loginctl enable-linger\`, or set \`lima.autostart = false\`"
    fi
    lima start "$name" --timeout=15m >&2 || fail "Lima cannot start the VM $name"
    keep_addresses
    # Last, because launchd runs the service at once, and two starts would collide.
    [ "$at_boot" = yes ] || return 0
    touch "$(boot_note)"
    lima autostart enable --condition=boot "--user=$(id -un)" "$name" >&2 ||
        fail "$name runs, but Lima cannot have it start at boot; run \`limactl autostart enable --condition=boot $name\` there"
}

delete_vm() {
    remove_boot_service
    lima delete --force "$name" >&2 || fail "Lima cannot delete the VM $name"
    forget_login
}
