# shellcheck shell=sh disable=SC2154,SC2034
staging=$ours/restore
staged=$staging/snapshot
intent_file=$ours/restore.json

# An etcd snapshot ends in its own SHA-256.
verify() {
    sum=$(head -c -32 "$1" | sha256sum)
    [ "${sum%% *}" = "$(tail -c 32 "$1" | od -An -v -tx1 | tr -d ' \n')" ] ||
        fail "the snapshot is damaged, or is no etcd snapshot; nothing was stopped"
}

is_marked() {
    grep -qF '"stage":"marked"' "$intent_file"
}

note_rebuilt() {
    put "$intent_file" 600 "$(sed 's/"stage":"marked"/"stage":"rebuilt"/' "$intent_file")
"
}
