# shellcheck shell=sh
# Runs `body` behind relays that go on reading once their own reader is gone. Otherwise the script would die of
# SIGPIPE at its next line of output, which may come between a stop and a start.
relay() {
    cat 2>/dev/null || cat >/dev/null
}

{
    status=$({ { { body 3>&- 4>&- 5>&-; echo $? >&4; } 2>&1 >&3 | relay >&2; } 3>&1 | relay >&5; } 4>&1)
} 5>&1
exit "$status"
