#!/bin/bash
# Fills $LAB_CACHE/talos with talosctl, Python, etcd and Kubernetes. Only lab.sh runs this.

# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/../common.sh"
CACHE=$LAB_CACHE/talos

# conda_environment NAME PACKAGE...
conda_environment() {
  local dir=$CACHE/$1
  [[ $(cat "$dir/.recipe" 2>/dev/null) != "${*:2}" ]] || return 0
  command -v micromamba >/dev/null || die "the lab needs micromamba"
  say "making $dir"
  rm -rf --one-file-system "$dir"
  micromamba create -q -y -r "$LAB_CACHE/mamba" --override-channels -c conda-forge \
    -p "$dir" "${@:2}" >&2
  echo "${*:2}" >"$dir/.recipe"
}

# provide SHARED NAME PACKAGE PROGRAM...  Links the K3s lab's programs, or else conda-forge's.
provide() {
  local dir=$1 program
  [[ -x $dir/$4 ]] || { conda_environment "$2" "$3"; dir=$CACHE/$2/bin; }
  for program in "${@:4}"; do
    [[ $CACHE/bin/$program -ef $dir/$program ]] || ln -sfn "$dir/$program" "$CACHE/bin/"
  done
}

make_dirs
need ip:iproute2
mkdir -p "$CACHE/bin"
exec 9>"$CACHE/lock" && flock 9

conda_environment talosctl talosctl=1.12.6
ln -sfn "$CACHE/talosctl/bin/talosctl" "$CACHE/bin/"
conda_environment python python=3.12 grpcio cryptography pyyaml
provide "$SHARE/etcd/usr/bin" etcd "etcd<3.6" etcd etcdctl
provide "$SHARE/kube-1.34.3/bin" server kubernetes-server=1.34.3 kube-apiserver
provide "$SHARE/kube-1.34.3/bin" client kubernetes-client=1.34.3 kubectl
