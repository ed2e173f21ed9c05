# shellcheck shell=sh disable=SC2154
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

vet_replacement() {
    ! lima list --json | grep -F "\"name\":\"$name\"" | grep -q '"protected":true' || fail "Lima protects $name; run \`limactl unprotect $name\`"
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

start_vm() {
    if [ "$autostart" = disable ]; then
        lima autostart disable "$name" >/dev/null 2>&1 || true
    elif ! lima autostart enable "$name" >&2; then
        # Lima leaves the unit behind, and would then try to start the VM through it.
        rm -f "${XDG_CONFIG_HOME:-$HOME/.config}/systemd/user/lima-vm@$name.service"
        fail "Lima cannot start $name at login; on Linux run \`loginctl enable-linger\`, or set \`lima.autostart = false\`"
    fi
    lima start "$name" --timeout=15m >&2 || fail "Lima cannot start the VM $name"
}

delete_vm() {
    lima delete --force "$name" >&2 || fail "Lima cannot delete the VM $name"
}
