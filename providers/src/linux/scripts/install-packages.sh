# shellcheck shell=sh disable=SC2154,SC2086
claim
umask 022

note_if_missing() {
    is_met "$@" || packages="$packages $(package_name "$1" "$2")"
}

find_missing() {
    packages=
    each_need "$wanted" note_if_missing
}

# Each of them waits for a lock that another process holds.
install_them() {
    case $manager in
    apt-get)
        DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1 \
            apt-get -q -y -o DPkg::Lock::Timeout=300 --no-install-recommends --no-remove install $packages
        ;;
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

add_tailscale_repository() {
    # shellcheck disable=SC1091
    . /etc/os-release
    site=https://pkgs.tailscale.com/stable
    case $manager,$ID in
    apt-get,*)
        curl -fsSL "$site/$ID/${VERSION_CODENAME:-}.noarmor.gpg" -o /usr/share/keyrings/tailscale-archive-keyring.gpg &&
            curl -fsSL "$site/$ID/$VERSION_CODENAME.tailscale-keyring.list" -o /etc/apt/sources.list.d/tailscale.list
        ;;
    zypper,*) curl -fsSL "$site/opensuse/tumbleweed/tailscale.repo" -o /etc/zypp/repos.d/tailscale.repo ;;
    *,fedora) curl -fsSL "$site/fedora/tailscale.repo" -o /etc/yum.repos.d/tailscale.repo ;;
    *) curl -fsSL "$site/rhel/${VERSION_ID%%.*}/tailscale.repo" -o /etc/yum.repos.d/tailscale.repo ;;
    esac || fail "Tailscale's repository cannot be added; install Tailscale by hand"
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
[ -z "$packages" ] || install_them
if [ -n "$packages" ] && ! is_layered; then
    case "$packages " in *" tailscale "*) add_tailscale_repository ;; esac
    [ "$manager" != apt-get ] || apt-get -q update >&2 </dev/null || true
    add_repositories
    install_them
fi
if [ -n "$packages" ]; then
    is_layered || fail "$manager cannot install$packages"
    touch "$reboot_flag"
    echo reboot:needed
fi
