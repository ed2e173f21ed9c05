# shellcheck shell=sh disable=SC2154
# Reports how a node of another tool's is set up. It writes only under /run, and removes that again.
pid=$(systemctl show kubelet -p MainPID --value)
[ "$pid" != 0 ] || fail "its kubelet is not running; start it first"
tr '\0' '\n' <"/proc/$pid/cmdline" | tail -n +2 | tag flag
show /var/lib/kubelet/config.yaml /var/lib/kubelet/kubeadm-flags.env
folder=$(tr '\0' '\n' <"/proc/$pid/cmdline" | sed -n 's/^--config-dir=//p')
[ -z "$folder" ] || for file in "$folder"/*.conf; do
    [ ! -e "$file" ] || { echo "drop-in:$file" && show "$file"; }
done

[ -e "$manifests/kube-apiserver.yaml" ] || exit 0
work=$(mktemp -d /run/clusterplan-import.XXXXXX)
trap 'rm -rf "$work"' EXIT
advertised=$(sed -n 's/^ *- --advertise-address=//p' "$manifests/kube-apiserver.yaml")
echo "advertised:$advertised"
put "$work/config" 600 "apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: \"$advertised\", bindPort: $api_port}
nodeRegistration: {name: \"$kube_name\", criSocket: \"unix:///run/containerd/containerd.sock\"}
---
$cluster_config
"
# What kubeadm would write, to tell what was edited by hand.
for phase in "control-plane all" "etcd local"; do
    # shellcheck disable=SC2086
    KUBEADM_INIT_DRYRUN_DIR=$work kubeadm init phase $phase --config "$work/config" --dry-run >/dev/null </dev/null ||
        fail "its kubeadm does not take the cluster's configuration"
done
for component in $components; do
    tag "generated/$component" <"$work/$component.yaml"
    tag "actual/$component" <"$manifests/$component.yaml"
done
