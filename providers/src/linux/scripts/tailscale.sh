# shellcheck shell=sh disable=SC2154
# This system's folder at Tailscale's site, from the variables of /etc/os-release. A derived system takes that of its base.
tailscale_repository() {
    major=${VERSION_ID:-}
    major=${major%%.*}
    case $manager,$ID,${UBUNTU_CODENAME:+ubuntu}${DEBIAN_CODENAME:+debian} in
    apt-get,*,ubuntu*) echo "ubuntu/$UBUNTU_CODENAME" ;;
    apt-get,*,debian) echo "debian/$DEBIAN_CODENAME" ;;
    apt-get,debian,* | apt-get,raspbian,*) echo "$ID/${VERSION_CODENAME:-sid}" ;;
    # Tailscale's own installer gives this one to systems that name no base.
    apt-get,*) echo debian/bullseye ;;
    zypper,opensuse-leap,* | zypper,sles,*) echo "opensuse/leap/$VERSION_ID" ;;
    zypper,*) echo opensuse/tumbleweed ;;
    *,rhel,* | *,centos,*) echo "$ID/$major" ;;
    *,ol,*) echo "oracle/$major" ;;
    *,amzn,*) echo "amazon-linux/$VERSION_ID" ;;
    *) echo fedora ;;
    esac
}

add_tailscale_repository() {
    # shellcheck disable=SC1091
    site=https://pkgs.tailscale.com/stable/$(. /etc/os-release && tailscale_repository)
    case $manager in
    apt-get)
        curl -fsSL "$site.noarmor.gpg" -o /usr/share/keyrings/tailscale-archive-keyring.gpg &&
            curl -fsSL "$site.tailscale-keyring.list" -o /etc/apt/sources.list.d/tailscale.list
        ;;
    zypper) curl -fsSL "$site/tailscale.repo" -o /etc/zypp/repos.d/tailscale.repo ;;
    *) curl -fsSL "$site/tailscale.repo" -o /etc/yum.repos.d/tailscale.repo ;;
    esac || fail "Tailscale's repository cannot be added; install Tailscale by hand"
}
