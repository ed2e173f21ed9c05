#!/bin/bash
# stamp.sh TAG FOLDER: adds the files that name the repository to a release's packages, and then the sums of all.
# The address is that of the repository in which the workflow runs, so a fork's release names the fork.
set -euo pipefail
tag=$1 folder=$2 address=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY
source=$(dirname "$0")/..
[[ $address/$tag =~ ^https?://[A-Za-z0-9._:/+-]+$ ]] || { echo "$address and $tag cannot be written into a script." >&2; exit 1; }
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

sed "s|^published_at=''\$|published_at='$address'|" "$source/release/install.sh" >"$folder/install.sh"

mkdir -p "$work"/ci-examples/{github,gitlab}
for example in "$source"/examples/git{hub,lab}/*.yml; do
  sed -e "s|OWNER/clusterplan@main|$GITHUB_REPOSITORY@$tag|" \
    -e "s|^\(  CLUSTERPLAN_REPOSITORY:\) \"\"|\1 $address|" -e "s|^\(  CLUSTERPLAN_REF:\) main|\1 $tag|" \
    "$example" >"$work/ci-examples/${example##*/examples/}"
done
tar -czf "$folder/ci-examples.tar.gz" -C "$work" ci-examples

cd "$folder"
rm -f SHA256SUMS
sha256sum -- * >"$work/SHA256SUMS"
mv "$work/SHA256SUMS" .
