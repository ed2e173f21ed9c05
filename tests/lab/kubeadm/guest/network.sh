#!/bin/sh
# Tells containerd of the lab's registry and of this host's pod network, unless it has others.
set -eu
registry=/etc/containerd/certs.d/10.77.0.1:5000
mkdir -p "$registry" /etc/cni/net.d
[ -e "$registry/hosts.toml" ] || cat >"$registry/hosts.toml" <<END
server = "http://10.77.0.1:5000"
[host."http://10.77.0.1:5000"] # containerd 1.6 ignores a file with no host
END

# As any network add-on does, since a firewall may have made DROP the policy.
for side in -s -d; do
  rule="FORWARD $side 10.42.0.0/16 -j ACCEPT"
  # shellcheck disable=SC2086
  ! command -v iptables >/dev/null || iptables -w -C $rule 2>/dev/null || iptables -w -A $rule
done

[ -z "$(find /etc/cni/net.d -name '*.conf*')" ] || exit 0
cat >/etc/cni/lab.new <<END
{"cniVersion": "1.0.0", "name": "lab", "plugins": [
  {"type": "bridge", "bridge": "cni0", "isDefaultGateway": true, "hairpinMode": true,
   "ipam": {"type": "host-local", "subnet": "$(cat /etc/lab-pods)", "dataDir": "/run/cni/lab"}},
  {"type": "portmap", "capabilities": {"portMappings": true}}]}
END
mv /etc/cni/lab.new /etc/cni/net.d/10-lab.conflist
