#!/bin/bash
# Installs libvirt and QEMU. With --guest, it also builds a cloud image in $LAB_CACHE/libvirt. Only lab.sh runs this.

# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/../common.sh"
# shellcheck source-path=SCRIPTDIR source=../cache.sh
source "$HERE/cache.sh"
WORK=$LAB_CACHE/libvirt

# As in Debian's own cloud images, cloud-init sets up the network through netplan.
GUEST=linux-image-cloud-amd64,systemd,systemd-sysv,udev,dbus,cloud-init,cloud-guest-utils,netplan.io,fdisk,e2fsprogs
GUEST+=,openssh-server,sudo,curl,ca-certificates,openssl,iptables,iproute2,procps,kmod,conntrack,socat,apparmor

# make_rootfs DIR PACKAGES
make_rootfs() (
  mirror=$(debian_mirror)
  apt-config dump | sed -nE '/^Acquire::(Check-|https?::Proxy)/p' >"$WORK/apt.conf"
  # shellcheck disable=SC2016
  unshare --mount mmdebstrap --mode=root --variant=minbase --include="$2" --aptopt="$WORK/apt.conf" \
    --dpkgopt=force-unsafe-io --essential-hook='mkdir -p "$1/etc/initramfs-tools/conf.d" &&
      printf "MODULES=list\nRESUME=none\n" >"$1/etc/initramfs-tools/conf.d/lab" &&
      printf "virtio_pci\nvirtio_blk\next4\n" >"$1/etc/initramfs-tools/modules"' \
    --dpkgopt=force-confold bookworm "$1" "$mirror" >"$WORK/rootfs.log" 2>&1 ||
    die "mmdebstrap failed; see $WORK/rootfs.log"
  cd "$1"
  rm -f etc/ssh/ssh_host_* etc/apt/apt.conf.d/99mmdebstrap var/lib/dbus/machine-id etc/systemd/system/timers.target.wants/*
  for file in etc/machine-id etc/resolv.conf etc/apt/sources.list; do : >"$file"; done
  echo localhost >etc/hostname
  echo '127.0.0.1 localhost' >etc/hosts
  echo LANG=C.UTF-8 >etc/default/locale
  echo 'LABEL=root / ext4 defaults 0 0' >etc/fstab
  # Without a seed, cloud-init must not go looking for a cloud's metadata service.
  printf 'datasource_list: [NoCloud, None]\nlocale: false\n' >etc/cloud/cloud.cfg.d/99-lab.cfg
  systemctl --quiet --root=. enable systemd-networkd
)

# make_image DIR HASH  HASH is there only to be part of the recipe. It needs no loop device.
make_image() (
  mkdir "$1" && cd "$1"
  cp -al "$WORK/rootfs" root
  # What the stand-in for K3s needs on an agent.
  mkdir -p root/opt/lab/kube-1.34.3/bin
  cp -al "$SHARE"/{busybox,debs,runtime} root/opt/lab/
  cp -al "$SHARE"/kube-1.34.3/bin/{kubelet,kube-proxy,kubectl} root/opt/lab/kube-1.34.3/bin/
  truncate -s 2G disk.raw
  printf 'start=2048, size=64MiB, type=e, bootable\nstart=133120, type=83\n' | sfdisk --quiet disk.raw
  dd if=/usr/lib/syslinux/mbr/mbr.bin of=disk.raw bs=440 count=1 conv=notrunc status=none
  printf 'default linux\nlabel linux\nkernel vmlinuz\nappend initrd=initrd root=LABEL=root console=ttyS0 mitigations=off\n' >syslinux.cfg
  mformat -i disk.raw@@1M -T 131072 -h 64 -s 32 -H 2048 ::
  mcopy -i disk.raw@@1M root/boot/vmlinuz-* ::vmlinuz
  mcopy -i disk.raw@@1M root/boot/initrd.img-* ::initrd
  mcopy -i disk.raw@@1M syslinux.cfg ::
  syslinux --offset 1048576 --install disk.raw
  mke2fs -q -t ext4 -L root -d root -E offset=$((65 << 20)) disk.raw $((2048 - 65))M
  qemu-img convert -O qcow2 disk.raw guest.qcow2
  sha256sum guest.qcow2 | cut -c-64 >sha256
  rm -rf root disk.raw syslinux.cfg
)

make_dirs
mkdir -p "$WORK"
exec 9>"$WORK/lock" && flock 9
# These packages bring no service that would start on this machine.
need libvirtd:libvirt-daemon virsh:libvirt-clients qemu-system-x86_64:qemu-system-x86 qemu-img:qemu-utils \
  dnsmasq:dnsmasq-base iptables:iptables isoinfo:genisoimage curl:curl
[[ ${1:-} == --guest ]] || exit 0
[[ -d $SHARE/runtime ]] || lab prepare
need mmdebstrap:mmdebstrap sfdisk:fdisk mke2fs:e2fsprogs mcopy:mtools syslinux:syslinux
[[ -e /usr/lib/syslinux/mbr/mbr.bin ]] || need mbr.bin:syslinux-common
cached "$WORK/rootfs" make_rootfs "$GUEST"
cached "$WORK/image" make_image "$(cat "$WORK/rootfs/.recipe" "$SHARE"/{busybox,debs,runtime,kube-1.34.3}/.recipe | sha256sum)"
