# shellcheck shell=sh disable=SC2154,SC2086
claim
export DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1
umask 022
install_them() {
    apt-get -q -y -o DPkg::Lock::Timeout=300 --no-install-recommends --no-remove install $packages >&2
}
# The package lists are refreshed only if they turn out to be too old.
install_them || { apt-get -q update >&2 || true; install_them; } || fail "apt cannot install $packages"
