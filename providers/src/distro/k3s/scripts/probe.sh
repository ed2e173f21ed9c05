# shellcheck shell=sh disable=SC2154,SC2034
# Reports on K3s, and changes nothing. It follows facts.sh.
for release in "$ours"/releases/v*; do
    [ ! -d "$release" ] || echo "staged:${release##*/}"
done

report_node() {
    systemctl show "$service" -p ActiveState -p UnitFileState | tag service
    printf binary:
    installed_version
    echo
    if [ -d "$data/server/db/etcd/member/wal" ]; then
        echo etcd-data:yes
    elif [ -e "$data/server/db/state.db" ]; then
        echo sqlite:yes
    fi
    [ ! -e "$ours/awaits-restart" ] || echo awaits-restart:yes
    each_copy any report_extra
    set -- "$data/agent/client-kubelet.crt" "$data/agent/serving-kubelet.crt" "$data/server/tls/client-admin.crt" \
        "$data/server/tls/serving-kube-apiserver.crt" "$data/server/tls/etcd/server-client.crt" "$data/server/tls/etcd/client.crt"
    printf 'certificate:%s\n' "$@"
    show_later "$@" "$applied"/* "$ours/protect" "$ours/imported" "$etc/token" "$etc/agent-token" \
        "$etc/k3s.yaml" "$data/server/token" "$data/server/agent-token" \
        "$data/server/tls/etcd/server-ca.crt" "$data/server/tls/etcd/client.key"
}

report_our_files() {
    report_drop_ins
    show_later "$etc/config.yaml" "$join_file" "/etc/systemd/system/$service.service"
    for file in "$etc"/config.yaml.d/*.yaml "$etc"/config.yaml.d/*.yml; do
        [ ! -e "$file" ] || [ "$file" = "$join_file" ] || echo "foreign:$file"
    done
    for file in "/etc/systemd/system/$service.service.env" "/etc/default/$service" "/etc/sysconfig/$service"; do
        [ ! -s "$file" ] || ! grep -qs '^K3S_' "$file" || echo "foreign:$file"
    done
}

report_foreign_files() {
    echo "foreign-service:$service"
    echo "foreign-stamp:$(foreign_stamp)"
    settings_files | tag settings-file
    settings_files | while IFS= read -r file; do show "$file"; done
    grep -ls -e '^ExecStart=' -e K3S_ -e '^EnvironmentFile=' "/etc/systemd/system/$service.service.d"/*.conf |
        grep -v /90-clusterplan-http-proxy.conf | tag drop-in
    show "$data/agent/server-ca.crt"
}

service=k3s
$is_node || occupants | tag occupant
if $is_node; then
    case $marker in *'"role":"agent"'*) service=k3s-agent ;; esac
    report_node
    if [ -e "$ours/imported" ]; then report_foreign_files; else report_our_files; fi
elif [ "$imports" = true ]; then
    [ -e /etc/systemd/system/k3s.service ] || service=k3s-agent
    if [ -e "/etc/systemd/system/$service.service" ]; then
        data=$(data=$default_data && foreign_data)
        snapshots=${snapshot_dir:-$data/server/db/snapshots}
        report_node
        report_foreign_files
    fi
fi
list_snapshots
echo "data:$data"
end_report
