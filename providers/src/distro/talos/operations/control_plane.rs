//! Upgrading a server's static pods ahead of its kubelet.

use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::stacks::overlay;
use serde_json::Value;

use super::session::MachineSession;
use crate::distro::talos::machine_config::{CONTROL_PLANE, MachineConfig};
use crate::distro::talos::{config, schema};

/// Each pod gets all its new settings with its image, since a flag may have to go with the release that drops it.
fn patches(running: &MachineConfig, wanted: &MachineConfig) -> Vec<Value> {
    let mut patches = Vec::new();
    for path in CONTROL_PLANE.map(|(_, key)| format!("/cluster/{key}")) {
        match (running.at(&path), wanted.at(&path)) {
            (old, new) if old.is_null() || new.is_null() => {}
            (old, new) if old["kind"] != new["kind"] => {
                let image = schema::under(&format!("{path}/image"), new["image"].clone());
                patches.extend(schema::translated(image, &running.documents));
            }
            (_, new) if let Some(kind) = new["kind"].as_str() => {
                let mut deletion = schema::document(kind);
                overlay(&mut deletion, schema::deletion());
                patches.extend([deletion, new.clone()]);
            }
            (_, new) => patches.extend([schema::deletion(), new.clone()].map(|value| schema::under(&path, value))),
        }
    }
    patches
}

impl MachineSession<'_> {
    pub async fn upgrade_control_plane(&self) -> Result<(), Failure> {
        let node = self.declared()?;
        let whole = self.driver.render(node).await?;
        if !self.is_sole_vip_holder() {
            self.give_up_vip().await?;
        }
        let running = self.running().await?;
        let patches = patches(&running.config, &whole).iter().map(Value::to_string).collect();
        let wanted = config::patched(&running.config, patches).await?;
        let mut marker = running.marker_for(&wanted);
        (marker.on_trial, marker.control_plane) = (true, Some(node.version));
        let text = config::marked(&wanted, &marker).await?;
        self.driver.validate(&text, node).await?;
        let pods = self.control_plane_pods(&running.config, &wanted).await;
        self.apply(&text, false).await?;
        let trial = async {
            self.until_replaced(&pods).await?;
            self.until_healthy(self.patience()).await
        };
        self.roll_back_unless(trial.await, &wanted, false).await?;
        self.compete_for_vip().await?;
        self.mark(|marker| marker.on_trial = false).await
    }
}
