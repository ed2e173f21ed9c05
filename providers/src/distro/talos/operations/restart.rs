//! Putting a new configuration or release to use on one node, and taking it back if that fails.

use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::names::Role;
use clusterplan_engine::types::options::Reboot;

use super::session::MachineSession;
use crate::distro::talos::machine_config::MachineConfig;
use crate::distro::talos::state::Running;
use crate::distro::talos::{config, installer, manifests, patch, releases};

impl MachineSession<'_> {
    /// Gives up etcd's leadership. That saves an election, but going down is safe without it.
    pub async fn step_down(&self) {
        if self.node.role == Role::Server {
            drop(self.change(self.call("etcd forfeit-leadership")).await);
        }
    }

    pub async fn boot_id(&self) -> Result<String, Failure> {
        Ok(self.call("read /proc/sys/kernel/random/boot_id").run().await?.trim().to_owned())
    }

    /// With an installer `image`, the machine upgrades to that as it reboots.
    pub async fn reboot(&self, image: Option<&str>) -> Result<(), Failure> {
        let former = self.boot_id().await?;
        self.step_down().await;
        self.driver.servers.put_last(self.findings.address);
        match image {
            Some(image) => self.upgrade(image).await?,
            None => self.change(self.call("reboot --wait=false")).await?,
        }
        self.until_rebooted(&former).await
    }

    pub async fn until_rebooted(&self, former: &str) -> Result<(), Failure> {
        self.until("the machine to reboot", || async { Ok((self.boot_id().await? != former).then_some(())) }).await
    }

    /// Talos 1.12 answers once it has pulled the image, and later releases once they have installed it.
    async fn upgrade(&self, image: &str) -> Result<(), Failure> {
        let talos = &self.driver.talos;
        self.driver.register_schematic(self.declared()?).await?;
        let call = self.call("upgrade --wait=false").argument(format!("--image={image}")).within(talos.timeout);
        // The plan drains and uncordons, by the file's rules.
        let drains = releases::upgrades_from_the_client(talos.version);
        self.change(if drains { call.argument("--drain=false") } else { call }).await
    }

    /// A failed installer leaves the machine to boot its former system.
    async fn require_upgraded(&self, installer: &str) -> Result<(), Failure> {
        let version = self.until_running().await?.version;
        if version != self.driver.talos.version {
            return Err(Failure::new("Talos came back on its former release; see `talosctl dmesg`"));
        }
        let look = || async { self.driver.extensions(self.findings.address).await.map(Some) };
        match self.until("its extensions", look).await?.contradicts(installer) {
            true => Err(Failure::new("Talos came back with its former schematic; see `talosctl dmesg`")),
            false => Ok(()),
        }
    }

    pub async fn reboot_and_settle(&self) -> Result<(), Failure> {
        self.reboot(None).await?;
        self.until_healthy(self.patience()).await?;
        self.settle(None).await
    }

    /// Ends the trial of a configuration with which the node is healthy.
    pub async fn settle(&self, installer: Option<String>) -> Result<(), Failure> {
        self.roll_out_manifests().await?;
        self.mark(|marker| {
            (marker.on_trial, marker.installer) = (false, installer.unwrap_or(marker.installer.clone()));
            marker.pending_manifests.clear();
        })
        .await
    }

    /// Puts the file's configuration and release to use. It never reboots unless the plan said so.
    pub async fn restart(&self, reboots: bool) -> Result<(), Failure> {
        let (node, former, talos) = (self.declared()?, self.former()?, &self.driver.talos);
        let options = &self.step.desired.options;
        let only_stages = !reboots && options.reboot == Some(Reboot::Always) && node.is_selected_by(options);
        // Talos gives the virtual address up as it shuts down, but not always when it only replaces its API server.
        let gives_up_vip = !reboots && !only_stages && !self.is_sole_vip_holder();
        let link = |vip| former.link_for(vip, self.findings.address).filter(|_| !gives_up_vip);
        let wanted = self.driver.render_with_link(node, link).await?;
        let upgrades = reboots && self.driver.needs_upgrade(former, self.findings.address, node).await?;
        let image = upgrades.then(|| installer::image(talos, node));
        let mut marker = former.marker.clone();
        marker.installer = self.driver.installer_of(former, self.findings.address, node).await?;
        (marker.checksum, marker.on_trial, marker.control_plane) = (wanted.checksum(), true, None);
        marker.vip = patch::vip(&self.driver.context.config.cluster, node);
        marker.api_port = self.driver.context.config.cluster.api_port;
        marker.pending_manifests.extend(manifests::concerned(former, &wanted, talos.version));
        let text = config::marked(&wanted, &marker).await?;
        self.driver.validate(&text, node).await?;
        if only_stages {
            return self.apply(&text, true).await;
        }
        if gives_up_vip {
            self.give_up_vip().await?;
        }
        let pods = self.control_plane_pods(&former.config, &wanted).await;
        // A run that was cut short may have got this far.
        if reboots || former.has_staged || former.marker != marker || former.config.documents != wanted.documents {
            self.apply(&text, reboots).await?;
        }
        let installer = upgrades.then(|| installer::name(talos, node));
        let trial = async {
            if reboots {
                self.reboot(image.as_deref()).await?;
            } else {
                self.until_replaced(&pods).await?;
                self.until_kubelet_reports().await?;
            }
            if let Some(installer) = &installer {
                self.require_upgraded(installer).await?;
            }
            self.until_healthy(self.patience()).await
        };
        self.roll_back_unless(trial.await, &wanted, reboots).await?;
        self.compete_for_vip().await?;
        self.settle(installer).await
    }

    pub async fn roll_back_unless(
        &self,
        trial: Result<(), Failure>,
        tried: &MachineConfig,
        reboots: bool,
    ) -> Result<(), Failure> {
        match trial {
            Err(failure) if !self.step.interrupt.is_cancelled() => {
                let session = MachineSession { is_rolling_back: true, ..self.clone() };
                Err(session.rollback(failure, self.former()?, tried, reboots).await)
            }
            outcome => outcome,
        }
    }

    /// Tries to bring the node back as it was, and adds to the failure how that went.
    async fn rollback(&self, failure: Failure, former: &Running, tried: &MachineConfig, reboots: bool) -> Failure {
        let versions = former.config.newest_version().zip(tried.newest_version());
        // The new release may already have changed etcd's data.
        let is_stuck = self.node.role == Role::Server && versions.is_some_and(|(old, new)| new.minors_after(old) > 0);
        let attempt = async {
            (self.step.note)("it does not come up, so its former configuration is put back".into());
            let has_booted = reboots && self.running().await?.marker.on_trial;
            self.apply(&former.config.text, has_booted).await?;
            if has_booted {
                self.reboot(None).await?;
            }
            self.until_healthy(self.patience()).await?;
            self.driver.context.kubernetes.uncordon(&self.node.kube_name).await
        };
        let outcome = match () {
            () if is_stuck => {
                "a server is never taken back across a minor version; mend the cause, and apply again".into()
            }
            () if former.marker.on_trial || former.config.documents == tried.documents => {
                "mend the cause, and apply again".into()
            }
            () => attempt.await.map_or_else(
                |second| format!("putting back its former configuration failed too: {second}"),
                |()| "it runs with its former configuration again".into(),
            ),
        };
        failure.code.because(format!("{failure}; {outcome}"))
    }
}
