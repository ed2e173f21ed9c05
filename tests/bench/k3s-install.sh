#!/bin/sh
# Stands in for K3s's install script, as k3s-ansible calls it in an air gap: it writes the unit, and starts nothing.
set -eu
grep -qsx clusterplan-lab /run/systemd/container || { echo "this is not a lab host" >&2 && exit 1; }

case ${INSTALL_K3S_EXEC:-} in
    agent*) name=k3s-agent command=$INSTALL_K3S_EXEC ;;
    *) name=k3s command="server ${INSTALL_K3S_EXEC:-}" ;;
esac
unit=/etc/systemd/system/$name.service

for program in kubectl crictl ctr; do ln -sf k3s "/usr/local/bin/$program"; done
install -m 600 /dev/null "$unit.env"
cat >"$unit" <<END
[Install]
WantedBy=multi-user.target

[Service]
Type=notify
EnvironmentFile=-$unit.env
KillMode=process
Delegate=yes
TasksMax=infinity
TimeoutStartSec=0
Restart=always
RestartSec=5s
ExecStart=/usr/local/bin/k3s $command
END
[ "${INSTALL_K3S_SKIP_ENABLE:-}" = true ] || systemctl --quiet enable "$unit"
