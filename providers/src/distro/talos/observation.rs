//! What the planner gets to know of a machine that has our marker.

use std::net::IpAddr;

use clusterplan_engine::config::{DEFAULT_API_PORT, Naming, Node};
use clusterplan_engine::observed::{Installation, Machine, Ownership, Phase, Service};
use clusterplan_engine::types::document::{self, Configuration, Diff, Line};
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::names::Role;

use super::cluster::TalosDriver;
use super::machine_config::MachineConfig;
use super::state::Running;
use super::{config, documents, installer, manifests, schema, volumes};

impl TalosDriver {
    pub(super) async fn describe(
        &self,
        running: &Running,
        address: IpAddr,
        node: Option<&Node>,
        machine: &mut Machine,
    ) -> Result<(), Failure> {
        let Running { config, marker, .. } = running;
        crate::util::lock(&self.configs.schemas).insert(marker.identity.name.clone(), config.schema());
        (machine.id, machine.revision) = (marker.machine.clone(), marker.revision.clone());
        (machine.restore, machine.generation) = (marker.restore.clone(), marker.generation.clone());
        machine.volumes = volumes::holding_data(config);
        // A node that is named after its host keeps the name that it joined under.
        let named = node.filter(|node| node.naming != Naming::AsWritten).cloned().map(|mut node| {
            node.identity.kube_name = marker.identity.kube_name.clone();
            node
        });
        let installation = self.installation(running, address, named.as_ref().or(node)).await?;
        machine.ownership = Ownership::Node(Box::new(installation));
        Ok(())
    }

    async fn forecast(
        &self,
        running: &Running,
        address: IpAddr,
        node: &Node,
        wanted: &MachineConfig,
    ) -> Result<Vec<Diff>, Failure> {
        let Running { config, marker, .. } = running;
        if self.has_only_former_name(running, node) {
            let image = schema::under("/machine/install/image", config.at("/machine/install/image").clone());
            if config::patched(wanted, config::texts_for(wanted, [image])).await?.documents == config.documents {
                return Ok(Vec::new());
            }
        }
        let wanted_installer = installer::name(&self.talos, node);
        let masked = |config: &MachineConfig, installer: &str, version| {
            let mut masked =
                documents::masked(&config.documents, &self.context.config.cluster, self.context.config.key());
            let schematic = node.talos.schematic.as_ref().filter(|_| installer == wanted_installer);
            masked.extend(documents::system(installer, version, schematic));
            masked
        };
        let old = masked(config, &self.installer_of(running, address, node).await?, running.version);
        let mut forecast = document::diff(&old, &masked(wanted, &wanted_installer, self.talos.version));
        if node.talos.config.is_some() || marker.checksum != config.checksum() {
            documents::hide_values(&mut forecast);
        }
        forecast.extend(manifests::forecast(running, wanted, self.talos.version));
        Ok(forecast)
    }

    /// Whether going to `wanted` would change the setting at this path, which is fixed for the cluster.
    fn changes_fixed(&self, running: &Running, wanted: &MachineConfig, path: &str) -> bool {
        let (config, key) = (&running.config, self.context.config.cluster.api_port.or(running.marker.api_port));
        let port = |config: &MachineConfig| config.at(path).as_u64().unwrap_or(DEFAULT_API_PORT.into());
        match path {
            // A port that only a patch sets is not ours to hold fixed.
            documents::API_PORT_FIELD => key.is_some() && port(config) != port(wanted),
            documents::CNI_FIELD => config.cni() != wanted.cni(),
            _ => config.at(path) != wanted.at(path),
        }
    }

    /// The planner compares inputs, of which a machine knows nothing. So they pass for equal, and the forecast tells.
    async fn installation(
        &self,
        running: &Running,
        address: IpAddr,
        node: Option<&Node>,
    ) -> Result<Installation, Failure> {
        let Running { config, marker, .. } = running;
        let node = node.filter(|node| node.answers_to(&marker.identity));
        let model =
            node.or(self.context.config.nodes.values().find(|other| other.identity.role == marker.identity.role));
        let pooled = self
            .context
            .config
            .pools
            .iter()
            .map(|pool| &pool.template)
            .find(|template| template.identity.role == marker.identity.role);
        let mut applied =
            model.or(pooled).map_or_else(Configuration::default, |template| template.rendered.configuration.clone());
        let mut forecast = Vec::new();
        // A configuration that cannot be made refuses the plan.
        if let Some(node) = node
            && let Ok(wanted) = self.render_with_link(node, |vip| running.link_for(vip, address)).await
        {
            forecast = self.forecast(running, address, node, &wanted).await?;
            for (key, pointer) in
                documents::FIXED.into_iter().filter(|(_, path)| self.changes_fixed(running, &wanted, path))
            {
                let runs_with = (node.identity.role == Role::Server).then(|| config.at(pointer).to_string());
                applied.bound.extend(runs_with.map(|value| (key.into(), documents::fixed(value))));
            }
        }
        let mut on_disk = applied.documents.clone();
        let edits = [
            (marker.checksum != config.checksum(), "edited outside clusterplan"),
            (running.has_staged, "another one is staged for the next boot"),
        ];
        for (_, what) in edits.into_iter().filter(|(holds, _)| *holds) {
            let lines = on_disk.entry(documents::LIVE.into()).or_default();
            *lines = lines.iter().cloned().chain([Line::plain(what)]).collect();
        }
        Ok(Installation {
            cluster: marker.cluster.clone(),
            cluster_id: config.cluster_id(),
            identity: marker.identity.clone(),
            phase: if marker.phase == Phase::Waiting && running.has_etcd_data { Phase::Joining } else { marker.phase },
            protect: marker.protect,
            applied,
            applied_version: config.kubernetes_version(),
            on_disk,
            files: Default::default(),
            files_on_disk: Default::default(),
            binary_version: config.kubernetes_version().max(marker.control_plane),
            service: if marker.on_trial { Service::Starting } else { Service::Running },
            starts_at_boot: true,
            has_etcd_data: running.has_etcd_data,
            is_on_sqlite: false,
            token: None,
            awaits_restart: false,
            certificates: None,
            has_imported_files: false,
            system_version: Some(running.version),
            api_servers: None,
            keyring: None,
            forecast,
        })
    }
}
