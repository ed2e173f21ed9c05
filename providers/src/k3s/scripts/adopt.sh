# shellcheck shell=sh disable=SC2154
hold_lease
is_planned_machine
[ ! -e "$ours/marker.json" ] || { guard && exit 0; }
[ "$(foreign_stamp)" = "$seen_stamp" ] || fail "K3s's files have changed since they were read; plan again"
mkdir -p "$applied"
put "$applied/config.yaml" 600 "$config"
put "$applied/$service.service" 600 "$unit"
put "$applied/binary" 600 "$(binary_stamp) $(version_of "$binary")
"
put "$applied/token" 600 "$token
"
[ -z "$agent_token" ] || put "$applied/agent-token" 600 "$agent_token
"
put "$applied/${join_file##*/}" 600 "$join"
put "$ours/imported" 600 "$seen_stamp
"
mark_protection
put "$ours/marker.json" 600 "$joined_marker"
