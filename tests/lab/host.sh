#!/bin/bash
# One lab host, from power-on to systemd. Only lab.sh runs this.

# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/common.sh"
(($# == 2)) || usage
known_host "$2"
name=$2 host=$HOSTS/$2

# Machine-wide sysctls that a host may write: it gets a plain file in place of each.
# The kubelet insists on the first six.
STAND_INS="vm.overcommit_memory vm.panic_on_oom kernel.panic kernel.panic_on_oops
  kernel.keys.root_maxkeys kernel.keys.root_maxbytes
  vm.max_map_count vm.swappiness fs.inotify.max_user_instances fs.inotify.max_user_watches"

ip=$(address "$name")
port=v${ip##*.}
net=/proc/$(live_pid "$LAB_DIR/net.pid")/ns/net

# Boots the host, and again whenever it reboots: the kernel reports a reboot
# inside a pid namespace as the death of its PID 1 by SIGHUP.
power() {
  local status=129 dir
  record_pid self "$host/power.pid"
  while ((status == 129)); do
    status=0
    # A caller that ignores SIGHUP, as nohup does, must not pass that on.
    env --default-signal unshare --pid --fork --kill-child --mount --propagation private \
      --uts --ipc --net bash "$HERE/host.sh" confine "$name" || status=$?
    while read -r _ _ dir; do find "$dir/$name" -depth -type d -delete || true; done \
      <"$LAB_DIR/cgroups"
  done
}

# Only PID 1 joins the cgroups: systemd chokes on a member whose pid it cannot see.
confine() {
  local dir
  record_pid self "$host/init.pid" # /proc is still the real one, so this is the outer pid
  while read -r _ _ dir; do
    mkdir -p "$dir/$name"
    echo 0 >"$dir/$name/cgroup.procs"
  done <"$LAB_DIR/cgroups"
  exec unshare --cgroup bash "$HERE/host.sh" boot "$name"
}

plug_in() {
  nsenter --net="$net" ip link del "$port" 2>/dev/null || true # the last boot's may linger
  # The MAC follows the address, so neighbours' ARP entries survive a reboot.
  ip -batch - <<END
link set lo up
link add eth0 address 02:00:00:00:00:$(printf %02x "${ip##*.}") type veth peer name $port netns $net
addr add $ip/24 dev eth0
addr add $SUBNET6:${ip##*.}/64 dev eth0 nodad
link set eth0 up
route add default via $GATEWAY
route add ::/0 via $SUBNET6:1
END
  nsenter --net="$net" ip link set "$port" up
  [[ -e $host/cut ]] || nsenter --net="$net" ip link set "$port" master br0
}

mount_dev() {
  local node
  mount -t tmpfs -o mode=755,nosuid tmpfs dev
  mkdir dev/{pts,shm,net}
  for node in null:1:3 zero:1:5 full:1:7 random:1:8 urandom:1:9 tty:5:0 net/tun:10:200; do
    IFS=: read -r node major minor <<<"$node"
    mknod -m 666 "dev/$node" c "$major" "$minor"
  done
  mount -t devpts -o newinstance,ptmxmode=666,mode=620,gid=5 devpts dev/pts
  ln -s pts/ptmx dev/ptmx
  ln -s null dev/console
  ln -s null dev/kmsg # the kubelet must be able to open it
}

# Of /proc, only the per-process files and the host's own net.* sysctls are writable.
mount_proc() {
  local path key
  mount -t proc -o nosuid,nodev,noexec proc proc
  mount --bind proc/sys/net proc/sys/net
  while read -r path; do
    mount --rbind "$path" "$path"
    mount -o remount,bind,ro "$path"
  done < <(find proc -mindepth 1 -maxdepth 1 -name '[a-z]*' \( -type d -o -type f -perm /222 \))
  mkdir dev/.lab
  for key in $STAND_INS; do
    cat "/proc/sys/${key//.//}" >"dev/.lab/$key"
    mount --bind "dev/.lab/$key" "proc/sys/${key//.//}"
  done
  cat /proc/sys/kernel/random/uuid >dev/.lab/boot_id
  mount --bind -o ro dev/.lab/boot_id proc/sys/kernel/random/boot_id
  sed -n 1p /proc/swaps >dev/.lab/swaps
  mount --bind -o ro dev/.lab/swaps proc/swaps
}

# Mounted inside the cgroup namespace, each hierarchy shows only this host's subtree.
mount_sys() {
  local controllers point
  mount -t sysfs -o ro,nosuid,nodev,noexec sysfs sys
  if cgroup_v2; then
    mount -t cgroup2 cgroup2 sys/fs/cgroup
    return
  fi
  mount -t tmpfs -o mode=755 tmpfs sys/fs/cgroup
  while read -r controllers point _; do
    mkdir ".$point"
    case $controllers in
      v2) mount -t cgroup2 cgroup2 ".$point" ;;
      *) mount -t cgroup -o "$controllers" cgroup ".$point" ;;
    esac
  done <"$LAB_DIR/cgroups"
  mount -o remount,bind,ro sys/fs/cgroup
}

boot() {
  plug_in
  # "volatile" skips every sync, which would flush the real machine's whole disk.
  # It leaves a mark in the work folder that forbids the next mount.
  rm -rf "$host/scratch/work"
  mount -t overlay -o "volatile,lowerdir=$ROOTFS,upperdir=$host/upper,workdir=$host/scratch" \
    overlay "$host/mnt"
  cd "$host/mnt"
  mount --bind -o ro "$SHARE" opt/lab
  mount_dev
  mount_proc
  mount_sys
  if [[ -e $HOSTS/.kubeadm ]]; then
    # shellcheck source-path=SCRIPTDIR source=kubeadm/fit.sh
    source "$HERE/kubeadm/fit.sh"
    fit_for_kubeadm "$name"
  fi
  pivot_root . mnt
  hash -r
  umount --lazy /mnt
  mount --make-rshared / # shared within the host only, as on a real one
  exec env -i container=clusterplan-lab /usr/bin/setpriv --bounding-set "$DROPPED" \
    /lib/systemd/systemd </dev/null &>/dev/null
}

# The later stages run only as PID 1, that is, inside the namespaces.
case $1:$$ in power:* | confine:1 | boot:1) "$1" ;; *) usage ;; esac
