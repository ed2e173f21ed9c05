#!/bin/sh
# What a HelmChart's Job runs, in place of klipper-helm: job.sh install|delete [HELM-FLAG...]
set -eu
action=$1
shift

release() { helm "$@" --namespace "$TARGET_NAMESPACE"; }
state=$(release list --all --filter "^$NAME\$" --output yaml)
state=$(echo "$state" | sed -n 's/^ *status: //p')

if [ "$action" = delete ]; then
  [ -z "$state" ] || release uninstall "$NAME" --wait || true
  exit
fi

if [ -f "/chart/$NAME.tgz.base64" ]; then
  CHART=/tmp/chart.tgz
  base64 -d "/chart/$NAME.tgz.base64" >$CHART
fi
case $CHART in
  *http://* | *https://*) ;;
  *) [ -z "$REPO" ] || helm repo add --force-update "$NAME" "$REPO" ;;
esac

set -- "$NAME" "$CHART" --timeout "${TIMEOUT:-5m}" "$@"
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
