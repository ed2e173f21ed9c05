# shellcheck shell=sh disable=SC2154
hold_lease
is_planned_machine
[ ! -e "$ours/marker.json" ] || { guard && exit 0; }
[ "$(foreign_stamp)" = "$seen_stamp" ] || fail "the node's files have changed since they were read; plan again"
mkdir -p "$applied"
note_adopted
put "$ours/imported" 600 "$seen_stamp
"
mark_protection
put "$ours/marker.json" 600 "$joined_marker"
