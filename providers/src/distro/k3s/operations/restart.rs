//! The scripts that start and restart K3s.

use clusterplan_engine::types::failure::Failure;

use crate::distro::k3s::config::join_file;
use crate::distro::k3s::distribution::K3s;
use crate::linux::Script;
use crate::live::linux::control_plane::url_at;
use crate::live::linux::{LinuxDistribution, NodeSession, RestartOptions};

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
        let peer = self.healthy_peer().await.ok().flatten();
        let servers = self.driver.control_plane.servers();
        script.set("join", peer.map(|(_, url)| join_file(Some(&url), std::iter::empty())).unwrap_or_default()).set(
            "servers",
            servers
                .iter()
                .filter_map(|server| Some(url_at(server.address?, &self.step.desired.cluster) + "\n"))
                .collect::<String>(),
        )
    }
}
