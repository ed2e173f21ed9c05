# shellcheck shell=bash disable=SC2034,SC2164
# Functions that fill $LAB_CACHE. Sourced after common.sh, which sets -e,
# by a script that holds the lock of $WORK.
WORK=$LAB_CACHE
IPTABLES="iptables libip6tc2 libnetfilter-conntrack3 libnfnetlink0 libnftnl11"

# recipe FUNCTION ARG...  A hash of the function's text and of its arguments.
recipe() { { declare -f "$1"; echo "${*:2}"; } | sha256sum | cut -c-16; }

# cached DIR FUNCTION ARG...  Has FUNCTION fill DIR, unless the same recipe already has.
cached() {
  local dir=$1 stamp new=$WORK/new
  stamp=$(recipe "${@:2}")
  [[ $(cat "$dir/.recipe" 2>/dev/null) != "$stamp" ]] || return 0
  say "making $dir"
  rm -rf --one-file-system "$new" "$WORK/old"
  NAME=${dir##*/} "$2" "$new" "${@:3}" >&2
  echo "$stamp" >"$new/.recipe"
  [[ ! -e $dir ]] || mv "$dir" "$WORK/old"
  mv "$new" "$dir"
  rm -rf --one-file-system "$WORK/old"
}

# Prints the Debian mirror that this machine's apt uses. Ubuntu has neither one nor its keys.
debian_mirror() {
  local uri try
  if grep -qx ID=ubuntu /etc/os-release; then
    need gpg:gpg # with which mmdebstrap finds out that apt lacks the keys
    [[ -e /usr/share/keyrings/debian-archive-keyring.gpg ]] || need keyring.gpg:debian-archive-keyring
    echo "${LAB_DEBIAN_MIRROR:?on Ubuntu, set it to the URL of a Debian mirror}"
    return
  fi
  for try in 1 2; do
    # shellcheck disable=SC2016
    uri=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
    [[ -z $uri ]] || { echo "$uri"; return; }
    ((try == 2)) || apt-get -qq update >&2
  done
  die "no Debian mirror in this machine's apt sources"
}

# from_conda DIR PACKAGE...
from_conda() {
  # runc finds its libseccomp by an absolute path, which must be the one that hosts see.
  micromamba create -q -y -r "$LAB_CACHE/mamba" --override-channels -c conda-forge \
    --relocate-prefix "/opt/lab/$NAME" -p "$@"
}

# from_debian DIR SUITE PACKAGE...  Uses apt state of its own and installs nothing.
from_debian() (
  tmp=$(mktemp -d "$LAB_CACHE/apt.XXXXXX") && trap 'rm -rf "$tmp"' EXIT
  mkdir -p "$1" "$tmp/lists/partial" && cd "$tmp"
  mirror=$(debian_mirror)
  echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $2 main" >list
  apt=(apt-get -qq -o "Dir::Etc::SourceList=$tmp/list" -o Dir::Etc::SourceParts=-
    -o "Dir::State::Lists=$tmp/lists" -o "Dir::Cache=$tmp" -o APT::Sandbox::User=root)
  "${apt[@]}" update
  "${apt[@]}" download "${@:3}"
  for deb in *.deb; do dpkg -x "$deb" "$1"; done
)
