# shellcheck shell=sh
# What cloud-init does in a VM at each start. Arguments: USER HOME PUBLIC-KEY INTERFACE
set -eu
id "$1" >/dev/null 2>&1 || useradd --no-create-home --shell /bin/bash --password '*' --home "$2" "$1"
home=$(getent passwd "$1" | cut -d: -f6)
install -d -o "$1" -m 700 "$home" "$home/.ssh"
echo "$3" >"$home/.ssh/authorized_keys"
echo "$1 ALL=(ALL) NOPASSWD: ALL" >/etc/sudoers.d/90-cloud-init-users
grep -qw "$(cat /etc/hostname)" /etc/hosts || echo "127.0.1.1 $(cat /etc/hostname)" >>/etc/hosts
[ "$4" != eth0 ] || exit 0

# The lab's link takes the new name. eth0 leads nowhere, with the address that it has in every VM.
cat >/usr/local/sbin/lima-network <<END
#!/bin/sh -e
routes=\$(ip -4 route show default | cut -d' ' -f3; ip -6 route show default | cut -d' ' -f3)
address=\$(ip -6 -o address show eth0 scope global | awk '{print \$4}')
ip link set eth0 down
ip link set eth0 name $4 up
[ -z "\$address" ] || ip address replace "\$address" dev $4 nodad
for gateway in \$routes; do ip route replace default via "\$gateway" metric 100; done
ip link add eth0 up type bridge
ip address add 192.168.5.15/24 dev eth0
END
chmod +x /usr/local/sbin/lima-network
cat >/etc/systemd/system/lima-network.service <<END
[Unit]
DefaultDependencies=no
Before=sysinit.target
[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=/usr/local/sbin/lima-network
[Install]
WantedBy=sysinit.target
END
systemctl --quiet enable --now lima-network.service
