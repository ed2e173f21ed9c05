//! Takes the servers to another key for Secrets, so that each can read at any time what the others write.

use super::builder::{Builder, Index};
use super::groups::{CurrentNode, NodeGroups};
use crate::observed::{ClusterView, Seen};
use crate::plan::Action;
use crate::types::keyring::{KeyStep, Keyring, SecretsKey};
use crate::types::names::Role;

pub struct KeyChange<'a> {
    key: SecretsKey,
    servers: Vec<(&'a CurrentNode<'a>, Keyring)>,
}

impl<'a> KeyChange<'a> {
    /// Absent if no change is due, or if it is not for this plan, which then says why.
    pub fn due(groups: &'a NodeGroups<'a>, view: &ClusterView, builder: &mut Builder) -> Option<Self> {
        let (desired, api) = (groups.desired, &groups.desired.cluster.api);
        if !api.secrets_encryption || !desired.distribution.changes_secrets_key() {
            return None;
        }
        let mut servers = Vec::new();
        for server in groups.current_nodes.iter().filter(|current| current.node.identity.role == Role::Server) {
            match server.installation.secrets_keys() {
                Seen::Known(keyring) => servers.push((server, keyring)),
                Seen::Unknown { cause } => {
                    let name = &server.node.identity.name;
                    match api.secrets_key {
                        Some(_) => builder.block(name, format!("`api.secrets_key` has no effect: {cause}")),
                        None => builder.warn(format!("the keys for Secrets on {name} are not known: {cause}")),
                    }
                    return None;
                }
            }
        }
        let newest = servers.iter().flat_map(|(_, keyring)| &keyring.reads_with).copied().max()?;
        let key = api.secrets_key.unwrap_or(newest.max(SecretsKey::FIRST));
        if servers.iter().all(|(_, keyring)| *keyring == Keyring::only(key)) {
            return None;
        }

        let what = format!("Secrets are encrypted with {key}");
        let is_at_hand = |name| servers.iter().any(|(server, _)| Some(&server.node.identity.kube_name) == name);
        let absent = view.members.iter().find(|member| !member.healthy || !is_at_hand(member.node.as_ref()));
        let joining = groups.joiners.iter().map(|joiner| joiner.node.identity.role);
        let mut moving = joining.chain(groups.leavers.iter().map(|leaver| leaver.identity.role));
        let is_mended =
            |(server, _): &(&CurrentNode<'_>, _)| !server.up && (server.needs_start() || server.must_restart());
        if !desired.options.only.is_empty() {
            builder.warn(format!("{what} only by an apply without --only"));
        } else if moving.any(|role| role == Role::Server) || servers.iter().any(is_mended) {
            builder.mark_provisional(format!("{what} by the next plan, once the servers are all in place and up"));
        } else if let Some(member) = absent {
            builder.block_cluster(format!(
                "{what} only once every server is up and in reach, and {} is not; mend it, or remove it from the file",
                member.name()
            ));
        } else {
            return Some(KeyChange { key, servers });
        }
        None
    }

    /// Returns its last operation.
    pub fn add_to(&self, mut last: Vec<Index>, builder: &mut Builder) -> Vec<Index> {
        let turns_on = self.servers.iter().any(|(_, keyring)| keyring.reads_with.contains(&SecretsKey::PLAINTEXT));
        builder.warn(match turns_on {
            true => {
                "earlier snapshots hold the Secrets unencrypted, and so do etcd's files until it reuses their space"
            }
            false => {
                "earlier snapshots hold the former key with the Secrets, and still restore; delete those that must not"
            }
        });
        // A lone server has no other whose Secrets it must read.
        if self.servers.len() > 1 {
            last = self.add_round(KeyStep::Add, last, builder);
        }
        last = self.add_round(KeyStep::Use, last, builder);
        last = vec![builder.add_loose(Action::RewriteSecrets { key: self.key }, "etcd", last)];
        self.add_round(KeyStep::RetireOthers, last, builder)
    }

    fn add_round(&self, step: KeyStep, mut last: Vec<Index>, builder: &mut Builder) -> Vec<Index> {
        for (server, _) in self.servers.iter().filter(|(_, keyring)| keyring.after(step, self.key) != *keyring) {
            let node = &server.node.identity;
            if builder.checks {
                last = vec![builder.add(Action::Check, node, None, last)];
            }
            last = vec![builder.add(Action::ChangeKeys { step, key: self.key }, node, Some(&server.target), last)];
        }
        last
    }
}
