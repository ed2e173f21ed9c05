# shellcheck shell=sh disable=SC2154
# Founds or joins the cluster, or goes on where an earlier attempt stopped.
claim
[ "$data" = "${data_dir:-$default_data}" ] || fail "the node began with its data in $data; put \`data_dir\` back, or remove the node and add it again"
changed=
if grep -qF '"phase":"joined"' "$ours/marker.json" || [ -e "$data/server/db/etcd/tombstone" ]; then
    # The cluster has forgotten this node. A server's old database is kept, out of the way.
    stop_service
    aside=$data/server/db/etcd-left-$(date +%s)
    for file in "$data"/server/db/etcd/*; do
        [ ! -e "$file" ] || { mkdir -p "$aside" && mv "$file" "$aside/"; }
    done
fi
put "$ours/marker.json" 600 "$entering_marker"
# A database is encrypted with the token that it was started with.
if ! systemctl is-active --quiet "$service" && [ ! -d "$data/server/db/etcd/member/wal" ]; then
    if [ "$founds" != true ] || [ ! -e "$applied/token" ]; then
        [ -z "$agent_token" ] || keep "$etc/agent-token" "$agent_token"
        keep "$etc/token" "$token"
    fi
    keep "$join_file" "$first_join"
fi
write_files
[ -z "$changed" ] || stop_service
start_service
