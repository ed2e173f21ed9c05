# shellcheck shell=sh disable=SC2154
# Holds the cluster's lock for as long as heartbeats come on standard input.
mkdir -p "$runtime"
exec 9>>"$runtime/lock"
if [ "$again" = true ] && is_fenced_off; then
    echo "usurped:$(cat "$runtime/holder" 2>/dev/null || echo another run)"
elif flock -w 2 9; then
    put "$runtime/holder" 600 "$holder"
    echo granted:
    while beat=$(timeout 25 head -n 1 9>&-) && [ -n "$beat" ]; do echo alive:; done
else
    echo "held:$(cat "$runtime/holder")"
fi
