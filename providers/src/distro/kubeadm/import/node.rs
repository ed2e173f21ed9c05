//! How one node differs from what kubeadm alone would make of the cluster's settings.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Duration;

use clusterplan_engine::config::Node;
use clusterplan_engine::config::tuning::{Component, Content, HostFile, Tuning};
use clusterplan_engine::types::addressing::Attachment;
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::names::{HostKey, KubeName};
use clusterplan_engine::types::stacks::{manifest, overlay};
use clusterplan_engine::types::words::printable;
use serde_json::{Map, Value, json};

use super::cluster::{ClusterSettings, flags_in, prune};
use super::manifests::{self, Flags};
use crate::distro::kubeadm::configuration::{BIND_FLAG, is_owned_flag};
use crate::distro::kubeadm::distribution::Kubeadm;
use crate::distro::kubeadm::layout;
use crate::linux::Report;
use crate::live::linux::LinuxDriver;

const TIME_LIMIT: Duration = Duration::from_secs(120);
const PODS: [(Component, &str); 4] = [
    (Component::Apiserver, "kube-apiserver"),
    (Component::ControllerManager, "kube-controller-manager"),
    (Component::Scheduler, "kube-scheduler"),
    (Component::Etcd, "etcd"),
];
/// Our own unit gives these, or they are kept in another way.
const KUBELET_FLAGS: [&str; 7] = [
    "bootstrap-kubeconfig",
    "kubeconfig",
    "config",
    "config-dir",
    "hostname-override",
    "node-ip",
    "container-runtime-endpoint",
];
/// kubeadm or our scripts set these for each host.
const KUBELET_FIELDS: [&str; 5] = ["apiVersion", "kind", "cgroupDriver", "resolvConf", "containerRuntimeEndpoint"];

#[derive(Default)]
pub struct NodeSettings {
    /// Empty if it has those of its default route.
    pub addresses: Vec<IpAddr>,
    /// The names in a server's certificate that kubeadm would not put there by itself.
    pub tls_sans: Vec<String>,
    pub bind_address: Option<IpAddr>,
    pub data_dir: Option<String>,
    pub kubelet: Map<String, Value>,
    pub args: BTreeMap<Component, Flags>,
    /// Edits to its manifests other than flags, as the files that kubeadm takes patches from.
    pub patches: BTreeMap<String, String>,
}

fn document(report: &Report<'_>, key: &str) -> Result<Value, Failure> {
    let documents = manifest::documents(&report.file(key).unwrap_or_default());
    documents
        .ok()
        .and_then(|mut all| all.pop())
        .filter(Value::is_object)
        .ok_or_else(|| format!("its {} cannot be read", printable(key)).into())
}

impl NodeSettings {
    pub async fn read(
        driver: &LinuxDriver<Kubeadm>,
        host: &HostKey,
        name: &KubeName,
        cluster: &ClusterSettings,
    ) -> Result<Self, Failure> {
        let visited = driver.visited(host)?;
        let (details, mut stored) = (&visited.findings.details, cluster.stored.clone());
        // Servers may differ in it.
        let data = details.data_dir.as_ref().map_or(layout::ETCD_DATA.into(), |folder| format!("{folder}/etcd"));
        overlay(&mut stored, json!({ "etcd": { "local": { "dataDir": data } } }));
        let script =
            driver.script(None, TIME_LIMIT).set("kube_name", name.as_str()).set("cluster_config", stored.to_string());
        let printed = script.then(include_str!("../scripts/examine.sh")).run(&visited.link).await?;
        let (report, mut settings) = (Report::parse(&printed), NodeSettings::default());
        (settings.bind_address, settings.data_dir) = (details.bind_address, details.data_dir.clone());
        settings.read_kubelet(&report, cluster)?;
        if let Some(advertised) = report.one("advertised").and_then(|address| address.parse::<IpAddr>().ok()) {
            let usual = visited
                .findings
                .machine
                .addresses
                .first()
                .filter(|_| visited.node.as_ref().is_none_or(|node| node.addressing.is_none()));
            if settings.addresses.is_empty() && usual != Some(&advertised) {
                settings.addresses.push(advertised);
            }
            if settings.addresses.first().is_some_and(|first| *first != advertised) {
                return Err("its kubelet and its API server have different addresses, which is not supported".into());
            }
            if settings.bind_address.is_some_and(|bound| bound != advertised) {
                return Err(
                    "its API server listens at another address than it advertises, which is not supported".into()
                );
            }
            let is_usual = |held: &str| match held.parse::<IpAddr>() {
                Ok(address) => {
                    address == advertised
                        || address.is_loopback()
                        || cluster.service_cidrs.iter().any(|services| services.contains(&address))
                }
                Err(_) => held == name.as_str() || held == "kubernetes" || held.starts_with("kubernetes.default"),
            };
            settings.tls_sans =
                visited.findings.details.api_names.iter().filter(|held| !is_usual(held)).cloned().collect();
            for (component, pod) in PODS {
                settings
                    .read_pod(&report, cluster, component, pod)
                    .map_err(|failure| format!("the manifest of {pod} cannot be kept: {failure}"))?;
            }
        }
        settings.args.retain(|_, flags| !flags.is_empty());
        Ok(settings)
    }

    fn read_kubelet(&mut self, report: &Report<'_>, cluster: &ClusterSettings) -> Result<(), Failure> {
        let from_kubeadm = report.file("/var/lib/kubelet/kubeadm-flags.env").unwrap_or_default();
        let mut words = report.all("flag").iter().peekable();
        while let Some(word) = words.next() {
            let flag = word.trim_start_matches('-');
            let (name, value) = flag
                .split_once('=')
                .unwrap_or_else(|| (flag, words.next_if(|next| !next.starts_with('-')).copied().unwrap_or("true")));
            if name == "node-ip" {
                self.addresses = value.split(',').filter_map(|address| address.parse().ok()).collect();
            } else if !KUBELET_FLAGS.contains(&name) && !from_kubeadm.split(['"', ' ']).any(|other| other == *word) {
                self.args.entry(Component::Kubelet).or_default().insert(name.into(), value.into());
            }
        }
        // The next upgrade would undo an edit to the node's own copy of the cluster's configuration.
        let mut fields = document(report, "/var/lib/kubelet/config.yaml")?;
        for path in report.all("drop-in") {
            overlay(&mut fields, document(report, path)?);
        }
        let mut changed = manifests::patch(&cluster.kubelet, &fields).unwrap_or_default();
        prune(&mut changed, &|key, _| KUBELET_FIELDS.contains(&key));
        self.kubelet = changed.as_object().cloned().unwrap_or_default();
        Ok(())
    }

    fn read_pod(
        &mut self,
        report: &Report<'_>,
        cluster: &ClusterSettings,
        component: Component,
        pod: &str,
    ) -> Result<(), Failure> {
        let (mut generated, mut actual) =
            (document(report, &format!("generated/{pod}"))?, document(report, &format!("actual/{pod}"))?);
        let (usual, mut flags) = (manifests::take_flags(&mut generated)?, manifests::take_flags(&mut actual)?);
        let stored: BTreeSet<&str> = flags_in(&cluster.stored, component).map(|(name, _)| name).collect();
        // etcd reads the first only until it has data. The others have keys of their own.
        let is_ours = |name: &str| {
            name.starts_with("initial-cluster")
                || (name == "encryption-provider-config" && cluster.encrypts)
                || (name == BIND_FLAG && component == Component::Apiserver)
        };
        if let Some(name) =
            usual.keys().find(|name| !flags.contains_key(*name) && !stored.contains(name.as_str()) && !is_ours(name))
        {
            return Err(format!("it lacks the flag `{name}`, which kubeadm would add again; put that back").into());
        }
        flags
            .retain(|name, value| !is_ours(name) && (stored.contains(name.as_str()) || usual.get(name) != Some(value)));
        if let Some(name) = flags.keys().find(|name| is_owned_flag(component, name)) {
            return Err(format!("it sets `{}`, and clusterplan relies on kubeadm's value", printable(name)).into());
        }
        self.args.insert(component, flags);

        let [usual_image, image] =
            [&mut generated, &mut actual].map(|pod| pod["spec"]["containers"][0]["image"].take());
        let repository =
            |image: &Value| image.as_str().and_then(|image| image.rsplit_once(':')).map(|(name, _)| name.to_owned());
        // A later etcd than kubeadm's own is kept at each restart.
        if usual_image != image && (component != Component::Etcd || repository(&usual_image) != repository(&image)) {
            return Err("its image is not the one that kubeadm-config gives; make them agree".into());
        }
        if let Some(patch) = manifests::patch(&generated, &actual) {
            self.patches.insert(format!("{}/{pod}-imported+strategic.json", layout::PATCHES), format!("{patch:#}\n"));
        }
        Ok(())
    }

    pub fn put_into(self, node: &mut Node) {
        let file = |(path, text): (String, String)| {
            (path, HostFile { content: Content::Text(text.into()), mode: 0o644, restarts: None })
        };
        (node.bind_address, node.data_dir) = (self.bind_address, self.data_dir);
        node.tuning = Tuning {
            kubelet: self.kubelet,
            args: self.args,
            files: self.patches.into_iter().map(file).collect(),
            ..Tuning::default()
        };
        // The file's own choice stands if it comes to the addresses that the node has.
        let is_same = node.attachment.as_ref().is_some_and(|chosen| chosen.addresses == self.addresses);
        if !is_same {
            node.attachment =
                (!self.addresses.is_empty()).then_some(Attachment { addresses: self.addresses, interface: None });
        }
    }
}
