#!/bin/sh
# deb.sh UNPACKED_ARCHIVE VERSION TARGET FOLDER: makes a Debian package of what bundle.sh has gathered.
set -eu
umask 022
from=$1 version=$2 folder=$4
case $3 in
  x86_64-*) architecture=amd64 ;;
  aarch64-*) architecture=arm64 ;;
  *) echo "No Debian architecture is known for $3." >&2 && exit 1 ;;
esac
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
root=$work/package share=$work/package/usr/share

install -D -m 755 "$from/clusterplan" "$root/usr/bin/clusterplan"
install -D -m 644 -t "$share/man/man1" "$from"/man1/*.1
gzip -9n "$share"/man/man1/*.1
install -D -m 644 "$from/completions/clusterplan.bash" "$share/bash-completion/completions/clusterplan"
install -D -m 644 -t "$share/fish/vendor_completions.d" "$from/completions/clusterplan.fish"
install -D -m 644 -t "$share/zsh/vendor-completions" "$from/completions/_clusterplan"

mkdir -p "$share/doc/clusterplan" "$root/DEBIAN"
cat - "$from/LICENSE-gitleaks" >"$share/doc/clusterplan/copyright" <<END
clusterplan is under the Apache License, Version 2.0, whose text is in
/usr/share/common-licenses/Apache-2.0.

It includes the rules of Gitleaks, which are under this licence:

END

depends='ca-certificates, openssh-client'
# The releases are static. Another binary may need all that this machine's libc has.
if ldd "$from/clusterplan" 2>/dev/null | grep -q 'libc\.so\.6'; then
  depends="$depends, libc6 (>= $(getconf GNU_LIBC_VERSION | cut -d' ' -f2)), libgcc-s1"
fi

# With a tilde, 1.0.0-rc.1 sorts before 1.0.0.
cat >"$root/DEBIAN/control" <<END
Package: clusterplan
Version: $(echo "$version" | tr - '~')
Architecture: $architecture
Maintainer: The clusterplan project
Installed-Size: $(du -sk --apparent-size "$root/usr" | cut -f1)
Depends: $depends
Recommends: git
Section: admin
Priority: optional
Description: plan and apply for K3s, kubeadm and Talos clusters
 One TOML file describes a Kubernetes cluster. clusterplan shows what would
 change and what that disrupts, and then does it without giving up etcd's quorum.
END
(cd "$root" && find usr -type f -exec md5sum {} + | sort -k2 >DEBIAN/md5sums)

# Debian 11 cannot read zstd, which is Ubuntu's default.
dpkg-deb --root-owner-group -Zgzip -z6 --build "$root" "$folder/clusterplan_${version}_$architecture.deb"
