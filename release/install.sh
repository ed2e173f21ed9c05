#!/bin/sh
# Installs a release of clusterplan, after checking its sum. It builds only where there is no archive.
set -eu

# stamp.sh fills this in. A clone uses CLUSTERPLAN_REPOSITORY, or else its origin.
published_at=''

usage() {
  echo "usage: install.sh [--prefix FOLDER] [VERSION | --ref REF]" >&2
  exit 2
}
say() { printf '%s\n' "$*" >&2; }
die() { say "install.sh: $*"; exit 1; }

# The clone's origin as a web address, without its login.
origin() {
  [ ! -e "$source/.git" ] || git -C "$source" config --get remote.origin.url | sed -nE '
    s|\.git/?$||
    s|^(https?://)([^/]*@)?|\1|p
    s|^ssh://([^/]*@)?([^/:]+)(:[0-9]+)?/|https://\2/|p
    s|^([^/:]*@)?([^/:]+):([^/])|https://\2/\3|p' | sed -n 1p
}

# fetch URL FILE: fails if the server says that there is no such file. Any other trouble ends the script.
fetch() {
  code=$(curl --silent --show-error --location --proto-redir "=https,${repository%%:*}" --connect-timeout 30 \
    --speed-limit 1 --speed-time 60 --write-out '%{http_code}' --output "$2" --url "$1") || die "cannot download $1"
  [ "$code" = 200 ] || [ "$code" = 404 ] || die "cannot download $1: HTTP $code"
  [ "$code" = 200 ]
}

sha256() { if command -v sha256sum >/dev/null; then sha256sum; else shasum -a 256; fi | cut -c1-64; }
sum_of() { awk -v file="$1.tar.gz" 'substr($0, 67) == file { print $1; exit }' "$work/sums"; }

# build REASON CARGO_ARGUMENT...
build() {
  command -v cargo >/dev/null || die "$1, and building it needs Rust's cargo"
  say "Building clusterplan, because $1."
  shift
  cargo install --locked --root "$work" "$@"
}

# Leaves the binary at $work/bin/clusterplan.
obtain() {
  if [ -n "$ref" ]; then
    tag=v$(sed -n 's/^version = "\(.*\)"$/\1/p' "$source/Cargo.toml")
    if [ "$ref" != "$tag" ]; then
      build "$ref is not a release" --path "$source/cli"
      return
    fi
  fi
  folder=latest/download
  [ -z "$tag" ] || folder=download/$tag
  if [ -z "$repository" ] || ! fetch "$repository/releases/$folder/SHA256SUMS" "$work/sums"; then
    reason="${repository:-this copy} has no release${tag:+ $tag}"
    # The source at hand must not pass for a version that was asked for by name.
    if [ -z "$source" ] || [ -n "$version" ]; then die "$reason"; fi
    build "$reason" --path "$source/cli"
    return
  fi
  listed=$(sed -nE 's/^[0-9a-f]{64} [ *]clusterplan-(v[0-9A-Za-z.+-]+)-[0-9a-z_]+-(unknown|apple)-.*/\1/p' "$work/sums" | sed -n 1p)
  [ -n "$listed" ] || die "SHA256SUMS lists no archive of clusterplan"
  tag=${tag:-$listed}

  case $(uname -s) in
    Linux) system=unknown-linux-musl ;;
    Darwin) system=apple-darwin ;;
    *) system=$(uname -s) ;;
  esac
  name=clusterplan-$tag-$(uname -m | sed 's/^arm64$/aarch64/')-$system
  if [ -z "$(sum_of "$name")" ] && [ -n "$(sum_of "${name%musl}gnu")" ]; then name=${name%musl}gnu; fi
  wanted=$(sum_of "$name")
  if fetch "$repository/releases/download/$tag/$name.tar.gz" "$work/archive"; then
    [ -n "$wanted" ] || die "SHA256SUMS has no sum for $name.tar.gz"
    [ "$(sha256 <"$work/archive")" = "$wanted" ] || die "$name.tar.gz does not have the sum that SHA256SUMS gives"
    tar -xzOf "$work/archive" "$name/clusterplan" >"$work/bin/clusterplan"
    chmod 755 "$work/bin/clusterplan"
  elif [ -n "$wanted" ]; then
    die "$name.tar.gz is listed, but is not there"
  elif [ -n "$ref" ]; then
    build "$tag has no archive for $(uname -sm)" --path "$source/cli"
  else
    build "$tag has no archive for $(uname -sm)" --git "$repository" --tag "$tag" clusterplan
  fi
}

main() {
  prefix='' version='' ref='' source=''
  while [ $# -gt 0 ]; do
    case $1:${2:-} in
      --prefix:?*) prefix=$2 && shift ;;
      --ref:?*) ref=$2 && shift ;;
      v[0-9]* | [0-9]*) if [ -z "$version" ]; then version=${1#v}; else usage; fi ;;
      *) usage ;;
    esac
    shift
  done
  case $version in *[!0-9A-Za-z.+-]*) usage ;; esac
  tag=${version:+v$version}
  if [ -z "$published_at" ] && [ -f "$(dirname "$0")/../cli/Cargo.toml" ]; then source=$(dirname "$0")/..; fi
  if [ -n "$ref" ] && { [ -z "$source" ] || [ -n "$version" ]; }; then usage; fi
  repository=${CLUSTERPLAN_REPOSITORY:-$published_at}
  [ -n "$repository" ] || [ -z "$source" ] || repository=$(origin)
  repository=${repository%/} && repository=${repository%.git}
  case $repository in
    *@*) die "the repository's address may not hold a login" ;;
    '' | http://* | https://*) ;;
    *) die "the repository's address must begin with https:// or http://" ;;
  esac
  if [ -z "$prefix" ]; then
    if [ "$(id -u)" = 0 ]; then prefix=/usr/local; else prefix=$HOME/.local; fi
  fi

  # Beside the destination, so that the last step is a rename.
  mkdir -p "$prefix/bin"
  work=$(mktemp -d "$prefix/bin/.clusterplan.XXXXXX")
  trap 'rm -rf "$work"' EXIT
  trap 'exit 1' HUP INT TERM
  mkdir "$work/bin"
  obtain
  found=$("$work/bin/clusterplan" --version) || die "the binary does not run on this machine"
  [ -z "$tag" ] || [ "$found" = "clusterplan ${tag#v}" ] || die "the binary of $tag is $found"
  mv -f "$work/bin/clusterplan" "$prefix/bin/"
  say "Installed $found in $prefix/bin."
  case :$PATH: in *:"$prefix/bin":*) ;; *) say "Add that folder to PATH." ;; esac
}

# On the last line, and in braces, so that a download that is cut short runs nothing.
{ main "$@"; }
