# shellcheck shell=sh disable=SC2154,SC2034
staging=$ours/restore
staged=$staging/snapshot
intent_file=$ours/restore.json

verify() {
    ends_in_its_hash cat "$1" || fail "the snapshot is damaged, or is no etcd snapshot; nothing was stopped"
}

is_marked() {
    grep -qF '"stage":"marked"' "$intent_file"
}

note_rebuilt() {
    generation=$(sed -n 's/^{"generation":\({[^}]*}\).*/\1/p; s/.*,"generation":\({[^}]*}\)}$/\1/p' "$intent_file")
    [ -z "$generation" ] || put "$ours/generation.json" 600 "$generation
"
    put "$intent_file" 600 "$(sed 's/"stage":"marked"/"stage":"rebuilt"/' "$intent_file")
"
}

give_up_restore() {
    stop_service
    [ -z "$joined_marker" ] || put "$ours/marker.json" 600 "$joined_marker"
    rm -rf "$staging" "$intent_file"
}
