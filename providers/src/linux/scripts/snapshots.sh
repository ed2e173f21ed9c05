# shellcheck shell=sh disable=SC2154,SC2034
# The distribution saves snapshots in the folder `snapshots`. This other one outlasts an uninstall.
kept=/var/lib/clusterplan-snapshots/$cluster

list_snapshots() {
    [ -d "$snapshots" ] || [ -d "$kept" ] || return 0
    if [ "$snapshots" = "$kept" ]; then set -- "$kept"; else set -- "$snapshots" "$kept"; fi
    find -H "$@" -maxdepth 1 -type f ! -name '.*' ! -name '*.part' ! -name 'tokens-until-*' \
        -printf 'snapshot:%Ts %s %f\n' 2>/dev/null || true
}

# path_of SNAPSHOT
path_of() {
    for folder in "$snapshots" "$kept"; do
        [ ! -f "$folder/$1" ] || { printf '%s\n' "$folder/$1" && return; }
    done
    fail "the snapshot is no longer on the host"
}

newest_first() {
    find -H "$snapshots" -maxdepth 1 -type f ! -name '*.part' "$@" -printf '%T@ %f\n' | sort -rn | cut -d ' ' -f 2-
}

# Those of other releases are counted apart, so that retries of an upgrade never push out the one from before it.
prune_snapshots() {
    surplus=$(newest_first -name "$1-*" | tail -n +4 && newest_first -name 'pre-change-*' ! -name "$1-*" | tail -n +3)
    [ -z "$surplus" ] || printf '%s\n' "$surplus" | delete_snapshots >&2 || true
}

# ends_in_its_hash COMMAND...: whether what that prints ends in its own SHA-256, as a snapshot of etcd does.
ends_in_its_hash() {
    sum=$("$@" | head -c -32 | sha256sum)
    [ "${sum%% *}" = "$("$@" | tail -c 32 | od -An -v -tx1 | tr -d ' \n')" ]
}

# report_hash SNAPSHOT
report_hash() {
    path=$(path_of "$1")
    ! ends_in_its_hash etcd_data_in "$path" 2>/dev/null || echo hash:matches
}
