# shellcheck shell=bash disable=SC2034
# Settings and functions that the lab's scripts share. Sourced, not run.
set -euo pipefail
umask 022

HERE=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
LAB_DIR=$(realpath -m "${LAB_DIR:-${TMPDIR:-/tmp}/clusterplan-lab}")
# What is slow to make. Labs with different LAB_DIRs can share one LAB_CACHE.
LAB_CACHE=$(realpath -m "${LAB_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/clusterplan-lab}")
export LAB_DIR LAB_CACHE

ROOTFS=$LAB_DIR/rootfs # a link to the one in the cache that this lab started with
RELEASES=$LAB_CACHE/releases
SHARE=$LAB_CACHE/share # every host sees this, read-only, as /opt/lab
HOSTS=$LAB_DIR/hosts
SUBNET=10.77.0
GATEWAY=$SUBNET.1
SUBNET6=fd77:
PODS=10.42 # under kubeadm, the host at $SUBNET.N has the pods of $PODS.N.0/24
# Capabilities that would let a host change the real machine.
DROPPED=-sys_module,-sys_time,-sys_rawio,-sys_pacct,-syslog,-audit_control,-audit_read
DROPPED+=,-mac_admin,-mac_override,-wake_alarm,-block_suspend

say() { printf '%s\n' "$*" >&2; }
die() { say "${0##*/}: $*"; exit 1; }
usage() { sed -n '2,/^$/s/^# \?//p' "$0" >&2; exit 2; }
lab() { bash "$HERE/lab.sh" "$@"; }

# Makes the two directories. The lab deletes files in them and runs programs from
# them, so it refuses one that holds other things or that another user controls.
make_dirs() {
  local dir
  [[ $EUID == 0 ]] || die "must run as root"
  for dir in "$LAB_DIR" "$LAB_CACHE"; do
    [[ $dir =~ ^/[A-Za-z0-9._/-]+$ ]] || die "use only letters, digits and ._/- in $dir"
    [[ -d $dir ]] || install -d -m 700 "$dir"
    [[ -O $dir && -z $(find "$dir" -maxdepth 0 -perm /022) ]] ||
      die "$dir must be writable by root alone"
    [[ -e $dir/.lab || -z $(ls -A "$dir") ]] || die "$dir is not empty and is not a lab's"
    touch "$dir/.lab"
  done
  mkdir -p "$SHARE" "$RELEASES"
}

# need COMMAND:PACKAGE...  Installs the Debian packages whose commands are missing.
# For a package that has no command, a made-up COMMAND forces the installation.
need() {
  local pair missing=()
  for pair; do command -v "${pair%:*}" >/dev/null || missing+=("${pair#*:}"); done
  ((${#missing[@]})) || return 0
  apt-get -qq update >&2
  DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends "${missing[@]}" >&2
}

# wait_for SECONDS WHAT COMMAND...  Repeats COMMAND until it succeeds.
wait_for() {
  local limit=$1 what=$2 deadline=$((SECONDS + $1)) output
  shift 2
  until output=$("$@" 2>&1); do
    ((SECONDS < deadline)) || die "waited $limit s for $what${output:+: $output}"
    sleep "${POLL:-0.1}"
  done
}

# kill_until_gone PID-FILE...  Kills once, and fails if any process was alive, so wait_for repeats it.
# Killing PID 1 of a pid namespace ends every process in it, and so its mounts.
kill_until_gone() {
  local file pid status=0
  for file; do
    if pid=$(live_pid "$file"); then kill -KILL "$pid" || true; status=1; fi
  done
  return $status
}

# each FUNCTION ITEM...  Runs FUNCTION on all items at once; fails if any run fails.
each() {
  local fn=$1 item pid pids=() status=0
  shift
  for item; do "$fn" "$item" & pids+=($!); done
  for pid in "${pids[@]}"; do wait "$pid" || status=1; done
  return $status
}

# A pid file holds "PID START-TIME", so a recycled pid is never taken for ours.
# identity self|PID  Reads /proc without forking, into IDENTITY. Fails on a zombie.
identity() {
  local stat fields
  { read -r stat <"/proc/$1/stat"; } 2>/dev/null || return 1
  read -ra fields <<<"${stat##*) }"
  IDENTITY="${stat%% *} ${fields[19]}"
  [[ ${fields[0]} != Z ]]
}
record_pid() { identity "$1" && echo "$IDENTITY" >"$2"; }

# live_pid FILE  Prints the recorded pid if that very process still runs.
live_pid() {
  local record
  [[ -s $1 ]] && read -r record <"$1" && identity "${record% *}" &&
    [[ $IDENTITY == "$record" ]] && echo "${record% *}"
}

known_host() { [[ $1 =~ ^[a-z][a-z0-9-]*$ && -f $HOSTS/$1/address ]] || die "no such host: $1"; }
address() { cat "$HOSTS/$1/address"; }
number() { cut -d. -f4 "$HOSTS/$1/address"; }

cgroup_v2() { [[ -e /sys/fs/cgroup/cgroup.controllers ]]; }
