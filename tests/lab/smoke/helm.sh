# shellcheck shell=bash
# The Helm controller installs, changes and removes a chart.

# helm_object KIND FIELDS
helm_object() {
  kubectl apply --server-side -f - >/dev/null <<END
---
{apiVersion: helm.cattle.io/v1, kind: $1, metadata: {name: a}, spec: {$2}}
END
}
chart() {
  helm_object HelmChart "repo: 'http://$GATEWAY:8000/charts', chart: hello, targetNamespace: apps,
    createNamespace: true, valuesSecrets: [{name: values, keys: [v]}], $1"
}
password() {
  kubectl create secret generic values --from-literal="v=password: $1" --dry-run=client -o json |
    kubectl apply -f - >/dev/null
}
greeting() { kubectl -n apps get configmap a-hello -o 'jsonpath={.data.*}' | xargs -n1 | sort | xargs; }
job_ends() { says "$1" field job/helm-install-a '.status.conditions[*].type'; }
job_log() { kubectl logs -l job-name=helm-install-a --tail=-1; }
revisions() { kubectl -n apps get secrets -o 'jsonpath={.items[*].metadata.labels.status}'; }

part_helm() {
  local uid
  lab up 1 >/dev/null
  put_k3s h1 "$NEW"
  configure h1 'token: secret'
  launch h1 server
  use_server h1
  wait_for 60 "the Helm kinds" kubectl get helmchartconfigs
  password one
  chart 'version: 1.0.0'
  job_ends Complete
  is '1.0.0 hi one' greeting
  is helm-install-a field helmchart/a .status.jobName
  says 'STATUS: deployed' job_log
  uid=$(field job/helm-install-a .metadata.uid)
  chart "version: 1.1.0, valuesContent: 'greeting: ho'"
  becomes '1.1.0 ho one' greeting
  [[ $(field job/helm-install-a .metadata.uid) != "$uid" ]] || die "the Job was not replaced"
  job_ends Complete
  password two
  becomes '1.1.0 ho two' greeting
  job_ends Complete
  ok "a chart installs, and follows its spec and its secret"

  chart "version: 1.1.0, valuesContent: 'broken: true', failurePolicy: abort, backOffLimit: 2"
  says "failure policy 'abort'" job_log
  job_ends Failed
  is 'superseded superseded deployed failed' revisions
  ok "abort keeps a failed release, and the Job fails"

  helm_object HelmChartConfig "valuesContent: '{broken: false, greeting: hu}'"
  becomes '1.1.0 hu two' greeting
  becomes deployed revisions
  job_ends Complete
  ok "a HelmChartConfig's values and default policy win"

  kubectl delete helmchart a --wait=false >/dev/null
  becomes '' kubectl get helmcharts,jobs,pods -o name
  is '' revisions
  refused NotFound kubectl -n apps get configmap a-hello
  ok "deleting a chart uninstalls it"
}
