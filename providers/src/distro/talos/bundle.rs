//! The secrets bundle: made once, and never again for a cluster that exists.

use std::sync::Arc;

use clusterplan_engine::config::talos::Schema;
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::machine::State;
use tokio::sync::OnceCell;

use super::certificates::{backdated_bundle, backdated_talosconfig};
use super::cluster::TalosDriver;
use super::state::Bundle;
use super::talosctl::Call;
use super::{config, patch};
use crate::kubernetes::management::Management;

const KEY: &str = "bundle";

async fn new_bundle() -> Result<String, Failure> {
    let text = Call::new("gen secrets --output-file=-").run().await?;
    backdated_bundle(&text).ok_or_else(|| Failure::new("talosctl printed no secrets bundle"))
}

impl TalosDriver {
    pub(super) fn secret_name(&self) -> String {
        format!("{}-talos-secrets", self.context.config.cluster.name)
    }

    fn management(&self) -> Result<&Management, Failure> {
        self.management.as_deref().ok_or_else(|| Failure::new("the file has no [management]"))
    }

    pub(super) fn lost_bundle(&self) -> String {
        let namespace = self.management.as_ref().map_or("", |management| &management.namespace);
        format!(
            "the secrets bundle is missing, and a new one would not open the cluster; \
             restore the Secret {namespace}/{}, or set `talos.secrets` to a copy",
            self.secret_name()
        )
    }

    pub(super) fn generation(&self, bundle: &str, schema: Schema) -> Call {
        let cluster = &self.context.config.cluster;
        config::generation(&cluster.name, &patch::endpoint(cluster), bundle, schema)
    }

    pub(super) async fn stored_bundle(&self) -> Result<Option<String>, Failure> {
        if let Some(secret) = &self.talos.secrets {
            let lost = |cause| Failure::new(format!("the secrets bundle is not to be had: {cause}"));
            return self.context.secrets.reveal_document(secret).map(Some).map_err(lost);
        }
        let stored = self.management()?.secret(&self.secret_name(), KEY).await?;
        match stored.is_none() && self.context.fleet.all_listed().iter().any(|listed| listed.state != State::Foreign) {
            true => Err(Failure::new(self.lost_bundle())),
            false => Ok(stored),
        }
    }

    /// The stored bundle, or else a new one. The providers must have listed their machines first.
    pub(super) async fn bundle(&self) -> Result<Arc<Bundle>, Failure> {
        let open = async || {
            let (text, kept) = match self.stored_bundle().await? {
                Some(text) => (text, OnceCell::from(())),
                None => (new_bundle().await?, OnceCell::new()),
            };
            let talosconfig = self.generation(&text, Schema::V1_12).argument("--output-types=talosconfig").run().await;
            // What talosctl says of a damaged bundle may quote it.
            let damaged = |_| Failure::new("the secrets bundle is not the output of `talosctl gen secrets`");
            let talosconfig = talosconfig.map_err(damaged)?;
            let talosconfig = backdated_talosconfig(&talosconfig, &text).unwrap_or(talosconfig);
            Ok(Arc::new(Bundle { talosconfig, text, kept }))
        };
        self.bundle.get_or_init(open).await.clone()
    }

    /// Comes before any machine is given the bundle's keys. It never replaces a stored one.
    pub(super) async fn keep_bundle(&self) -> Result<(), Failure> {
        let bundle = self.bundle().await?;
        let create = async || self.management()?.create_secret(&self.secret_name(), KEY, &bundle.text).await;
        bundle.kept.get_or_try_init(create).await.copied()
    }
}
