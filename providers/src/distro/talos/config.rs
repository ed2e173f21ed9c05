//! Has `talosctl` generate, patch and validate a node's machine configuration.

use std::hash::Hash;
use std::net::Ipv4Addr;
use std::sync::Arc;

use clusterplan_engine::config::Node;
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::names::Role;
use clusterplan_engine::types::stacks::manifest;
use serde_json::{Value, json};

use super::cluster::TalosDriver;
use super::marker::{Config, Marker, NO_LINK};
use super::state::{Cache, Made};
use super::talosctl::Call;
use super::{documents, patch, pulls};

async fn once<Key: Eq + Hash>(cache: &Cache<Key>, key: Key, make: impl Future<Output = Made>) -> Made {
    let cell = Arc::clone(crate::util::lock(cache).entry(key).or_default());
    cell.get_or_init(|| make).await.clone()
}

fn invalid(cause: impl std::fmt::Display) -> Failure {
    Failure::new(format!("its machine configuration is invalid: {cause}"))
}

fn machine_type(role: Role) -> &'static str {
    if role == Role::Server { "controlplane" } else { "worker" }
}

pub async fn patched(base: &Config, patches: Vec<String>) -> Result<Config, Failure> {
    let call = Call::new("machineconfig patch").file("", &base.text);
    let text = patches.into_iter().fold(call, |call, patch| call.file("--patch=@", patch)).run().await;
    Config::parse(text.map_err(invalid)?).map_err(invalid)
}

/// The text of `config`, with this marker in place of any other.
pub async fn marked(config: &Config, marker: &Marker) -> Result<String, Failure> {
    Ok(patched(config, vec![marker.patch().to_string()]).await?.text)
}

pub async fn validate(text: &str, node: &Node) -> Result<(), Failure> {
    // Only the `openstack` platform reads Metal3's user data.
    let mode = if node.joins_at_boot() { "--mode=cloud" } else { "--mode=metal" };
    Call::new("validate --strict").argument(mode).file("--config=", text).run().await.map(drop).map_err(invalid)
}

impl TalosDriver {
    async fn base(&self, node: &Node) -> Made {
        if let Some(secret) = &node.talos.config {
            let text = self.context.secrets.reveal(secret).map_err(Failure::new)?;
            return Config::parse(text).map(Arc::new).map_err(invalid);
        }
        let generate = async {
            let call = self
                .generation(&self.bundle().await?.text)
                .argument(format!("--output-types={}", machine_type(node.identity.role)))
                .argument(format!("--kubernetes-version={}", node.version.to_string().trim_start_matches('v')));
            Config::parse(call.run().await?).map(Arc::new).map_err(invalid)
        };
        once(&self.configs.generated, (node.identity.role, node.version), generate).await
    }

    /// What the node is to run, less its marker. A server does not compete for the virtual address with it.
    pub(super) async fn render(&self, node: &Node) -> Made {
        self.render_with_link(node, |_| None).await
    }

    /// `link` says where a server's virtual address is to be, if that is known.
    pub(super) async fn render_with_link<'a>(
        &self,
        node: &Node,
        link: impl FnOnce(Ipv4Addr) -> Option<&'a str>,
    ) -> Made {
        let config = self.render_without_vip(node).await?;
        let Some(address) = patch::vip(&self.context.config.cluster, node) else { return Ok(config) };
        if config.shares(address) {
            return Err(invalid(format!("it has the virtual address {address} already; leave that to `vip`")));
        }
        let link = link(address).unwrap_or(NO_LINK);
        let add = async { patched(&config, vec![patch::of_vip(address, link).to_string()]).await.map(Arc::new) };
        once(&self.configs.with_vip, (node.identity.name.clone(), link.to_owned()), add).await
    }

    async fn render_without_vip(&self, node: &Node) -> Made {
        let render = async {
            let (base, name) = (self.base(node).await?, &node.identity.kube_name);
            let naming = match base.at("/machine/network/hostname") {
                Value::Null => {
                    json!({ "apiVersion": "v1alpha1", "kind": "HostnameConfig", "auto": "off", "hostname": name })
                }
                _ => json!({ "machine": { "network": { "hostname": name } } }),
            };
            let mut own =
                json!({ "machine": { "install": { "image": patch::installer_image(node, self.talos.version) } } });
            patch::set(&mut own, "machine.kubelet.extraConfig.registerWithTaints", json!(node.taints));
            let cluster = &self.context.config.cluster;
            let pulls = pulls::patches(cluster, node, &self.context.secrets).map_err(|error| invalid(error.message))?;
            let ours = [naming, own].into_iter().chain(patch::of_settings(cluster, node)).chain(pulls);
            let patches = ours
                .map(|patch| patch.to_string())
                .chain(node.talos.patches.iter().map(|patch| patch.text.to_string()));
            let config = patched(&base, patches.collect()).await?;
            self.require_agreement(&config, node).await?;
            Ok(Arc::new(config))
        };
        once(&self.configs.rendered, node.identity.name.clone(), render).await
    }

    /// The planner goes by the file's keys, so no patch may contradict them.
    async fn require_agreement(&self, config: &Config, node: &Node) -> Result<(), Failure> {
        let bundle = manifest::documents(&self.bundle().await?.text).unwrap_or_default();
        let named = config
            .documents
            .iter()
            .find(|document| document["kind"] == "HostnameConfig")
            .map(|document| &document["hostname"]);
        let hostname = named.filter(|name| name.is_string()).unwrap_or(config.at("/machine/network/hostname"));
        let image = patch::installer_image(node, self.talos.version);
        let port = self.context.config.cluster.api_port.filter(|_| node.identity.role == Role::Server);
        let claims = [
            (
                port.is_none_or(|port| *config.at(documents::API_PORT_FIELD) == port),
                "it sets another port than `api_port`",
            ),
            (config.at("/machine/type") == machine_type(node.identity.role), "`machine.type` is not the node's `role`"),
            (config.kubernetes_version() == Some(node.version), "the kubelet's image is not of the node's `version`"),
            (hostname == node.identity.kube_name.as_str(), "it sets a hostname; set `node_name` instead"),
            (*config.at("/machine/install/image") == image, "it sets the installer; set `talos.installer` instead"),
            (
                bundle.first().is_some_and(|secrets| secrets["certs"]["os"]["crt"] == *config.at("/machine/ca/crt")),
                "it was not made from this cluster's secrets bundle",
            ),
        ];
        claims.into_iter().find(|(holds, _)| !holds).map_or(Ok(()), |(_, cause)| Err(invalid(cause)))
    }
}
