# shellcheck shell=sh disable=SC2015,SC2154
# Runs on the hypervisor, as a user who may manage the system's VMs. It changes them only through libvirt.
set -eu
export LC_ALL=C PATH="$PATH:/usr/sbin:/sbin"
work=${XDG_CACHE_HOME:-$HOME/.cache}/clusterplan/libvirt

fail() {
    printf '\nclusterplan: %s\n' "$1" >&2
    exit 1
}

command -v virsh >/dev/null || fail "virsh is not installed there; install libvirt and QEMU"

virsh() {
    command virsh --quiet --connect qemu:///system "$@"
}

# A script outlives a run that is killed, so the next one waits for it.
lock_vm() {
    mkdir -p "$work"
    exec 8>"$work/vm-$name.lock"
    flock 8
}

# libvirt refuses to read a pool afresh while it copies one of its volumes.
lock_storage() {
    mkdir -p "$work"
    exec 9>"$work/storage.lock"
    flock 9
}

all_vms() {
    virsh list --all --uuid || fail "libvirt does not answer; start it, and put this user in its group"
}

# require_gone UUID MESSAGE: a question about a VM may fail only because it has just been deleted.
require_gone() {
    remaining=$(all_vms) || exit
    case $remaining in *"$1"*) fail "$2" ;; esac
}

list_vms() {
    vms=$(all_vms)
    describe_vms
}

find_vm() {
    names=$(virsh list --all --name) || fail "libvirt does not answer; start it, and put this user in its group"
    printf '%s\n' "$names" | sed 's/ *$//' | grep -qxF "$name" || return 0
    vms=$(virsh domuuid "$name") || fail "libvirt lists the VM $name, and does not describe it"
    describe_vms
}

describe_vms() {
    active=$(virsh list --uuid)
    for vm in $vms; do
        if xml=$(virsh dumpxml --inactive "$vm"); then
            echo "vm:$vm"
            printf '%s\n' "$xml" | sed "s/^/$vm:/"
        else
            require_gone "$vm" "libvirt lists the VM $vm, and does not describe it"
        fi
    done
    for vm in $active; do echo "active:$vm"; done
}

list_addresses() {
    for vm in $vms; do
        found=$(virsh domifaddr "$vm" --full --source lease 2>/dev/null) || true
        [ -n "$found" ] || found=$(virsh domifaddr "$vm" --full --source agent 2>/dev/null) || true
        printf '%s\n' "$found" | sed "s/^/$vm:/"
    done
}

describe_platform() {
    virsh pool-list --name | sed 's/ *$//' | grep -qxF "$pool" ||
        fail "libvirt has no active storage pool \"$pool\"; make one with \`virsh pool-define-as\` and \`virsh pool-start\`, or set \`libvirt.pool\`"
    virsh pool-dumpxml "$pool" | sed 's/^/pool:/'
    if [ -n "$bridge" ]; then
        ip link show dev "$bridge" >/dev/null || fail "the hypervisor has no bridge \"$bridge\"; make it, or correct \`libvirt.bridge\`"
    else
        virsh net-list --name | grep -qxF "$network" ||
            fail "libvirt has no active network \"$network\"; run \`virsh net-start\` and \`virsh net-autostart\` on it, or set \`libvirt.network\`"
        virsh net-dumpxml "$network" | sed 's/^/network:/'
    fi
    echo "processor:$(uname -m)"
    ! virsh domcapabilities --virttype kvm >/dev/null 2>&1 || echo kvm:yes
    has_image || case $image in
        /*) [ -r "$image" ] || fail "the hypervisor has no file $image that this user can read; correct \`libvirt.image\`" ;;
        *) command -v curl >/dev/null || fail "the hypervisor needs curl to download the image; install it" ;;
    esac
}

has_volume() {
    virsh vol-key --pool "$pool" "$1" >/dev/null 2>&1
}

capacity_of() {
    virsh vol-info --bytes --pool "$pool" "$1" | awk '$1 == "Capacity:" { print $2 }'
}

refresh_pool() {
    virsh pool-refresh "$pool" >&2 || fail "libvirt cannot read the storage pool \"$pool\""
}

# A volume that only seems absent, because libvirt cannot be asked, is an error.
delete_volume() {
    volumes=$(virsh vol-list --pool "$pool") || fail "libvirt cannot list the storage pool \"$pool\""
    printf '%s\n' "$volumes" | awk '{ print $1 }' | grep -qxF "$1" || return 0
    virsh vol-delete --pool "$pool" "$1" >&2 || fail "libvirt cannot delete the volume $1"
}

# upload VOLUME BYTES, from standard input.
upload() {
    virsh vol-create-as "$pool" "$1" "$2" --allocation 0 --format raw </dev/null >&2 &&
        virsh vol-upload --pool "$pool" "$1" /dev/stdin >&2 || fail "libvirt cannot store the volume $1; is the pool full?"
}

# A volume cannot be renamed, so a second one says that the first is whole.
has_image() {
    has_volume "$base.checked" && has_volume "$base"
}

fetch_image() {
    lock_storage
    refresh_pool
    if ! has_image; then
        delete_volume "$base.checked"
        delete_volume "$base"
        file=$image
        case $image in /*) ;; *)
            file=$work/download
            trap 'rm -f "$work/download"' EXIT
            curl --fail --silent --show-error --location --globoff --retry 2 --connect-timeout 20 --speed-limit 1 --speed-time 60 \
                --output "$file" "$image" || fail "the hypervisor cannot download $image"
            ;;
        esac
        found=$("$hasher" <"$file")
        [ "${found%% *}" = "$checksum" ] ||
            fail "the checksum of $image is ${found%% *}, not \`libvirt.checksum\`; check what has changed before you update that"
        size=$(wc -c <"$file")
        upload "$base" "$size" <"$file"
        # Only now does libvirt see which format it has.
        refresh_pool
        virsh vol-create-as "$pool" "$base.checked" 1 --format raw >&2
    fi
    size=$(capacity_of "$base")
    [ "$size" -le "$system_bytes" ] || fail "the image needs a \`libvirt.disk\` of at least $((size / 1048576 + 1))MiB"
}

# Every command names the VM by its UUID, which no other can have.
guard() {
    [ "$(virsh domname "$uuid")" = "$name" ] && virsh metadata "$uuid" "$namespace" --config >/dev/null ||
        fail "the VM $name is gone, or has lost this cluster's mark; plan again"
}

is_active() {
    active=$(virsh list --uuid) || fail "libvirt does not answer"
    case $active in *"$uuid"*) true ;; *) false ;; esac
}

write_mark() {
    virsh metadata "$uuid" "$namespace" --key clusterplan --set "$1" --config >&2 || fail "libvirt cannot mark the VM $name"
    ! is_active || virsh metadata "$uuid" "$namespace" --key clusterplan --set "$1" --live >&2 || true
}

# Each line of $disks is "VOLUME BYTES", and then the XML to attach it with, if it is not attached yet.
provide_disks() {
    printf '%s' "$disks" | while read -r volume bytes xml; do
        has_volume "$volume" || virsh vol-create-as "$pool" "$volume" "$bytes" --allocation 0 --format qcow2 </dev/null >&2 ||
            fail "libvirt cannot make the volume $volume; is the pool full?"
        [ "$(capacity_of "$volume")" -ge "$bytes" ] || virsh vol-resize --pool "$pool" "$volume" "$bytes" </dev/null >&2 ||
            fail "libvirt cannot grow the volume $volume"
        [ -z "$xml" ] || printf %s "$xml" | virsh attach-device "$uuid" /dev/stdin --config >&2 ||
            fail "libvirt cannot attach the volume $volume"
    done
}

# The mark comes first, and names each volume before it exists. libvirt refuses a name that another UUID has.
create_vm() {
    printf %s "$domain" | virsh define /dev/stdin >&2 || fail "libvirt cannot define the VM $name"
    # A whole copy, because libvirt lets anyone delete an image that other disks are backed by.
    printf %s "$system_volume" | virsh vol-create-from "$pool" /dev/stdin "$base" --inputpool "$pool" >&2 ||
        fail "libvirt cannot copy the image for $name; is the pool full?"
    provide_disks
    printf %s "$seed" | base64 -d | upload "$seed_volume" "$seed_bytes"
    virsh autostart "$uuid" >&2
    write_mark "$mark_after"
    exec 9>&-
}

start_vm() {
    is_active || virsh start "$uuid" >&2 || fail "libvirt cannot start the VM $name"
}

cut_power() {
    ! is_active || virsh destroy "$uuid" >&2 || ! is_active || fail "libvirt cannot stop the VM $name"
}

# A guest that is still booting misses the power button, so it is pressed again and again, for five minutes.
stop_vm() {
    waited=0
    while is_active && [ "$waited" -lt 300 ]; do
        [ $((waited % 10)) != 0 ] || virsh shutdown "$uuid" >&2 || true
        waited=$((waited + 1))
        sleep 1
    done
    cut_power
}

# In place, so that the VM keeps whatever others have attached to it.
edit_vm() {
    lock_storage
    refresh_pool
    write_mark "$mark_before"
    provide_disks
    exec 9>&-
    # A saved state would bring back the former sizes, over disks that have changed.
    virsh managedsave-remove "$uuid" >&2 &&
        virsh setvcpus "$uuid" "$cpus" --config --maximum >&2 && virsh setvcpus "$uuid" "$cpus" --config >&2 &&
        virsh setmaxmem "$uuid" "$memory" --config >&2 && virsh setmem "$uuid" "$memory" --config >&2 ||
        fail "libvirt cannot resize the VM $name"
    write_mark "$mark_after"
}

# A change that fails must not leave the node down.
resize_vm() {
    stop_vm
    trap 'is_active || virsh start "$uuid" >&2' EXIT
    edit_vm
    trap - EXIT
}

# The other VMs' disks, and the volumes that any volume of the pool is an overlay on.
list_used_volumes() {
    vms=$(all_vms) || exit
    for vm in $vms; do
        [ "$vm" = "$uuid" ] || { virsh domblklist "$vm" && virsh domblklist "$vm" --inactive; } ||
            require_gone "$vm" "libvirt cannot list the disks of the VM $vm"
    done
    volumes=$(virsh vol-list --pool "$pool") || fail "libvirt cannot list the storage pool \"$pool\""
    printf '%s\n' "$volumes" | sed -n 's|^[^/]*\(/.*[^ ]\) *$|\1|p' | while read -r path; do
        virsh vol-dumpxml "$path" </dev/null | sed -n '/<backingStore>/,/<\/backingStore>/p'
    done
}

# The VM goes last, so that a run that is cut short still finds the rest.
delete_vm() {
    cut_power
    lock_storage
    refresh_pool
    in_use=$(list_used_volumes)
    write_mark "$mark_before"
    for volume in $own_volumes; do
        case $in_use in *"$volume"*) echo "spared:$volume" ;; *) delete_volume "$volume" ;; esac
    done
    virsh undefine "$uuid" --managed-save --snapshots-metadata --checkpoints-metadata --nvram >&2 ||
        fail "libvirt cannot delete the VM $name"
}
