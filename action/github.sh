# shellcheck shell=bash
# Calls to GitHub's API, for the repository that the workflow runs in.

# api METHOD PATH [CURL_OPTION...]: the token travels in a pipe, so that no process list shows it.
api() {
  curl --silent --show-error --fail --location --max-time 120 --request "$1" \
    --header @<(printf 'Authorization: Bearer %s\n' "$TOKEN") \
    --header 'Accept: application/vnd.github+json' --header 'Content-Type: application/json' \
    "${@:3}" "$GITHUB_API_URL/repos/$GITHUB_REPOSITORY/$2"
}

# list PATH: prints the items of every page, one to a line.
list() {
  local number=1 page
  while page=$(api GET "$1?per_page=100&page=$number") || return; do
    jq -c '.[]' <<<"$page"
    [ "$(jq length <<<"$page")" = 100 ] || return 0
    number=$((number + 1))
  done
}

# find_comment PULL_REQUEST START: prints our own comment that begins so. Anyone can write one like it.
find_comment() {
  list "issues/$1/comments" |
    jq -cs --arg author "$COMMENT_AUTHOR" --arg start "$2" \
      'map(select(.user.login == $author and (.body | startswith($start)))) | last // empty'
}

# put_comment PULL_REQUEST COMMENT_ID FILE: an empty id makes a new comment.
put_comment() {
  local request=(POST "issues/$1/comments")
  [ -z "$2" ] || request=(PATCH "issues/comments/$2")
  jq -Rs '{body: .}' "$3" | api "${request[@]}" --data-binary @- >/dev/null
}
