//! Has `talosctl` generate, patch and validate a node's machine configuration.

use std::net::Ipv4Addr;
use std::sync::Arc;

use clusterplan_engine::config::Node;
use clusterplan_engine::config::talos::Schema;
use clusterplan_engine::config::tuning::Component;
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::names::{ClusterName, KubeName, Role};
use clusterplan_engine::types::stacks::manifest;
use clusterplan_engine::types::version::Version;
use serde_json::{Value, json};

use super::cluster::TalosDriver;
use super::machine_config::{MachineConfig, NO_LINK};
use super::marker::Marker;
use super::state::{ConfigResult, Rendering};
use super::talosctl::Call;
use super::{documents, installer, patch, pulls, releases, schema};

fn invalid(cause: impl std::fmt::Display) -> Failure {
    let is_conflict = cause.to_string().contains("v1alpha1 config");
    let hint = if is_conflict {
        "; a setting has either its older field or its document, as `talos.schema` has it"
    } else {
        ""
    };
    Failure::new(format!("its machine configuration is invalid: {cause}{hint}"))
}

fn machine_type(role: Role) -> &'static str {
    if role == Role::Server { "controlplane" } else { "worker" }
}

pub fn generation(cluster: &ClusterName, endpoint: &str, bundle: &str, schema: Schema) -> Call {
    Call::new("gen config --output=- --with-docs=false --with-examples=false")
        .argument(cluster.as_str())
        .argument(endpoint)
        .argument(schema::contract(schema))
        .file("--with-secrets=", bundle)
}

pub async fn generated(generation: Call, role: Role, kubernetes: Version) -> Result<MachineConfig, Failure> {
    let call = generation
        .argument(format!("--output-types={}", machine_type(role)))
        .argument(format!("--kubernetes-version={}", kubernetes.to_string().trim_start_matches('v')));
    MachineConfig::parse(call.run().await?).map_err(invalid)
}

/// Patches of our own, as `base` needs them.
pub fn texts_for(base: &MachineConfig, patches: impl IntoIterator<Item = Value>) -> Vec<String> {
    let translated = patches.into_iter().flat_map(|patch| schema::translated(patch, &base.documents));
    translated.map(|patch| patch.to_string()).collect()
}

pub async fn patched(base: &MachineConfig, patches: Vec<String>) -> Result<MachineConfig, Failure> {
    let call = Call::new("machineconfig patch").file("", &base.text);
    let text = patches.into_iter().fold(call, |call, patch| call.file("--patch=@", patch)).run().await;
    MachineConfig::parse(text.map_err(invalid)?).map_err(invalid)
}

/// As any patch leaves it. A node keeps the text that it was given, with that writer's empty fields and quoting.
pub async fn normalised(config: &MachineConfig) -> Result<MachineConfig, Failure> {
    patched(config, vec![json!({ "machine": { "type": config.at("/machine/type") } }).to_string()]).await
}

/// The text of `config`, with this marker in place of any other.
pub async fn marked(config: &MachineConfig, marker: &Marker) -> Result<String, Failure> {
    Ok(patched(config, texts_for(config, [marker.patch()])).await?.text)
}

impl TalosDriver {
    pub(super) async fn validate(&self, text: &str, node: &Node) -> Result<(), Failure> {
        // Only the `openstack` platform reads Metal3's user data.
        let mode = if node.joins_at_boot() { "--mode=cloud" } else { "--mode=metal" };
        let validate = async |words, text: &str| {
            Call::new(words).argument(mode).file("--config=", text).run().await.map(drop).map_err(invalid)
        };
        // The release before takes nothing in place of a deprecated field, so an upgrade must be able to keep it.
        let config = MachineConfig::parse(text.to_owned()).map_err(invalid)?;
        let deprecated =
            releases::deprecated_fields(self.talos.version).iter().filter(|path| !config.at(path).is_null());
        let deletions: Vec<_> = deprecated.map(|path| schema::under(path, schema::deletion()).to_string()).collect();
        if deletions.is_empty() {
            return validate("validate --strict", text).await;
        }
        validate("validate", text).await?;
        validate("validate --strict", &patched(&config, deletions).await?.text).await
    }

    /// A node keeps the schema that it has, so that upgrading Talos changes none of its defaults.
    fn schema_for(&self, node: &Node) -> Schema {
        let found = crate::util::lock(&self.configs.schemas);
        let running = found.get(&node.identity.name).or(found.values().min()).copied();
        self.talos.schema.or(running).unwrap_or_else(|| self.schema_for_new_cluster())
    }

    /// The newest that every disk image reads, and that the file's patches fit.
    fn schema_for_new_cluster(&self) -> Schema {
        let nodes = || self.context.config.nodes_and_templates();
        let needs_older = |node: &Node| {
            let mut flags = node.tuning.args.get(&Component::Apiserver).into_iter().flat_map(|flags| flags.keys());
            patch::of_user(node).any(schema::needs_older) || flags.any(|flag| schema::flag_needs_older(flag))
        };
        let oldest = nodes().filter_map(installer::release_of_disk_image).fold(self.talos.version, Version::min);
        if nodes().any(needs_older) { Schema::V1_12 } else { Schema::newest_for(oldest) }
    }

    fn rendering(&self, node: &Node) -> Rendering {
        (node.identity.name.clone(), node.identity.kube_name.clone(), self.schema_for(node))
    }

    async fn base(&self, node: &Node) -> ConfigResult {
        if let Some(secret) = &node.talos.config {
            let text = self.context.secrets.reveal(secret)?;
            return MachineConfig::parse(text).map(Arc::new).map_err(invalid);
        }
        let (role, schema) = (node.identity.role, self.schema_for(node));
        let generate = async {
            generated(self.generation(&self.bundle().await?.text, schema), role, node.version).await.map(Arc::new)
        };
        self.configs.generated.get_or_init((role, node.version, schema), generate).await
    }

    /// What the node is to run, less its marker. A server does not compete for the virtual address with it.
    pub(super) async fn render(&self, node: &Node) -> ConfigResult {
        self.render_with_link(node, |_| None).await
    }

    /// `link` says where a server's virtual address is to be, if that is known.
    pub(super) async fn render_with_link<'a>(
        &self,
        node: &Node,
        link: impl FnOnce(Ipv4Addr) -> Option<&'a str>,
    ) -> ConfigResult {
        let config = self.render_without_vip(node).await?;
        let Some(address) = patch::vip(&self.context.config.cluster, node) else { return Ok(config) };
        if config.shares(address) {
            return Err(invalid(format!("it has the virtual address {address} already; leave that to `vip`")));
        }
        let link = link(address).unwrap_or(NO_LINK);
        let add = async { patched(&config, vec![patch::of_vip(address, link).to_string()]).await.map(Arc::new) };
        self.configs.with_vip.get_or_init((self.rendering(node), link.to_owned()), add).await
    }

    async fn render_without_vip(&self, node: &Node) -> ConfigResult {
        let render = async {
            let (base, name) = (self.base(node).await?, &node.identity.kube_name);
            let naming = patch::of_hostname(name.as_str(), !base.at("/machine/network/hostname").is_null());
            let mut own = patch::of_installer_and_name(&installer::image(&self.talos, node), name.as_str());
            patch::set(&mut own, "machine.kubelet.extraConfig.registerWithTaints", json!(node.taints));
            let cluster = &self.context.config.cluster;
            let pulls = pulls::patches(cluster, node, &self.context.secrets).map_err(|error| invalid(error.message))?;
            let ours = [naming, own].into_iter().chain(patch::of_settings(cluster, node)).chain(pulls);
            let users = node.talos.patches.iter().map(|patch| patch.text.to_string());
            let config = patched(&base, texts_for(&base, ours).into_iter().chain(users).collect()).await?;
            self.require_agreement(&config, node).await?;
            Ok(Arc::new(config))
        };
        self.configs.rendered.get_or_init(self.rendering(node), render).await
    }

    /// The planner goes by the file's keys, so no patch may contradict them.
    async fn require_agreement(&self, config: &MachineConfig, node: &Node) -> Result<(), Failure> {
        let bundle = manifest::documents(&self.bundle().await?.text).unwrap_or_default();
        let image = installer::image(&self.talos, node);
        let port = self.context.config.cluster.api_port.filter(|_| node.identity.role == Role::Server);
        let claims = [
            (
                port.is_none_or(|port| *config.at(documents::API_PORT_FIELD) == port),
                "it sets another port than `api_port`",
            ),
            (config.at("/machine/type") == machine_type(node.identity.role), "`machine.type` is not the node's `role`"),
            (config.kubernetes_version() == Some(node.version), "the kubelet's image is not of the node's `version`"),
            (
                config.node_name().and_then(|name| KubeName::normalised(name).ok()).as_ref()
                    == Some(&node.identity.kube_name),
                "it sets a hostname; set `node_name` instead",
            ),
            (*config.at("/machine/install/image") == image, "it sets the installer; set `talos.installer` instead"),
            (
                bundle.first().is_some_and(|secrets| secrets["certs"]["os"]["crt"] == *config.at("/machine/ca/crt")),
                "it was not made from this cluster's secrets bundle",
            ),
        ];
        claims.into_iter().find(|(holds, _)| !holds).map_or(Ok(()), |(_, cause)| Err(invalid(cause)))
    }
}
