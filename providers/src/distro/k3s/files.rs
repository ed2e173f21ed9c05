//! The files that only some nodes have. Ours are JSON, which is YAML too.

use clusterplan_engine::config::{Cluster, Node, SettingError, Settings};
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::names::{DistributionKind, Role};
use serde_json::{Value, json};

use super::layout;
use super::settings::texts_of;
use crate::kubernetes::mirrors::DOCKER_HUB_HOST;
use crate::linux::files::{self, File};
use crate::linux::registries::{TlsPaths, tls_files};
use crate::linux::{Edition, proxy, vip};
use crate::local::Secrets;

pub const AUDIT_POLICY: &str = "/etc/rancher/k3s/audit-policy.json";
pub const ADMISSION: &str = "/etc/rancher/k3s/admission.json";
const REGISTRIES: &str = "/etc/rancher/k3s/registries.yaml";
const REGISTRY_CERTIFICATES: &str = "/etc/rancher/k3s/registry-certificates";
/// These three follow the node's data folder.
const KUBELET: &str = "/agent/etc/kubelet.conf.d/50-clusterplan.conf";
const STATIC_PODS: &str = "/agent/pod-manifests";
pub const CILIUM: &str = "/server/manifests/clusterplan-cilium.yaml";

/// What the path of no file of the user's may begin with. `$` is its end.
const RESERVED: [&str; 8] = [
    layout::CONFIG,
    layout::TOKEN,
    layout::AGENT_TOKEN,
    "/etc/rancher/k3s/k3s.yaml",
    "/etc/systemd/system/k3s.service$",
    "/etc/systemd/system/k3s-agent.service$",
    "/usr/local/bin/k3s",
    "/opt/bin/k3s$",
];

pub fn render(
    cluster: &Cluster,
    node: &Node,
    of_server: &Settings,
    secrets: &Secrets,
    edition: Edition,
) -> Result<Vec<File>, SettingError> {
    let refuse = |message: String, hint: &str| SettingError::new("", message, hint);
    let lacking = |cause| SettingError::lacking_secret("", "a secret", &cause);
    let (api, tuning) = (&cluster.api, &node.tuning);
    let in_data = |path| format!("{}{path}", layout::data(node));
    let mut restarting = vec![(REGISTRIES.to_owned(), registries(cluster, secrets, edition).map_err(lacking)?)];
    if node.identity.role == Role::Server {
        restarting.extend([
            (in_data(CILIUM), cilium(cluster)),
            (AUDIT_POLICY.into(), api.audit_policy.clone()),
            (ADMISSION.into(), api.admission_configuration()),
        ]);
    }
    if !tuning.kubelet.is_empty() {
        if node.version.is_before(1, 32, 0) {
            return Err(refuse("`kubelet` needs K3s v1.32 or later".into(), "use `args.kubelet`"));
        }
        let mut configuration = Value::from(tuning.kubelet.clone());
        (configuration["apiVersion"], configuration["kind"]) =
            ("kubelet.config.k8s.io/v1beta1".into(), "KubeletConfiguration".into());
        restarting.push((in_data(KUBELET), Some(configuration)));
    }

    let mut files: Vec<File> =
        restarting.into_iter().filter_map(|(path, value)| Some(File::json(path, &value?, true))).collect();
    files.extend(tls_files(cluster, REGISTRY_CERTIFICATES, true, secrets)?);
    // K3s hands the variables on to containerd, and to the Jobs that install charts.
    let domain = texts_of(of_server, "cluster-domain").pop().unwrap_or(proxy::DEFAULT_DOMAIN);
    files.extend(proxy::files(cluster.proxy.as_ref(), domain, &[layout::service(node.identity.role)], secrets)?);
    files.extend(vip::files(cluster, &node.identity, &in_data("/server/tls/client-admin")));
    files.extend(files::static_pods(node, &in_data(STATIC_PODS)));
    let (database, keys) = (in_data("/server/db/"), in_data("/server/tls/"));
    let reserved = [&RESERVED[..], &[&database, &keys]].concat();
    files::add_declared(&mut files, node, secrets, (&reserved, DistributionKind::K3s), |path| {
        is_read_by_k3s(path, cluster, node)
    })?;
    Ok(files)
}

fn is_read_by_k3s(path: &str, cluster: &Cluster, node: &Node) -> bool {
    let passed = node.settings.keys().flat_map(|key| texts_of(&node.settings, key));
    let flags = node.tuning.args.values().flat_map(|flags| flags.values()).map(String::as_str);
    let authorities = cluster.registries.values().filter_map(|registry| registry.ca_file.as_deref());
    let folders = [
        &format!("{}/agent/etc/", layout::data(node)),
        "/etc/systemd/system/k3s",
        "/etc/default/k3s",
        "/etc/sysconfig/k3s",
        REGISTRIES,
    ];
    folders.iter().any(|start| path.starts_with(start))
        || passed.chain(flags).chain(authorities).any(|value| value.rsplit('=').next() == Some(path))
        || (node.identity.role == Role::Server
            && json!(cluster.api.admission_plugins).to_string().contains(&format!("\"{path}\"")))
}

/// What is wrong with the first edition of these registries.
pub fn faults_of_registries(cluster: &Cluster) -> Vec<&'static str> {
    let unused_login = lacks_hub_login(cluster).then_some("the login to docker.io is not used");
    Edition::First.fault_of_mirrors(cluster).into_iter().chain(unused_login).collect()
}

fn lacks_hub_login(cluster: &Cluster) -> bool {
    let has_login = |name: &str| cluster.registries.get(name).is_some_and(|registry| registry.login.is_some());
    has_login("docker.io") && !has_login(DOCKER_HUB_HOST)
}

fn registries(cluster: &Cluster, secrets: &Secrets, edition: Edition) -> Result<Option<Value>, Failure> {
    let mut file = json!({});
    for (name, registry) in &cluster.registries {
        let mirrors = edition.mirrors(cluster, name, registry);
        // An entry without endpoints is what the embedded registry needs.
        file["mirrors"][name] = if mirrors.is_empty() { json!({}) } else { json!({ "endpoint": mirrors }) };
        let rewrite = &cluster.mirroring(name, registry).rewrite;
        if !rewrite.is_empty() && !mirrors.is_empty() {
            file["mirrors"][name]["rewrite"] = json!(rewrite);
        }
        if let Some((username, password)) = &registry.login {
            let login = json!({ "password": secrets.reveal(password)?, "username": username });
            file["configs"][name]["auth"] = login.clone();
            if name == "docker.io" && lacks_hub_login(cluster) && edition == Edition::Present {
                file["configs"][DOCKER_HUB_HOST]["auth"] = login;
            }
        }
        let TlsPaths { authority, client } = TlsPaths::of(REGISTRY_CERTIFICATES, name, registry);
        if let Some(path) = authority {
            file["configs"][name]["tls"]["ca_file"] = json!(path);
        }
        if let Some((certificate, key)) = client {
            file["configs"][name]["tls"]["cert_file"] = json!(certificate);
            file["configs"][name]["tls"]["key_file"] = json!(key);
        }
        if registry.insecure {
            file["configs"][name]["tls"]["insecure_skip_verify"] = json!(true);
        }
    }
    Ok((!cluster.registries.is_empty()).then_some(file))
}

fn cilium(cluster: &Cluster) -> Option<Value> {
    let (remote, values) = crate::kubernetes::charts::cilium(cluster)?;
    Some(json!({
        "apiVersion": "helm.cattle.io/v1",
        "kind": "HelmChart",
        "metadata": { "name": "cilium", "namespace": "kube-system" },
        "spec": {
            "repo": remote.repo,
            "chart": remote.chart,
            "version": remote.version,
            "targetNamespace": "kube-system",
            // Runs before there is a pod network, and does not uninstall it if an upgrade fails.
            "bootstrap": true,
            "failurePolicy": "abort",
            "valuesContent": values.to_string(),
        },
    }))
}
