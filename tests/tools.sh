# shellcheck shell=bash
# Finds or installs the programs that the checks need, and puts them on PATH.

TOOLS=${XDG_CACHE_HOME:-$HOME/.cache}/clusterplan-tools
PATH=$PATH:$TOOLS/bin

# install_from_debian PROGRAM[:PACKAGE]...: fails if one is missing and cannot be installed.
install_from_debian() {
  local wanted missing=''
  for wanted in "$@"; do
    command -v "${wanted%:*}" >/dev/null || missing="$missing ${wanted#*:}"
  done
  [ -n "$missing" ] || return 0
  [ "$(id -u)" = 0 ] && command -v apt-get >/dev/null || return 1
  # shellcheck disable=SC2086
  apt-get -qq update && DEBIAN_FRONTEND=noninteractive apt-get -qq install -y --no-install-recommends $missing
}

# install_from_conda PACKAGE...
install_from_conda() {
  local verb=create
  command -v micromamba >/dev/null || return 1
  [ ! -d "$TOOLS/conda-meta" ] || verb=install
  micromamba $verb --quiet --yes --prefix "$TOOLS" --override-channels --channel conda-forge "$@"
}

need_nextest() {
  command -v cargo-nextest >/dev/null || install_from_conda cargo-nextest || cargo install --locked --root "$TOOLS" cargo-nextest
}

# The programs that clusterplan itself runs for stacks and charts.
need_programs() {
  local wanted missing=()
  for wanted in helm:kubernetes-helm=3.19.0 kustomize:kustomize sops:go-sops age-keygen:age; do
    command -v "${wanted%%:*}" >/dev/null || missing+=("${wanted#*:}")
  done
  [ ${#missing[@]} = 0 ] || install_from_conda "${missing[@]}"
}

# prepare_labs everyday|all
prepare_labs() {
  local flags=()
  [ "$1" = everyday ] || flags=(--all)
  install_from_debian tinyproxy:tinyproxy-bin && tests/lab/lab.sh prepare && tests/lab/talos/lab.sh prepare && tests/lab/kubeadm/lab.sh prepare "${flags[@]}"
}
