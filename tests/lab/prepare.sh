#!/bin/bash
# Fills $LAB_CACHE with the hosts' file system, the real programs and the releases.
# Only lab.sh runs this. Prints the file system's path.

# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/common.sh"
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/cache.sh"

VERSIONS=(v1.33.4+k3s1 v1.34.3+k3s1 v1.34.3+k3s2)
INSTALLED=systemd,systemd-sysv,dbus,openssh-server,sudo,python3,curl,ca-certificates,openssl
INSTALLED+=,iptables,iproute2,iputils-ping,procps,kmod,fish
INSTALLABLE="firewalld ufw nftables conntrack socat open-iscsi nfs-common python3-apt"
INSTALLABLE+=" docker.io dnf zypper rpm createrepo-c"
INSTALLABLE+=" containerd runc containernetworking-plugins haproxy ethtool keepalived git"
INSTALLABLE+=" policycoreutils acl netbase $IPTABLES ${LAB_EXTRA_DEBS:-}"

# make_rootfs DIR INSTALLED INSTALLABLE
make_rootfs() (
  need mmdebstrap:mmdebstrap apt-ftparchive:apt-utils
  mirror=$(debian_mirror)
  apt-config dump | sed -nE '/^Acquire::(Check-|https?::Proxy)/p' >"$LAB_CACHE/apt.conf"
  # shellcheck disable=SC2016
  INSTALLABLE=$3 unshare --mount mmdebstrap --mode=root --variant=minbase \
    --include="$2" --aptopt="$LAB_CACHE/apt.conf" --dpkgopt=force-unsafe-io \
    --customize-hook='mkdir -p "$1/srv/debs/partial" && APT_CONFIG=$MMDEBSTRAP_APT_CONFIG \
      apt-get -y --download-only --reinstall -o Dir::Cache::Archives="$1/srv/debs" \
      install $INSTALLABLE' \
    bookworm "$1" "$mirror" >"$LAB_CACHE/rootfs.log" 2>&1 ||
    die "mmdebstrap failed; see $LAB_CACHE/rootfs.log"

  cd "$1"
  rm -rf srv/debs/{partial,lock} etc/apt/apt.conf.d/99mmdebstrap etc/ssh/ssh_host_*
  rm -f var/lib/dbus/machine-id etc/systemd/system/timers.target.wants/*
  # Each kubeadm host installs these, and would spend three seconds on xz.
  for deb in srv/debs/{containerd,containernetworking-plugins,runc}_*.deb; do
    dpkg-deb --raw-extract "$deb" unpacked
    dpkg-deb -Znone --build unpacked "$deb" >/dev/null
    rm -r unpacked
  done
  (cd srv/debs && apt-ftparchive packages . >Packages)
  echo 'deb [trusted=yes] file:/srv/debs ./' >etc/apt/sources.list
  chroot . apt-get -qq update
  : >etc/resolv.conf
  echo LANG=C.UTF-8 >etc/default/locale
  chroot . useradd --create-home --shell /bin/bash --password '*' lab
  echo 'lab ALL=(ALL) NOPASSWD: ALL' | install -m 440 /dev/stdin etc/sudoers.d/lab
  cat >etc/ssh/sshd_config.d/lab.conf <<END
HostKey /etc/ssh/ssh_host_ed25519_key
AuthorizedKeysFile .ssh/authorized_keys /etc/ssh/lab_authorized_keys
END
  printf 'ReadKMsg=no\nAudit=\nStorage=volatile\n' >>etc/systemd/journald.conf
  # These units act on the kernel or on hardware, which belong to the real machine.
  systemctl --quiet --root=. mask getty.target systemd-{binfmt,pstore,remount-fs}.service \
    systemd-{random-seed,modules-load}.service systemd-journald-audit.socket \
    proc-sys-fs-binfmt_misc.{auto,}mount dev-hugepages.mount \
    sys-{kernel-config,kernel-debug,kernel-tracing,fs-fuse-connections}.mount
  mkdir -p opt/lab
)

# make_image DIR TAG  One layer of busybox. It only sleeps, so it is also the pause image.
make_image() (
  busybox=$SHARE/debs/bin/busybox
  mkdir -p "$1"/layer/{bin,tmp} && cd "$1"
  cp "$busybox" layer/bin/
  for applet in $("$busybox" --list); do
    [[ $applet == busybox ]] || ln -s busybox "layer/bin/$applet"
  done
  echo "$2" >layer/image
  tar -C layer -cf layer.tar .
  cat >config.json <<END
{"architecture": "amd64", "os": "linux",
 "config": {"Env": ["PATH=/bin"], "Cmd": ["sh", "-c", "trap exit TERM; sleep 2147483647 & wait"]},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$(sha256sum layer.tar | cut -c-64)"]}}
END
  echo "[{\"Config\": \"config.json\", \"RepoTags\": [\"$2\"], \"Layers\": [\"layer.tar\"]}]" \
    >manifest.json
  tar --remove-files -cf image.tar manifest.json config.json layer.tar
  rm -r layer
)

# make_charts DIR HASH  HASH is there only to be part of the recipe.
make_charts() {
  local version helm=$LAB_CACHE/helm/bin/helm
  for version in 1.0.0 1.1.0; do
    "$helm" package "$HERE/helm/hello" --version "$version" --destination "$1"
  done
  "$helm" repo index "$1"
}

# blob FILE TYPE  Moves FILE into blobs/, and prints its descriptor.
blob() {
  local digest
  digest=sha256:$(sha256sum "$1" | cut -c-64)
  printf '{"mediaType": "application/vnd.oci.image.%s", "digest": "%s", "size": %s}' \
    "$2" "$digest" "$(stat -c %s "$1")"
  mv "$1" "blobs/$digest"
}

# make_registry DIR HASH  The Helm Job's image, as files that answer a pull.
make_registry() (
  mkdir -p "$1"/klipper-helm/{blobs,manifests,layer} && cd "$1/klipper-helm"
  tar -xOf "$SHARE/busybox/image.tar" layer.tar | tar -xC layer
  install "$LAB_CACHE/helm/bin/helm" "$HERE/helm/job.sh" layer/bin/
  tar --remove-files -C layer -cf layer.tar .
  cat >config.json <<END
{"architecture": "amd64", "os": "linux",
 "config": {"User": "1000", "Env": ["PATH=/bin", "HOME=/tmp"], "Entrypoint": ["job.sh"]},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$(sha256sum layer.tar | cut -c-64)"]}}
END
  cat >manifests/1 <<END
{"schemaVersion": 2, "mediaType": "application/vnd.oci.image.manifest.v1+json",
 "config": $(blob config.json config.v1+json), "layers": [$(blob layer.tar layer.v1.tar)]}
END
  cp manifests/1 "manifests/sha256:$(sha256sum manifests/1 | cut -c-64)"
)

# make_tools DIR HASH  HASH is there only to be part of the recipe.
make_tools() {
  mkdir "$1"
  find "$HERE/tools" -maxdepth 1 -type f -exec install -t "$1" {} +
}

# make_release DIR VERSION HASH [EXECUTABLE]  HASH is there only to be part of the recipe.
make_release() (
  mkdir "$1" && cd "$1"
  if [[ ${4:-} ]]; then
    install "$4" k3s
  else
    mkdir -p app/standin
    cp "$HERE"/standin/*.py app/standin/
    echo "$2" >app/standin/VERSION
    # A zip cannot cache bytecode, and compiling at each start is slow.
    python3 -m compileall -q -b --invalidation-mode unchecked-hash app
    python3 -m zipapp app --main standin.cli:main --python '/usr/bin/python3 -IS' --output k3s
    rm -r app
  fi
  cp "$SHARE/airgap/image.tar" k3s-airgap-images-amd64.tar
  sha256sum k3s-airgap-images-amd64.tar k3s >sha256sum-amd64.txt
)

make_dirs
need python3:python3 ip:iproute2 ssh:openssh-client sysctl:procps
exec 9>"$LAB_CACHE/lock" && flock 9

# An overlay's lower layer must not change, so each recipe has its own folder.
# A running lab holds a shared lock on the one that it uses.
rootfs=$LAB_CACHE/rootfs-$(recipe make_rootfs "$INSTALLED" "$INSTALLABLE")
cached "$rootfs" make_rootfs "$INSTALLED" "$INSTALLABLE"
for old in "$LAB_CACHE"/rootfs-*; do
  [[ $old == "$rootfs" ]] || flock -n "$old" rm -rf --one-file-system "$old" || true
done

# The stand-in's bytecode must be for the hosts' Python, or each start would compile it again.
[[ $(python3 -V) == "Python 3.11."* ]] || python3() { "$rootfs/usr/bin/python3" -IB "$@"; }

for kube in 1.33.4 1.34.3; do
  cached "$SHARE/kube-$kube" from_conda kubernetes-{server,node,client}="$kube"
done
cached "$SHARE/runtime" from_conda runc cni-plugins
# shellcheck disable=SC2086
cached "$SHARE/debs" from_debian bookworm containerd busybox-static python3-yaml conntrack $IPTABLES
cached "$SHARE/etcd" from_debian trixie etcd-server etcd-client # Debian 12 has only 3.4
cached "$SHARE/busybox" make_image lab.invalid/busybox:1
cached "$SHARE/airgap" make_image lab.invalid/airgap:1
cached "$SHARE/tools" make_tools "$(grep -hs -d skip '' "$HERE"/tools/* | sha256sum)"
cached "$LAB_CACHE/helm" from_conda kubernetes-helm=3.19.0
cached "$LAB_CACHE/s3" from_conda seaweedfs=4.18
cached "$RELEASES/charts" make_charts "$(cat "$HERE"/helm/hello/{,templates/}*.yaml | sha256sum)"
cached "$RELEASES/v2" make_registry \
  "$(cat "$HERE/helm/job.sh" "$LAB_CACHE/helm/.recipe" "$SHARE/busybox/.recipe" | sha256sum)"

real=
if [[ ${K3S_BINARY:-} ]]; then
  K3S_BINARY=$(realpath -e "$K3S_BINARY")
  real=$("$K3S_BINARY" --version | awk 'NR == 1 {print $3}')
  [[ $real =~ ^v[0-9][0-9a-z.+-]*$ ]] || die "$K3S_BINARY --version names no version"
  cached "$RELEASES/$real" make_release "$real" \
    "$(cat "$K3S_BINARY" "$SHARE/airgap/.recipe" | sha256sum)" "$K3S_BINARY"
fi
source_hash=$(cat "$HERE"/standin/*.py "$SHARE/airgap/.recipe" | sha256sum)
for version in "${VERSIONS[@]}"; do
  [[ $version == "$real" ]] || cached "$RELEASES/$version" make_release "$version" "$source_hash"
done
echo "$rootfs"
