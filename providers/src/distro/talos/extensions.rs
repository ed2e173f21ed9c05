//! What a running system was built with, from `talosctl get extensions`.

use std::net::IpAddr;

use clusterplan_engine::config::Node;
use clusterplan_engine::config::talos::Schematic;
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::words::{self, printable};

use super::cluster::TalosDriver;
use super::state::Running;
use super::talosctl::Call;
use super::{factory, installer};

pub struct Extensions {
    /// A system that is not from the Image Factory has the id of the empty one.
    pub schematic: String,
    names: Vec<String>,
}

impl Extensions {
    /// `call` makes a call to the machine from these words.
    pub async fn of(call: impl FnOnce(&str) -> Call) -> Result<Self, Failure> {
        let mut extensions = Extensions { schematic: factory::id(&Schematic::default()), names: Vec::new() };
        for resource in call("get extensions").resources().await? {
            let text = |key: &str| printable(resource["spec"]["metadata"][key].as_str().unwrap_or_default());
            match text("name").as_str() {
                "schematic" => extensions.schematic = text("version"),
                // The factory adds it by itself.
                "modules.dep" => {}
                name => extensions.names.push(name.into()),
            }
        }
        Ok(extensions)
    }

    pub fn is_empty(&self) -> bool {
        self.names.is_empty() && self.schematic == factory::id(&Schematic::default())
    }

    /// The installer with the schematic that the system really has.
    pub fn corrected(&self, installer: &str) -> String {
        installer::schematic_in(installer).map_or(installer.into(), |id| installer.replace(id, &self.schematic))
    }

    /// Whether the system cannot have come from this installer.
    pub fn contradicts(&self, installer: &str) -> bool {
        installer::schematic_in(installer).is_some_and(|id| id != self.schematic)
    }
}

impl TalosDriver {
    pub(super) async fn extensions(&self, address: IpAddr) -> Result<Extensions, Failure> {
        let bundle = self.bundle().await?;
        Extensions::of(|words| bundle.call(address, words)).await
    }

    /// Whether the node runs the file's release, and names an installer that it never pulled. That waits for a restart.
    pub(super) fn has_only_former_name(&self, running: &Running, node: &Node) -> bool {
        installer::was_plain(&self.talos, node)
            && running.version == self.talos.version
            && *running.config.at("/machine/install/image") == format!("{}:{}", installer::PLAIN, running.version)
    }

    /// What the running system was installed from: the node's installer, if that would give the same.
    pub(super) async fn installer_of(
        &self,
        running: &Running,
        address: IpAddr,
        node: &Node,
    ) -> Result<String, Failure> {
        let (noted, wanted) = (&running.marker.installer, installer::name(&self.talos, node));
        if self.has_only_former_name(running, node) {
            return Ok(wanted);
        }
        let may_be_same = *noted != wanted
            && installer::schematic_in(&wanted).is_some()
            && (noted == installer::PLAIN || installer::is_same_flavour(noted, &wanted));
        let is_same = may_be_same && !self.extensions(address).await?.contradicts(&wanted);
        Ok(if is_same { wanted } else { noted.clone() })
    }

    pub(super) async fn needs_upgrade(&self, running: &Running, address: IpAddr, node: &Node) -> Result<bool, Failure> {
        Ok(running.version != self.talos.version
            || self.installer_of(running, address, node).await? != installer::name(&self.talos, node))
    }

    /// Fails if an upgrade would take something from the system that the file has never mentioned.
    pub(super) async fn require_no_loss(&self, running: &Running, address: IpAddr, node: &Node) -> Result<(), Failure> {
        let (noted, wanted) = (&running.marker.installer, installer::name(&self.talos, node));
        if node.talos.installer.is_none() && noted.contains("-secureboot/") && !wanted.contains("-secureboot/") {
            return Err(
                "it uses Secure Boot, and would not start its new system; name a signed one in `talos.installer`"
                    .into(),
            );
        }
        if installer::is_chosen(node) || installer::schematic_in(noted).is_none() && noted != installer::PLAIN {
            return Ok(());
        }
        let found = self.extensions(address).await?;
        let lost = match &found.names[..] {
            _ if found.is_empty() => return Ok(()),
            [] => format!("the schematic {}", found.schematic),
            names => format!("the extensions {}", words::list(names, 10)),
        };
        Err(Failure::new(format!(
            "the upgrade would remove {lost}; set `talos.extensions` and `talos.kernel_args`, or `talos.installer`, \
             or agree to that with `talos.extensions = []`"
        )))
    }

    /// Comes before a node is to pull its installer.
    pub(super) async fn register_schematic(&self, node: &Node) -> Result<(), Failure> {
        let Some(schematic) = installer::schematic(&self.talos, node) else { return Ok(()) };
        let mut registered = self.schematics.lock().await;
        if !registered.contains(&schematic) {
            factory::register(&self.talos, &schematic).await?;
            registered.insert(schematic);
        }
        Ok(())
    }
}
