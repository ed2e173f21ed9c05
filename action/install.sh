#!/bin/bash
# Puts clusterplan on the job's PATH: the release at whose tag the Action is used, or else a build of the Action's own source.
set -euo pipefail

if found=$(command -v clusterplan); then
  echo "Using $found, which is on PATH: $(clusterplan --version)"
  exit
fi

# Inside another composite action, GitHub gives that one's repository and ref. The path is always our own.
ref='this checkout'
if [[ $ACTION_REF && $GITHUB_ACTION_PATH == */"$ACTION_REPOSITORY/$ACTION_REF" ]]; then ref=$ACTION_REF; fi

prefix=$RUNNER_TEMP/clusterplan
echo "$prefix/bin" >>"$GITHUB_PATH"
PATH=$PATH:$prefix/bin CLUSTERPLAN_REPOSITORY=$GITHUB_SERVER_URL/$ACTION_REPOSITORY \
  sh "$GITHUB_ACTION_PATH/release/install.sh" --prefix "$prefix" --ref "$ref"
