#!/bin/sh
# Stands in for getenforce and setenforce. Nothing is enforced.
set -eu
state=/run/lab-selinux
mode=$(sed -n 's/^SELINUX=//p' "$state")

if [ "${0##*/}" = getenforce ]; then
  case $mode in
    enforcing) echo Enforcing ;;
    permissive) echo Permissive ;;
    *) echo Disabled ;;
  esac
  exit
fi

fail() { echo "$1" >&2; exit 1; }
[ "$mode" != disabled ] || fail "setenforce: SELinux is disabled"
case $#:$(echo "${1:-}" | tr '[:upper:]' '[:lower:]') in
  1:1 | 1:enforcing) mode=enforcing ;;
  1:0 | 1:permissive) mode=permissive ;;
  *) fail "usage:  setenforce [ Enforcing | Permissive | 1 | 0 ]" ;;
esac
[ -w "$state" ] || fail "setenforce:  security_setenforce() failed:  Permission denied"
echo "SELINUX=$mode" >"$state"
