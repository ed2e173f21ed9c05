# shellcheck shell=sh disable=SC2154
# Runs the user's script. It prints to a file, so that a lost connection does not cut it short.
guard
put "$ours/script" 700 "$text"
: >"$ours/script.log"
(umask 022 && cd / && CLUSTERPLAN_NODE=$node exec "$ours/script") >"$ours/script.log" 2>&1 </dev/null 8>&- && status=0 || status=$?
rm -f "$ours/script"
if [ "$status" != 0 ]; then
    tail -n 25 "$ours/script.log" >&2
    fail "the script exited with status $status; its output is in $ours/script.log on the host"
fi
