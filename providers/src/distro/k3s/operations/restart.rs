//! The scripts that start and restart K3s.

use std::sync::Arc;
use std::time::Duration;

use clusterplan_engine::config::Cluster;
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::names::{Role, ServerPart};

use crate::distro::k3s::config::{join_file, join_file_for};
use crate::distro::k3s::distribution::K3s;
use crate::distro::k3s::layout;
use crate::linux::Script;
use crate::live::linux::control_plane::{Server, url_at};
use crate::live::linux::{LinuxDistribution, LinuxDriver, NodeSession, RestartOptions};
use crate::util::wait;

impl NodeSession<'_, K3s> {
    pub fn own_url(&self) -> Result<String, Failure> {
        Ok(url_at(self.address()?, &self.step.desired.cluster))
    }

    pub fn script_with_uninstaller(&self) -> Script {
        self.script()
            .set("killall", include_str!("../scripts/killall.sh"))
            .set("uninstall", include_str!("../scripts/uninstall.sh"))
    }

    pub async fn start_script(&self) -> Script {
        self.with_join_target(self.script()).await.then("guard; repoint; start_service")
    }

    pub async fn restart_script(&self, options: RestartOptions) -> Result<Script, Failure> {
        let RestartOptions { new_certificates, onto_etcd } = options;
        let script = self
            .with_join_target(K3s::script_with_files(self)?)
            .await
            .set("restarts", "true")
            .set("founding_join", join_file(None, std::iter::empty()))
            .then(r#"guard; rm -f "$rolled_back"; write_files; repoint; stop_service"#)
            .then(if new_certificates { r#""$binary" certificate rotate >&2 </dev/null || { start_service; fail "K3s could not rotate the certificates"; }"# } else { "" })
            .then(if onto_etcd { r#"put "$join_file" 600 "$founding_join"; start_service; repoint"# } else { "or_roll_back start_service" });
        Ok(script)
    }

    /// An agent remembers the other servers only while its `server` stays the same, so that is
    /// changed only if its server has left, and only just before a start.
    async fn with_join_target(&self, script: Script) -> Script {
        let cluster = &self.step.desired.cluster;
        // A server without etcd exits unless its `server` answers, and takes that one's etcd.
        let (peer, servers) = match self.node.only {
            Some(ServerPart::ControlPlane) => {
                let peer = wait::until(self.step, "a healthy member of etcd", || self.healthy_peer()).await.ok();
                (peer, self.driver.healthy_members().await)
            }
            Some(ServerPart::Etcd) | None => {
                (self.healthy_peer().await.ok().flatten(), self.driver.control_plane.servers())
            }
        };
        let join = peer.map(|(_, url)| join_file_for(&url));
        script.set("join", join.unwrap_or_default()).set("servers", urls_of(&servers, cluster))
    }
}

impl LinuxDriver<K3s> {
    async fn healthy_members(&self) -> Vec<Arc<Server>> {
        let members = self.control_plane.members().await.map(|(members, _)| members).unwrap_or_default();
        let mut servers = self.control_plane.servers();
        servers
            .retain(|server| members.iter().any(|member| member.healthy && member.node.as_ref() == Some(&server.name)));
        servers
    }

    /// Points each server without etcd away from a member that has left, or it would not survive a reboot. One that is
    /// out of reach gets that at its next start.
    pub async fn repoint_api_servers(&self) {
        let cluster = &self.context.config.cluster;
        let servers: Vec<_> = self.control_plane.api_servers().filter(|server| server.keys.only.is_some()).collect();
        if servers.is_empty() {
            return;
        }
        let members = self.healthy_members().await;
        let Some(address) = members.iter().find_map(|member| member.address) else { return };
        for server in servers {
            let script = self
                .script(None, Duration::from_secs(60))
                .set("join", join_file_for(&url_at(address, cluster)))
                .set("servers", urls_of(&members, cluster))
                .set("service", layout::service(Role::Server))
                .set("own_join", "")
                .then(include_str!("../scripts/service.sh"));
            drop(script.then("hold_lease; repoint").run(&server.link).await);
        }
    }
}

/// One to a line.
fn urls_of(servers: &[Arc<Server>], cluster: &Cluster) -> String {
    servers.iter().filter_map(|server| Some(url_at(server.address?, cluster) + "\n")).collect()
}
