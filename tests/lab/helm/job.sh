#!/bin/sh
# What a HelmChart's Job runs, in place of klipper-helm: job.sh install|delete [HELM-FLAG...]
set -eu
action=$1
shift

release() { helm "$@" --namespace "$TARGET_NAMESPACE"; }
listed=$(release list --all --filter "^$NAME\$" --output yaml)
state=$(echo "$listed" | sed -n 's/^ *status: //p')
revision=$(echo "$listed" | sed -n 's/^ *revision: "\(.*\)"/\1/p')

if [ "$action" = delete ]; then
  [ -z "$state" ] || release uninstall "$NAME" --wait || true
  exit
fi

# This also ends, as a success, a Job whose first attempt left a failed revision.
if [ -n "$revision" ] && [ "${EXPECTED_RELEASE_REVISION:-$revision}" != "$revision" ]; then
  echo "Nothing to do: the release is at revision $revision, not $EXPECTED_RELEASE_REVISION"
  exit 0
fi

if [ -f "/chart/$NAME.tgz.base64" ]; then
  CHART=/tmp/chart.tgz
  base64 -d "/chart/$NAME.tgz.base64" >$CHART
fi
authority=
[ ! -f /config/ca-file.pem ] || authority=--ca-file=/config/ca-file.pem
add_repository() { helm repo add --force-update ${authority:+"$authority"} "$NAME" "$REPO" "$@"; }
case $CHART in
  *http://* | *https://* | oci://* | /*) ;;
  *) if [ -f /auth/username ]; then add_repository --username "$(cat /auth/username)" --password-stdin </auth/password; else add_repository; fi ;;
esac

set -- "$NAME" "$CHART" --timeout "${TIMEOUT:-5m}" ${authority:+"$authority"} "$@"
[ -z "${CONFIG_HASH:-}" ] || set -- "$@" --labels "helmcharts.helm.cattle.io/configHash=$CONFIG_HASH"
for file in /config/*.yaml; do
  [ ! -f "$file" ] || set -- "$@" --values "$file"
done

case $state:$FAILURE_POLICY in
  :* | uninstalled:*) helm install "$@" ;;
  deployed:* | superseded:*) helm upgrade "$@" ;;
  pending-upgrade:*) release rollback "$NAME" && helm upgrade "$@" ;;
  *:reinstall) release uninstall "$NAME" --wait && helm install "$@" ;;
  *)
    echo "The release is $state, and failure policy '$FAILURE_POLICY' leaves it to an operator" |
      tee /dev/termination-log
    exit 1 ;;
esac
