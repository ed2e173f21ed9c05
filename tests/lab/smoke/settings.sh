# shellcheck shell=bash
# Each component takes its settings.

put() { printf '%s\n' --- "${@:2}" | lab root h1 install -Dm600 /dev/stdin "$1"; }
metrics() {
  on h1 "curl -fsSk --cert $DATA/server/tls/client-admin.crt \
    --key $DATA/server/tls/client-admin.key $1"
}

part_settings() {
  local kubelet=('apiVersion: kubelet.config.k8s.io/v1beta1' 'kind: KubeletConfiguration') text
  lab up 1 >/dev/null
  put_k3s h1 "$OLD"
  put "$DATA/agent/etc/kubelet.conf.d/50-a.conf" "${kubelet[@]}" 'maxPods: 77' 'podPidsLimit: 5' \
    'readOnlyPort: 10255'
  put /etc/kubelet.yaml "${kubelet[@]}" 'maxPods: 66' 'containerLogMaxFiles: 9'
  put "$DATA/agent/pod-manifests/still.yaml" '{apiVersion: v1, kind: Pod,' \
    'metadata: {name: still, namespace: kube-system},' \
    'spec: {containers: [{name: a, image: "lab.invalid/busybox:1"}]}}'
  put /etc/audit.yaml '{apiVersion: audit.k8s.io/v1, kind: Policy,' \
    'rules: [{level: Metadata, resources: [{resources: [secrets]}]}]}'
  put /etc/admission.yaml '{apiVersion: apiserver.config.k8s.io/v1, kind: AdmissionConfiguration,' \
    'plugins: [{name: PodSecurity, configuration: {kind: PodSecurityConfiguration,' \
    'apiVersion: pod-security.admission.config.k8s.io/v1, defaults: {enforce: baseline},' \
    'exemptions: {namespaces: [kube-system]}}}]}'
  configure h1 'cluster-init: true' 'secrets-encryption: true' 'node-taint: a=b:PreferNoSchedule' \
    'kubelet-arg: [config=/etc/kubelet.yaml, pod-max-pids=500]' \
    'kube-apiserver-arg: [audit-policy-file=/etc/audit.yaml, audit-log-path=/var/log/k/audit.log,' \
    '  admission-control-config-file=/etc/admission.yaml,' \
    '  enable-admission-plugins+=DenyServiceExternalIPs]' \
    'etcd-arg: quota-backend-bytes=123456789' \
    'kube-proxy-arg: metrics-bind-address=127.0.0.1:10300' \
    'kube-scheduler-arg: secure-port=10301' 'kube-controller-manager-arg: node-cidr-mask-size=25'
  launch h1 server
  use_server h1
  for text in '"maxPods":77' '"containerLogMaxFiles":9' '"podPidsLimit":500'; do
    says "$text" kubectl get --raw /api/v1/nodes/h1/proxy/configz
  done
  refused 'connect' on h1 'curl -sS 127.0.0.1:10255'
  says PreferNoSchedule field node/h1 .spec.taints
  says Running kubectl -n kube-system get pod still-h1
  ok "drop-ins apply in order, flags beat them, and static pods run"

  kubectl create secret generic hidden --from-literal=a=b >/dev/null
  says '"name":"hidden"' on h1 'cat /var/log/k/audit.log'
  says k8s:enc:aescbc:v1: lab etcdctl h1 get /registry/secrets/default/hidden -w fields
  refused 'violates PodSecurity' kubectl run a --image=a --privileged
  says 'plugins=NodeRestriction --enable-admission-plugins=Deny' on h1 'pgrep -a kube-apiserver'
  says 'quota_backend_bytes 1.23456789e+08' metrics http://127.0.0.1:2381/metrics
  says kubeproxy_ metrics http://127.0.0.1:10300/metrics
  says scheduler_ metrics https://127.0.0.1:10301/metrics
  says node_collector_ metrics https://127.0.0.1:10257/metrics
  becomes 10.42.0.0/25 field node/h1 .spec.podCIDR
  ok "each component takes its arguments, and secrets are encrypted"
}
