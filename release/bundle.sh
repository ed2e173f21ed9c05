#!/bin/sh
# bundle.sh BINARY TAG TARGET FOLDER: tries the binary, and packs it with its licence, man pages and completions.
# For Linux it also makes a Debian package.
set -eu
binary=$1 tag=$2 name=clusterplan-$2-$3 folder=$4
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

version=$("$binary" --version)
[ "$version" = "clusterplan ${tag#v}" ] || {
  echo "The tag is $tag, and the binary is $version." >&2
  exit 1
}
"$binary" -f "$work/cluster.toml" init
"$binary" -f "$work/cluster.toml" apply --simulate --yes

mkdir -p "$work/$name/completions" "$folder"
cp "$binary" "$(dirname "$0")/../LICENSE" "$work/$name/"
cp "$(dirname "$0")/../engine/src/types/masking/gitleaks/LICENSE" "$work/$name/LICENSE-gitleaks"
"$binary" man "$work/$name/man1"
"$binary" completions bash >"$work/$name/completions/clusterplan.bash"
"$binary" completions fish >"$work/$name/completions/clusterplan.fish"
"$binary" completions zsh >"$work/$name/completions/_clusterplan"
tar -czf "$folder/$name.tar.gz" -C "$work" "$name"
case $3 in *-linux-*) "$(dirname "$0")/deb.sh" "$work/$name" "${tag#v}" "$3" "$folder" ;; esac
