#!/bin/bash
# The GitHub Action: run.sh plan|apply|drift.
#
# A comment's first line holds the SHA-256 of the saved plan that it shows. The merge applies only a
# file with that sum, so it does not matter who else uploads an artifact of the same name.
set -euo pipefail
shopt -s inherit_errexit
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/github.sh"

CONSENT_LABEL=allow-destroy
DOWNTIME_LABEL=allow-downtime
work=$(mktemp -d "$RUNNER_TEMP/clusterplan.XXXXXX")
saved=$work/saved-plan.json

sum() { sha256sum | cut -c1-64; }
mark="<!-- clusterplan $(printf %s "${CLUSTER_FILE#./}" | sum) "

fail() {
  echo "::error::$1"
  exit 1
}

event() { jq -r "$1 // empty" "$GITHUB_EVENT_PATH"; }

# noted KEY COMMENT: a sum from the comment's first line.
noted() { jq -r --arg key "$1" '.body | split("\n")[0] | capture(" \($key)=(?<sum>[0-9a-f]{64}) ").sum' <<<"$2"; }

# Writes the plan to the job summary, and returns clusterplan's status.
show_plan() {
  local status=0
  clusterplan -f "$CLUSTER_FILE" plan --format markdown "$@" >"$work/plan.md" || status=$?
  [ -s "$work/plan.md" ] || echo "### No plan could be made: see the job's log" >"$work/plan.md"
  cat "$work/plan.md" >>"$GITHUB_STEP_SUMMARY"
  return $status
}

plan() {
  local number status=0 notes='' destroys='' comment flags=()
  number=$(event .pull_request.number)
  [ -n "$number" ] || fail "plan runs on pull_request events"
  if [ "$(event .pull_request.head.repo.full_name)" != "$GITHUB_REPOSITORY" ] || [ "${GITHUB_ACTOR:-}" = 'dependabot[bot]' ]; then
    # These runs get no secrets, and a stranger's file can name commands. The checkout is a trial merge.
    [[ ${RENDER:-true} =~ ^([Ff]alse|FALSE)$ ]] || flags=(--render)
    show_plan --against 'HEAD^1' "${flags[@]}"
    return
  fi

  # A shallow checkout lacks the base. The plan then says what it leaves out.
  if git -C "$(dirname "$CLUSTER_FILE")" rev-parse --quiet --verify 'HEAD^1' >/dev/null 2>&1; then flags=(--base 'HEAD^1'); fi
  # The label is consent to the downtime of one commit.
  if (has_label "$number" $DOWNTIME_LABEL) >/dev/null; then
    if [ "$(event .action)" = synchronize ]; then
      api DELETE "issues/$number/labels/$DOWNTIME_LABEL" >/dev/null || fail "the label $DOWNTIME_LABEL could not be taken off"
    else
      flags+=(--allow-downtime)
    fi
  fi
  show_plan --out "$saved" "${flags[@]}" || status=$?
  if [ -e "$saved" ]; then
    destroys=$(clusterplan show "$saved" --format json |
      jq -c '[.nodes[] | select(.disruption == "destroy") | [.node, .host, .lost_volumes]]
        + [.stacks[].objects[] | select(.destroys) | .object] | select(length > 0)')
    notes="plan=$(sum <"$saved") destroys=$(sum <<<"$destroys") "
    printf 'artifact=clusterplan-%s\nsaved-plan=%s\n' "$(sum <"$saved")" "$saved" >>"$GITHUB_OUTPUT"
  fi
  {
    printf '%s%s-->\n' "$mark" "$notes"
    cat "$work/plan.md"
    [ -z "$destroys" ] || printf '\n%s\n' "**To consent to the destruction, add the label \`$CONSENT_LABEL\` before merging.**"
  } >"$work/comment.md"

  comment=$(find_comment "$number" "$mark")
  if [ -n "$destroys" ] && [ "$(noted destroys "$comment")" != "$(sum <<<"$destroys")" ] && has_label "$number" $CONSENT_LABEL; then
    api DELETE "issues/$number/labels/$CONSENT_LABEL" >/dev/null ||
      fail "this plan destroys what the last did not, and the label $CONSENT_LABEL could not be taken off"
  fi
  put_comment "$number" "$(jq -r .id <<<"$comment")" "$work/comment.md" ||
    echo "::warning::The plan is only in the job summary, and a merge will not apply it. Give the job 'pull-requests: write'."
  return $status
}

# has_label NUMBER LABEL
has_label() {
  local labels
  labels=$(list "issues/$1/labels") || fail "The pull request's labels could not be read."
  jq -es --arg name "$2" 'any(.name == $name)' <<<"$labels" >/dev/null
}

apply() {
  local again="Open a pull request, an empty one if need be, to review what is outstanding." number wanted id flags=()
  number=$(list "commits/$GITHUB_SHA/pulls" | jq -s --arg commit "$GITHUB_SHA" \
    'map(select(.merged_at and .merge_commit_sha == $commit)) | first.number // empty')
  [ -n "$number" ] || fail "No pull request was merged as this commit, so no plan was reviewed. $again"
  wanted=$(find_comment "$number" "$mark")
  wanted=$(noted plan "$wanted")
  [ -n "$wanted" ] || fail "Pull request $number shows no saved plan for $CLUSTER_FILE. $again"

  for id in $(api GET "actions/artifacts?name=clusterplan-$wanted&per_page=100" | jq '.artifacts[] | select(.expired | not).id'); do
    api GET "actions/artifacts/$id/zip" --output "$work/artifact.zip"
    unzip -p "$work/artifact.zip" "${saved##*/}" >"$saved" || continue
    [ "$(sum <"$saved")" = "$wanted" ] || continue
    if has_label "$number" $CONSENT_LABEL; then flags+=(--allow-destroy); fi
    if has_label "$number" $DOWNTIME_LABEL; then flags+=(--allow-downtime); fi
    clusterplan show "$saved" --format markdown >>"$GITHUB_STEP_SUMMARY"
    clusterplan -f "$CLUSTER_FILE" apply "$saved" "${flags[@]}" ||
      fail "The plan was not applied in full. If it lacks consent, label pull request $number $CONSENT_LABEL and re-run this job. If it is stale: $again"
    return
  done
  fail "The saved plan that pull request $number shows is not among the artifacts; it may have expired. $again"
}

drift() {
  show_plan --detailed-exitcode || fail "The cluster differs from $CLUSTER_FILE, or could not be seen whole: see the job summary."
}

case ${1:-} in
  plan | apply | drift) "$1" ;;
  *) fail "command must be plan, apply or drift" ;;
esac
