//! The files that a node is given. Their bytes are a stored format: a change to them restarts every node.

use clusterplan_engine::config::tuning::Component;
use clusterplan_engine::config::{Cluster, Node, SettingError};
use clusterplan_engine::types::destination::Destination;
use clusterplan_engine::types::names::{DistributionKind, Role};
use serde_json::{Value, json};

use super::{configuration, layout, registries, schedule};
use crate::linux::files::{self, File, Style};
use crate::linux::{Edition, proxy, vip};
use crate::local::Secrets;

/// What the path of no file of the user's may begin with. `$` is its end.
const RESERVED: [&str; 24] = [
    "/etc/haproxy/clusterplan.cfg",
    "/etc/kubernetes/admin.conf",
    "/etc/kubernetes/bootstrap-kubelet.conf$",
    "/etc/kubernetes/clusterplan",
    "/etc/kubernetes/controller-manager.conf$",
    "/etc/kubernetes/kubelet.conf$",
    "/etc/kubernetes/manifests/etcd.yaml",
    "/etc/kubernetes/manifests/kube-apiserver.yaml",
    "/etc/kubernetes/manifests/kube-controller-manager.yaml",
    "/etc/kubernetes/manifests/kube-scheduler.yaml",
    "/etc/kubernetes/pki/apiserver-etcd-client.",
    "/etc/kubernetes/pki/apiserver-kubelet-client.",
    "/etc/kubernetes/pki/apiserver.",
    "/etc/kubernetes/pki/ca.",
    "/etc/kubernetes/pki/encryption.json",
    "/etc/kubernetes/pki/etcd/",
    "/etc/kubernetes/pki/front-proxy-ca.",
    "/etc/kubernetes/pki/front-proxy-client.",
    "/etc/kubernetes/pki/sa.",
    "/etc/kubernetes/scheduler.conf$",
    "/etc/kubernetes/super-admin.conf",
    "/usr/local/bin/kube",
    "/var/lib/etcd/",
    "/var/lib/kubelet/config.yaml",
];

const SERVICES: [&str; 2] = ["containerd", "kubelet"];

pub fn render(cluster: &Cluster, node: &Node, secrets: &Secrets, edition: Edition) -> Result<Vec<File>, SettingError> {
    let unit = |name: &str, text: String| File {
        path: format!("/etc/systemd/system/{name}"),
        mode: 0o644,
        style: Style::Text,
        restarts: true,
        text,
    };
    let mut files = vec![
        unit("kubelet.service", include_str!("scripts/kubelet.service").into()),
        unit("kubelet.service.d/90-clusterplan.conf", kubelet_command(node)),
        unit("clusterplan-proxy.service", include_str!("scripts/clusterplan-proxy.service").into()),
        File::json(format!("{}/50-clusterplan.conf", layout::KUBELET_DROP_INS), &kubelet_configuration(node), true),
    ];
    if node.identity.role == Role::Server {
        let documents = [
            (layout::CLUSTER_CONFIGURATION, Some(configuration::cluster(cluster, node)?)),
            (layout::KUBE_PROXY_CONFIGURATION, Some(configuration::kube_proxy(cluster))),
            (layout::AUDIT_POLICY, cluster.api.audit_policy.clone()),
            (layout::ADMISSION, cluster.api.admission_configuration()),
        ];
        files.extend(documents.into_iter().filter_map(|(path, document)| Some(File::json(path, &document?, true))));
        files.extend(schedule::files(&cluster.snapshots, secrets)?);
    }
    files.extend(registries::files(cluster, secrets, edition)?);
    files.extend(proxy_files(cluster, secrets)?);
    files.extend(SERVICES.iter().filter_map(|service| files::data_drop_in(node, service)));
    files.extend(vip::files(cluster, &node.identity, "/etc/kubernetes/pki/apiserver-kubelet-client"));
    files.extend(files::static_pods(node, layout::MANIFESTS));
    let data: Vec<_> = node
        .data_dir
        .iter()
        .flat_map(|folder| ["etcd", "containerd"].map(|name| format!("{folder}/{name}/")))
        .collect();
    let reserved: Vec<_> = RESERVED.into_iter().chain(data.iter().map(String::as_str)).collect();
    files::add_declared(&mut files, node, secrets, (&reserved, DistributionKind::Kubeadm), |path| {
        is_read_at_start(path, cluster, node)
    })?;
    Ok(files)
}

/// A joining kubelet reaches the API at `controlPlaneEndpoint`, which a patch may have made a name.
fn proxy_files(cluster: &Cluster, secrets: &Secrets) -> Result<Vec<File>, SettingError> {
    let Some(mut settings) = cluster.proxy.clone() else { return Ok(Vec::new()) };
    let endpoint = configuration::endpoint(cluster).parse::<Destination>().map(|place| place.host.as_str().to_owned());
    settings.no_proxy.extend(endpoint.ok().filter(|host| !settings.no_proxy.contains(host)));
    proxy::files(Some(&settings), &configuration::domain(cluster), &SERVICES, secrets)
}

/// A host keeps its swap, and pods get none of it unless `memorySwap` says so.
fn kubelet_configuration(node: &Node) -> Value {
    let mut fields = Value::from(node.tuning.kubelet.clone());
    fields["failSwapOn"] = fields["failSwapOn"].as_bool().unwrap_or(false).into();
    (fields["apiVersion"], fields["kind"]) = ("kubelet.config.k8s.io/v1beta1".into(), "KubeletConfiguration".into());
    fields
}

/// It is a drop-in, so that it also overrides the one that the kubelet's package brings.
fn kubelet_command(node: &Node) -> String {
    let flags = node.tuning.args.get(&Component::Kubelet).into_iter().flatten();
    let flags: String =
        flags.map(|(flag, value)| format!(" \\\n  {}", unit_word(&format!("--{flag}={value}")))).collect();
    // The address itself is in kubelet.env, since only the host may know it. This makes a new choice a change.
    let addresses = node.attachment.iter().flat_map(|attachment| &attachment.addresses).map(ToString::to_string);
    let choice: String =
        addresses.chain(node.interface().map(str::to_owned)).map(|place| format!("# reached at {place}\n")).collect();
    format!(
        "{choice}[Service]\n\
         EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env\n\
         EnvironmentFile=-/etc/kubernetes/clusterplan/kubelet.env\n\
         ExecStart=\n\
         ExecStart=/usr/local/bin/kubelet $KUBELET_KUBEADM_ARGS $KUBELET_ADDRESS_ARGS \\\n  \
         --bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf --kubeconfig=/etc/kubernetes/kubelet.conf \\\n  \
         --config=/var/lib/kubelet/config.yaml --config-dir={} \\\n  \
         --hostname-override={}{flags}\n",
        layout::KUBELET_DROP_INS,
        node.identity.kube_name
    )
}

/// One argument of a command in a unit file, in which systemd expands nothing.
fn unit_word(text: &str) -> String {
    let escape = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        '%' | '$' => format!("{c}{c}"),
        _ if c.is_ascii_control() => format!("\\x{:02x}", u32::from(c)),
        _ => c.to_string(),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}

fn is_read_at_start(path: &str, cluster: &Cluster, node: &Node) -> bool {
    let folders =
        [layout::PATCHES, layout::KUBELET_DROP_INS, "/etc/systemd/system/kubelet", "/etc/containerd/config.toml"];
    let patches = cluster.kubeadm.as_ref().map(|kubeadm| &kubeadm.patches);
    let settings =
        json!([Vec::from_iter(node.tuning.args.values()), node.tuning.kubelet, cluster.api.admission_plugins, patches]);
    folders.iter().any(|start| path.starts_with(start)) || settings.to_string().contains(&format!("\"{path}\""))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_flag_stays_one_word_in_a_unit_file() {
        assert_eq!(super::unit_word("--a=\"b\" \\ $HOME %n\n[Unit]"), r#""--a=\"b\" \\ $$HOME %%n\x0a[Unit]""#);
    }
}
