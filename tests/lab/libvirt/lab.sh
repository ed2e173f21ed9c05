#!/bin/bash
# Adds a hypervisor with real libvirt and QEMU to the lab of ../lab.sh. It has its own /etc, /var and /run.
#
#   lab.sh prepare [--guest]   install libvirt and QEMU; with --guest, build a cloud image too
#   lab.sh up                  start libvirt, an sshd at 10.77.0.1, and a server of $LAB_DIR/libvirt/images at port 8001
#   lab.sh exec CMD...         run CMD on the hypervisor, as root
#   lab.sh down                end the hypervisor and its VMs; do this before "../lab.sh down"
#
# It has the pool "default", the bridge br0, and the network "routed", with DHCP in 10.78.0.0/24.

# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/../common.sh"
DIR=$LAB_DIR/libvirt

cmd_prepare() { bash "$HERE/libvirt/prepare.sh" "$@"; }

cmd_exec() {
  local pid
  pid=$(live_pid "$DIR/pid") || die "the hypervisor is down"
  exec nsenter --target "$pid" --mount --net --pid -- env --chdir="$PWD" "$@"
}
virsh() (cmd_exec virsh --quiet --connect qemu:///system "$@")

mount_own_folders() {
  local name
  for name in etc var; do
    mkdir -p "$DIR/$name"/{upper,work}
    mount -t overlay -o "lowerdir=/$name,upperdir=$DIR/$name/upper,workdir=$DIR/$name/work" overlay "/$name"
  done
  # These hide whatever a libvirt of this machine's own has.
  for name in etc/libvirt var/lib/libvirt var/cache/libvirt var/log/libvirt; do
    mkdir -p "/$name" "$DIR/own/$name"
    mount --bind "$DIR/own/$name" "/$name"
  done
  mount -t tmpfs -o mode=755 tmpfs /run
  mount -t proc proc /proc
  # A new sysfs shows this network's interfaces, and no cgroups.
  mount -t sysfs sysfs /sys
  # libvirt would probe QEMU again at every call if its user could open the device.
  install -m 600 /dev/null /run/no-kvm
  [[ ! -e /dev/kvm ]] || mount --bind /run/no-kvm /dev/kvm
}

start_sshd() {
  mkdir /run/sshd
  cat >/run/sshd.conf <<END
ListenAddress $GATEWAY
HostKey $DIR/host_key
AuthorizedKeysFile /run/authorized_keys
PasswordAuthentication no
END
  install -m 644 "$LAB_DIR/id_ed25519.pub" /run/authorized_keys
  # The lab hosts' own sshd, because installing one here would start it.
  mkdir /run/lib
  cp -L "$ROOTFS"/usr/lib/x86_64-linux-gnu/libwrap.so.0 /run/lib/
  LD_LIBRARY_PATH=/run/lib "$ROOTFS/usr/sbin/sshd" -D -e -f /run/sshd.conf &
}

# This function is PID 1 of the hypervisor, so every VM ends with it.
boot() {
  record_pid self "$DIR/pid" # /proc is still the real one, so this is the outer pid
  mount_own_folders
  groupadd --force --system libvirt
  groupadd --force --system libvirt-qemu
  id libvirt-qemu || useradd --system --gid libvirt-qemu libvirt-qemu
  id sshd || useradd --system sshd
  ! id lab || userdel lab
  useradd --create-home --home-dir /var/lib/lab --groups libvirt --password '*' lab
  printf '%s\n' 'auth_unix_rw = "none"' 'auth_unix_ro = "none"' 'unix_sock_group = "libvirt"' \
    'unix_sock_rw_perms = "0770"' >/etc/libvirt/libvirtd.conf
  printf '%s\n' 'security_driver = "none"' 'namespaces = []' 'cgroup_controllers = []' 'remember_owner = 0' \
    'stdio_handler = "file"' >/etc/libvirt/qemu.conf
  mkdir /var/lib/libvirt/{images,dnsmasq}
  start_sshd
  python3 -m http.server --bind "$GATEWAY" --directory "$DIR/images" 8001 &>"$DIR/images.log" &
  libvirtd &
  while true; do sleep 3600 & wait $!; done
}

cmd_up() {
  bash "$HERE/libvirt/prepare.sh"
  cmd_down
  mkdir -p "$DIR/images"
  ssh-keygen -q -t ed25519 -N '' -C '' -f "$DIR/host_key"
  echo "$GATEWAY $(<"$DIR/host_key.pub")" >>"$LAB_DIR/known_hosts"
  lab exec setsid -f env -i LAB_DIR="$LAB_DIR" LAB_CACHE="$LAB_CACHE" PATH=/usr/sbin:/usr/bin \
    unshare --pid --fork --kill-child --mount --propagation private bash "$HERE/libvirt/lab.sh" boot </dev/null &>"$DIR/log"
  # Until the hypervisor has its own /run, virsh would find a libvirt of this machine's.
  wait_for 60 "the hypervisor's folders (see $DIR/log)" test -d "$DIR/own/var/lib/libvirt/images"
  wait_for 120 "libvirt (see $DIR/log)" virsh list
  virsh pool-define-as default dir --target /var/lib/libvirt/images
  virsh pool-start default
  virsh net-create /dev/stdin <<END
<network>
  <name>routed</name>
  <forward mode="open"/>
  <dns enable="no"/>
  <ip address="10.78.0.1" prefix="24"><dhcp><range start="10.78.0.100" end="10.78.0.199"/></dhcp></ip>
</network>
END
}

cmd_down() {
  make_dirs
  wait_for 60 "the hypervisor to end" kill_until_gone "$DIR/pid"
  rm -rf --one-file-system "$DIR"
}

case ${1:-}:$# in
  prepare:[12] | up:1 | down:1) "cmd_$1" "${@:2}" ;;
  boot:1) if (($$ == 1)); then boot; else usage; fi ;;
  exec:1) usage ;;
  exec:*) cmd_exec "${@:2}" ;;
  *) usage ;;
esac
