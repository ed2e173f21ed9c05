//! A real Talos cluster, and the ways to its servers.

use std::collections::{BTreeMap, HashSet};
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use clusterplan_engine::config::Config;
use clusterplan_engine::config::talos::{Schematic, Talos};
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::names::{HostKey, Role};
use tokio::sync::OnceCell;

use super::servers::Servers;
use super::state::{Bundle, Configs, Findings, Running, StagedSnapshot};
use super::talosctl;
use crate::kubernetes::kubeconfig;
use crate::kubernetes::lock::Lock;
use crate::kubernetes::management::Management;
use crate::live::{Context, LocalEnvironment};
use crate::transport::tunnel::ClientIdentity;

pub struct TalosDriver {
    pub(super) talos: Talos,

    pub(super) snapshots: PathBuf,
    pub(super) management: Option<Arc<Management>>,

    pub(super) bundle: OnceCell<Result<Arc<Bundle>, Failure>>,
    pub(super) configs: Configs,
    /// The schematics that this run has registered with the Image Factory.
    pub(super) schematics: tokio::sync::Mutex<HashSet<Schematic>>,
    pub(super) staged_snapshot: OnceCell<StagedSnapshot>,
    pub(super) admin: OnceCell<ClientIdentity>,
    pub(super) servers: Arc<Servers>,

    pub(super) lock: Arc<Lock>,
    pub(super) context: Context,
    pub(super) visited: Mutex<BTreeMap<HostKey, Findings>>,
    /// Keeps the operations on each machine from overlapping.
    pub(super) turns: Mutex<BTreeMap<HostKey, Arc<tokio::sync::Mutex<()>>>>,
}

impl TalosDriver {
    pub fn new(config: Arc<Config>, environment: LocalEnvironment) -> Result<Self, Failure> {
        let talos = config.cluster.talos.clone().ok_or("the file has no [talos]")?;
        talosctl::check_version(talos.version)?;
        let management = config
            .cluster
            .management
            .as_ref()
            .map(|settings| Management::open(settings, &config.cluster.name, &environment.folder, talos.timeout));
        let management = management.transpose()?.map(Arc::new);
        let (servers, lock) = (Arc::new(Servers::default()), Arc::new(Lock::default()));
        Ok(TalosDriver {
            snapshots: environment.snapshots.clone(),
            context: Context::new(config, environment, &servers, lock.clone(), management.clone())?,
            bundle: OnceCell::new(),
            configs: Configs::default(),
            schematics: Default::default(),
            staged_snapshot: OnceCell::new(),
            admin: OnceCell::new(),
            visited: Mutex::default(),
            turns: Mutex::default(),
            talos,
            management,
            servers,
            lock,
        })
    }

    pub(super) fn visited(&self, host: &HostKey) -> Option<Findings> {
        crate::util::lock(&self.visited).get(host).cloned()
    }

    /// What the host runs and its address, if it was found with our marker.
    pub(super) fn running_on(&self, host: &HostKey) -> Option<(Running, IpAddr)> {
        self.visited(host).and_then(|findings| Some((findings.running?, findings.address)))
    }

    pub(super) fn running_servers(&self) -> Vec<Running> {
        let visited = crate::util::lock(&self.visited);
        let running = visited.values().filter_map(|findings| findings.running.clone());
        let cluster = &self.context.config.cluster.name;
        running.filter(|node| node.marker.identity.role == Role::Server && node.marker.cluster == *cluster).collect()
    }

    /// Lets etcd and the API be reached through this machine, if it is a server with data.
    pub(super) async fn enlist(&self, findings: &Findings) -> Result<(), Failure> {
        let is_ours = findings.machine.installation_of(&self.context.config.cluster.name).is_some();
        let Some(running) = findings.running.as_ref().filter(|running| is_ours && running.has_etcd_data) else {
            return Ok(());
        };
        let fetch = async || {
            let text = self.bundle().await?.call(findings.address, "kubeconfig -").run().await?;
            kubeconfig::identity_in(&text).ok_or_else(|| Failure::new("Talos gave no kubeconfig"))
        };
        let api = SocketAddr::new(findings.address, running.config.api_port());
        self.servers.add(api, self.admin.get_or_try_init(fetch).await?)
    }
}
