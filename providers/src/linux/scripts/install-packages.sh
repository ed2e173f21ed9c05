# shellcheck shell=sh disable=SC2154,SC2086
claim
umask 022
use_proxy

note_if_missing() {
    is_met "$@" || packages="$packages $(package_name "$1" "$2")"
}

find_missing() {
    packages=
    each_need "$wanted" note_if_missing
}

# apt can wait only for dpkg's lock, not for its own. So the script ends with the holder, and is run again.
run_apt() {
    said=$(DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1 apt-get -q "$@" 2>&1 </dev/null) || true
    printf '%s\n' "$said" >&2
    case $said in *'Could not get lock '*) ;; *) return 0 ;; esac
    printf '%s\n' "$said" | sed -n 's/^.*Could not get lock /locked:/p'
    exit 0
}

# Every package manager but apt waits for a lock that another process holds.
install_them() {
    [ "$manager" != apt-get ] || run_apt -y --no-install-recommends --no-remove install $packages
    case $manager in
    apt-get) ;;
    dnf) dnf -y install $packages ;;
    zypper) ZYPP_LOCK_TIMEOUT=300 zypper --non-interactive --gpg-auto-import-keys install $packages ;;
    rpm-ostree)
        waited=0
        while rpm-ostree status | grep -q '^State: busy' && [ $((waited += 2)) -lt 300 ]; do sleep 2; done
        rpm-ostree install -y --idempotent --allow-inactive --apply-live $packages
        ;;
    *) fail "the host has none of apt, dnf, zypper and rpm-ostree; install$packages by hand" ;;
    esac >&2 </dev/null || true
    find_missing
}

is_layered() {
    [ "$manager" = rpm-ostree ] || return 1
    deployments=$(rpm-ostree status --json)
    for package in $packages; do
        case $deployments in *"\"$package\""*) ;; *) return 1 ;; esac
    done
}

# Success is judged by what is there afterwards, and sources are touched only if that is too little.
find_missing
[ -z "$packages" ] || [ -w /usr ] || [ "$manager" = rpm-ostree ] ||
    fail "the host's /usr is read-only; add$packages to its image, or with \`transactional-update pkg install\` and a reboot"
[ -z "$packages" ] || install_them
if [ -n "$packages" ] && ! is_layered; then
    case "$packages " in *" tailscale "*) add_tailscale_repository ;; esac
    [ "$manager" != apt-get ] || run_apt update
    add_repositories
    install_them
fi
if [ -n "$packages" ]; then
    is_layered || fail "$manager cannot install$packages"
    touch "$reboot_flag"
    echo reboot:needed
fi
