# shellcheck shell=bash
# Hosts boot, lose power, are wiped and install packages.

boot_id() { lab ssh h1 cat /proc/sys/kernel/random/boot_id; }
rebooted_since() { local now; now=$(boot_id) && [[ $now != "$1" ]]; }

part_hosts() {
  local before id
  lab up 2 >/dev/null
  is running lab ssh h1 systemctl is-system-running --wait
  is '' lab exec ip route show default
  is '' lab ssh h1 sudo find /proc/sys/kernel/pid_max /sys/kernel -maxdepth 1 -type f -writable
  is hello lab ssh h1 "fish -c 'echo hello'"
  is h2 lab exec ssh -F "$LAB_DIR/ssh_config" "$SUBNET6:12" hostname
  ok "hosts boot, with no way out and with read-only kernel settings"

  before=$(boot_id) id=$(on h1 'cat /etc/machine-id')
  lab ssh h1 'touch kept; sudo systemctl reboot' 2>/dev/null || true
  wait_for 60 "h1 to reboot" rebooted_since "$before"
  lab stop h1
  refused 'port 22' lab ssh h1 -o ConnectTimeout=1 true
  lab start h1
  lab ssh h1 test -e kept
  lab wipe h1
  lab ssh h1 test ! -e kept
  [[ $(on h1 'cat /etc/machine-id') != "$id" ]] || die "the machine id survived a wipe"
  ok "the disk survives a reboot and a power cut, but not a wipe"

  lab cut h2
  refused '100% packet loss' pings h1 "$(address h2)"
  lab mend h2
  wait_for 10 "h2 to answer" pings h1 "$(address h2)"
  ok "a link can be cut and mended"

  apt_get h1 purge iptables --autoremove
  refused 'not found' on h1 iptables-save
  apt_get h1 install iptables nftables conntrack socat open-iscsi nfs-common python3-apt
  on h1 iptables-save
  on h2 "cd /tmp; curl -fsS --remote-name-all http://$GATEWAY:8000/$NEW/{k3s,sha256sum-amd64.txt}
    sha256sum --quiet --ignore-missing -c sha256sum-amd64.txt"
  grep -qF "GET /$NEW/k3s " "$LAB_DIR/mirror.log"
  ok "packages install offline, and the mirror serves releases"
}
