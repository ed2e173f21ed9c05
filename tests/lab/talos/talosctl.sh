#!/bin/bash
# Stands in for talosctl $TAG. What has not changed since 1.12 goes straight to the real one.
# lab.sh writes the wrappers that set TAG, LAB_DIR, SOURCE and PYTHON.

real=$LAB_DIR/bin/talosctl
words=() target=() skip='' client='' short='' insecure='' special=''
for argument in "$@"; do
  if [[ $skip ]]; then
    target+=("$skip" "$argument")
    skip=''
    continue
  fi
  case $argument in
    -n | -e | --nodes | --endpoints | --talosconfig | --context) skip=$argument ;;
    --nodes=*) target+=("$argument") ;;
    --client) client=1 ;;
    --short) short=1 ;;
    -i | --insecure | --insecure=true) insecure=1 ;;
    -h | --help) exec "$real" "$@" ;;
    -p | --config-patch* | reboot | interactive | *=reboot | *=interactive) special=1 words+=("$argument") ;;
    -*) ;;
    *) words+=("$argument") ;;
  esac
done

python() { LAB_DIR=$LAB_DIR PYTHONPATH=$SOURCE exec "$PYTHON" -BPm client "$TAG" "$@"; }

case $TAG:${words[0]:-}:${words[1]:-} in
  *:version:*)
    if [[ $client && $short ]]; then
      printf 'Client:\nTalos %s\n' "$TAG"
      exit
    fi
    set -o pipefail
    "$real" "$@" | sed "/^Client:/,/^Server:/s/v1\.12\.[0-9]*/$TAG/"
    exit
    ;;
  *:gen:config | *:gen:secrets | *:machineconfig:patch) python "${words[0]}-${words[1]}" "$@" ;;
  *:upgrade:* | *:reboot:* | *:validate:*) python "${words[0]}" "$@" ;;
  *:apply-config:*) [[ ! $special ]] || python apply-config "$@" ;;
  v1.14.*:get:*)
    # talosctl 1.14 asks for the version first, which Talos 1.12 does not tell in maintenance mode.
    if [[ $insecure ]] && ! answer=$("$real" version --insecure "${target[@]}" 2>&1); then
      echo "error getting server version: rpc error:${answer#*rpc error:}" >&2
      exit 1
    fi
    ;;
  v1.14.*:reset:*) [[ ! $insecure ]] || { echo "unknown flag: --insecure" >&2 && exit 1; } ;;
esac
exec "$real" "$@"
