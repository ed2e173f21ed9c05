//! Putting a new configuration or release to use on one node, and taking it back if that fails.

use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::names::Role;
use clusterplan_engine::types::options::Reboot;

use super::session::MachineSession;
use crate::distro::talos::marker::Config;
use crate::distro::talos::state::Running;
use crate::distro::talos::{config, patch};

impl MachineSession<'_> {
    /// It saves etcd an election, but going down is safe without it.
    pub async fn step_down(&self) {
        if self.node.role == Role::Server {
            drop(self.change(self.call("etcd forfeit-leadership")).await);
        }
    }

    pub async fn boot_id(&self) -> Result<String, Failure> {
        Ok(self.call("read /proc/sys/kernel/random/boot_id").run().await?.trim().to_owned())
    }

    /// Into the system of this installer image, if there is one.
    pub async fn reboot(&self, image: Option<&str>) -> Result<(), Failure> {
        let former = self.boot_id().await?;
        self.step_down().await;
        self.cluster.servers.put_last(self.findings.address);
        let call = match image {
            // Talos answers once it has pulled the image.
            Some(image) => self
                .call("upgrade --wait=false")
                .argument(format!("--image={image}"))
                .within(self.cluster.talos.timeout),
            None => self.call("reboot --wait=false"),
        };
        self.change(call).await?;
        self.until("the machine to reboot", || async { Ok((self.boot_id().await? != former).then_some(())) }).await
    }

    pub async fn reboot_and_settle(&self) -> Result<(), Failure> {
        self.reboot(None).await?;
        self.until_healthy(self.patience()).await?;
        self.mark(|marker| marker.on_trial = false).await
    }

    /// It never reboots unless the plan said so.
    pub async fn restart(&self, reboots: bool) -> Result<(), Failure> {
        let (node, version) = (self.declared()?, self.cluster.talos.version);
        let former =
            self.findings.running.as_ref().ok_or_else(|| Failure::new("the machine has lost its configuration"))?;
        let request = &self.step.desired.options;
        let only_stages = !reboots && request.reboot == Some(Reboot::Always) && node.is_selected_by(request);
        // Talos gives the virtual address up as it shuts down, but not always when it only replaces its API server.
        let gives_up_vip = !reboots && !only_stages && !self.is_sole_vip_holder();
        let link = |vip| former.link_for(vip, self.findings.address).filter(|_| !gives_up_vip);
        let wanted = self.cluster.render_with_link(node, link).await?;
        let upgrades = reboots && (former.version != version || former.marker.installer != patch::installer(node));
        let image = upgrades.then(|| patch::installer_image(node, version));
        let mut marker = former.marker.clone();
        (marker.checksum, marker.on_trial) = (wanted.checksum(), true);
        marker.vip = patch::vip(&self.cluster.context.config.cluster, node);
        let text = config::marked(&wanted, &marker).await?;
        config::validate(&text, node).await?;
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
        let trial = async {
            match reboots {
                true => self.reboot(image.as_deref()).await?,
                false => self.until_taken_up(&pods).await?,
            }
            if upgrades && self.running().await?.version != version {
                return Err(Failure::new("Talos came back on its former release; see `talosctl dmesg`"));
            }
            self.until_healthy(self.patience()).await
        };
        match trial.await {
            Err(failure) if !self.step.interrupt.is_cancelled() => {
                return Err(MachineSession { is_rolling_back: true, ..self.clone() }
                    .rollback(failure, former, &wanted, reboots)
                    .await);
            }
            outcome => outcome?,
        }
        self.compete_for_vip().await?;
        self.update_proxy(&wanted).await?;
        let installer = if upgrades { patch::installer(node) } else { &marker.installer };
        self.mark(|marker| (marker.on_trial, marker.installer) = (false, installer.to_owned())).await
    }

    pub async fn apply(&self, text: &str, at_next_boot: bool) -> Result<(), Failure> {
        let mode = if at_next_boot { "--mode=staged" } else { "--mode=no-reboot" };
        self.change(self.call("apply-config").argument(mode).file("--file=", text)).await.map_err(|failure| {
            match failure.cause.contains("immediate mode") {
                true => Failure::new(
                    "Talos needs a reboot for this change, which the plan did not hold; apply with --reboot",
                ),
                false => failure,
            }
        })
    }

    /// Tries to bring the node back as it was, and adds to the failure how that went.
    async fn rollback(&self, failure: Failure, former: &Running, tried: &Config, reboots: bool) -> Failure {
        let versions = former.config.kubernetes_version().zip(tried.kubernetes_version());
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
            self.cluster.context.kubernetes.uncordon(&self.node.kube_name).await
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
        Failure::new(format!("{failure}; {outcome}"))
    }

    /// Talos never updates what it has once put into the cluster. kube-proxy follows the last server.
    async fn update_proxy(&self, config: &Config) -> Result<(), Failure> {
        let Some(image) = config.at("/cluster/proxy/image").as_str() else { return Ok(()) };
        let (nodes, version) = (self.cluster.context.kubernetes.nodes().await?, config.kubernetes_version());
        let runs = self
            .step
            .desired
            .with_role(Role::Server)
            .filter_map(|server| nodes.get(&server.identity.kube_name)?.version);
        match runs.min() == version && *config.at("/cluster/proxy/disabled") != true {
            true => self.cluster.context.kubernetes.set_proxy_image(image).await,
            false => Ok(()),
        }
    }
}
