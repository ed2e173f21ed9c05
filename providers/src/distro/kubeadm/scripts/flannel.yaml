# What Flannel needs to run. Its own network settings are added when this is applied.
apiVersion: v1
kind: Namespace
metadata:
  name: kube-flannel
  labels: { pod-security.kubernetes.io/enforce: privileged }
---
apiVersion: v1
kind: ServiceAccount
metadata: { name: flannel, namespace: kube-flannel }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: { name: flannel }
rules:
  - { apiGroups: [""], resources: [pods], verbs: [get] }
  - { apiGroups: [""], resources: [nodes], verbs: [get, list, watch] }
  - { apiGroups: [""], resources: [nodes/status], verbs: [patch] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: { name: flannel }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: flannel }
subjects: [{ kind: ServiceAccount, name: flannel, namespace: kube-flannel }]
---
apiVersion: v1
kind: ConfigMap
metadata: { name: kube-flannel-cfg, namespace: kube-flannel }
data:
  cni-conf.json: |
    {"name": "cbr0", "cniVersion": "0.3.1", "plugins": [
      {"type": "flannel", "delegate": {"hairpinMode": true, "isDefaultGateway": true}},
      {"type": "portmap", "capabilities": {"portMappings": true}}]}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: { name: kube-flannel-ds, namespace: kube-flannel }
spec:
  selector: { matchLabels: { app: flannel } }
  template:
    metadata: { labels: { app: flannel } }
    spec:
      hostNetwork: true
      nodeSelector: { kubernetes.io/os: linux }
      priorityClassName: system-node-critical
      serviceAccountName: flannel
      tolerations: [{ operator: Exists }]
      initContainers:
        - name: install-cni-plugin
          image: ghcr.io/flannel-io/flannel-cni-plugin:v1.8.0-flannel1
          command: [cp, -f, /flannel, /opt/cni/bin/flannel]
          volumeMounts: [{ name: plugins, mountPath: /opt/cni/bin }]
        - name: install-cni
          image: ghcr.io/flannel-io/flannel:v0.27.4
          command: [cp, -f, /etc/kube-flannel/cni-conf.json, /etc/cni/net.d/10-flannel.conflist]
          volumeMounts: [{ name: networks, mountPath: /etc/cni/net.d }, { name: settings, mountPath: /etc/kube-flannel }]
      containers:
        - name: kube-flannel
          image: ghcr.io/flannel-io/flannel:v0.27.4
          # On the host's network a pod's address is its node's, so the overlay uses the interface that the node does.
          command: [/opt/bin/flanneld, --ip-masq, --kube-subnet-mgr, "--iface=$(NODE_IP)"]
          env:
            - { name: POD_NAME, valueFrom: { fieldRef: { fieldPath: metadata.name } } }
            - { name: POD_NAMESPACE, valueFrom: { fieldRef: { fieldPath: metadata.namespace } } }
            - { name: NODE_IP, valueFrom: { fieldRef: { fieldPath: status.podIP } } }
          resources: { requests: { cpu: 100m, memory: 50Mi } }
          securityContext: { capabilities: { add: [NET_ADMIN, NET_RAW] } }
          volumeMounts:
            - { name: state, mountPath: /run/flannel }
            - { name: settings, mountPath: /etc/kube-flannel }
            - { name: iptables-lock, mountPath: /run/xtables.lock }
      volumes:
        - { name: state, hostPath: { path: /run/flannel } }
        - { name: plugins, hostPath: { path: /opt/cni/bin } }
        - { name: networks, hostPath: { path: /etc/cni/net.d } }
        - { name: iptables-lock, hostPath: { path: /run/xtables.lock, type: FileOrCreate } }
        - { name: settings, configMap: { name: kube-flannel-cfg } }
