# shellcheck shell=sh disable=SC2154
# Reports on K3s, and changes nothing.
occupants | tag occupant
for release in "$ours"/releases/v*; do
    [ ! -d "$release" ] || echo "staged:${release##*/}"
done
if grep -qs '"identity"' "$ours/marker.json"; then
    service=k3s
    ! grep -q '"role":"agent"' "$ours/marker.json" || service=k3s-agent
    systemctl show "$service" -p ActiveState -p UnitFileState | tag service
    echo "binary:$(installed_version)"
    [ ! -d "$data/server/db/etcd/member/wal" ] || echo etcd-data:yes
    show "$applied"/* "$ours/protect" "$etc/config.yaml" "$etc/token" "$etc/agent-token" "$join_file" \
        "/etc/systemd/system/$service.service" "$etc/registries.yaml" "$cilium_file" "$etc/k3s.yaml" \
        "$data/server/token" "$data/server/agent-token" \
        "$data/server/tls/etcd/server-ca.crt" "$data/server/tls/etcd/client.crt" "$data/server/tls/etcd/client.key"
    for file in "$etc"/config.yaml.d/*.yaml "$etc"/config.yaml.d/*.yml; do
        [ ! -e "$file" ] || [ "$file" = "$join_file" ] || echo "foreign:$file"
    done
    grep -ls '^K3S_' "/etc/systemd/system/$service.service.env" "/etc/default/$service" "/etc/sysconfig/$service" | tag foreign
fi
echo end:yes
