# shellcheck shell=sh disable=SC2154
note_adopted() {
    put "$applied/config.yaml" 600 "$config"
    put "$applied/$service.service" 600 "$unit"
    put "$applied/binary" 600 "$(binary_stamp) $(version_of "$binary")
"
    put "$applied/token" 600 "$token
"
    [ -z "$agent_token" ] || put "$applied/agent-token" 600 "$agent_token
"
    put "$applied/${join_file##*/}" 600 "$join"
}
