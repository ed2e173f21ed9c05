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
