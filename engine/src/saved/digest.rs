//! The cluster file by its meaning. How to log in is left out: that may differ between machines.
//!
//! Each value is taken apart in full, so that a new field does not compile until it is covered or left out by name.
//! The JSON that is hashed is a stored format: a new field joins it only while it is set.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::config::{Config, Node, Pool};
use crate::types::names::NodeName;
use crate::types::secret::{Fingerprint, FingerprintKey};
use crate::types::stacks::Pending;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FileDigest {
    cluster: Fingerprint,
    pub nodes: BTreeMap<NodeName, Fingerprint>,
    /// Of the kustomizations' `more_inputs`. The first saved plans lack it.
    #[serde(default)]
    more_inputs: Option<Fingerprint>,
}

impl FileDigest {
    pub fn still_holds(&self, now: &FileDigest) -> bool {
        (&self.cluster, &self.nodes) == (&now.cluster, &now.nodes)
            && (self.more_inputs.is_none() || self.more_inputs == now.more_inputs)
    }

    /// `config` must have been resolved offline, under the key that `salt` gives.
    pub fn of(config: &Config, salt: &str) -> Self {
        let Config {
            cluster,
            rollout,
            remediation,
            artifacts,
            nodes,
            pools,
            stacks,
            default_credentials: _,
            provider_access: _,
            // These follow from the rest.
            warnings: _,
            faults: _,
            distribution: _,
            server_settings: _,
        } = config;
        let key = FingerprintKey::new(salt.as_bytes());
        let pools = pools.iter().map(|Pool { name: _, count, zones, without, template }| {
            let pool = json!([count, zones, meaning(template)]);
            (template, if without.is_empty() { pool } else { json!([pool, { "without": without }]) })
        });
        let nodes = nodes.values().map(|node| (node, meaning(node))).chain(pools);
        let nodes = nodes.map(|(node, meaning)| (node.identity.name.clone(), key.fingerprint(meaning.to_string())));
        let more_inputs = stacks.values().flat_map(|stack| &stack.pending).filter_map(|pending| match pending {
            Pending::Kustomization { more_inputs, .. } => Some(json!(more_inputs)),
            Pending::Download { .. } | Pending::Encrypted { .. } | Pending::Secret { .. } => None,
        });
        let more_inputs = Some(key.fingerprint(more_inputs.collect::<Value>().to_string()));
        let stacks: BTreeMap<_, _> = stacks.iter().map(|(name, stack)| (name, stack.meaning())).collect();
        let whole = json!([stacks, cluster, rollout, remediation, artifacts]);
        FileDigest { cluster: key.fingerprint(whole.to_string()), nodes: nodes.collect(), more_inputs }
    }
}

fn meaning(node: &Node) -> Value {
    let Node {
        identity,
        was,
        host,
        version,
        zone,
        protect,
        skip,
        labels,
        taints,
        rendered,
        machine_spec,
        needs,
        annotations,
        naming,
        addressing,
        // Ways to log in.
        connection: _,
        tailnet_key: _,
        // These are covered through what is rendered from them.
        bind_address: _,
        data_dir: _,
        tuning: _,
        settings: _,
        talos: _,
        // Only a machine decides these.
        attachment: _,
        render_error: _,
    } = node;
    // A fix to what is rendered leaves the file's meaning as it was.
    let mut rendered = rendered.clone();
    if let Some(former) = rendered.former.take() {
        (rendered.configuration.documents, rendered.files) = (former.documents, former.files);
    }
    let meaning = json!([
        identity,
        host,
        version,
        zone,
        protect,
        skip,
        labels,
        taints,
        rendered,
        machine_spec,
        needs,
        annotations,
        naming,
        addressing
    ]);
    match was {
        Some(was) => json!([meaning, { "was": was }]),
        None => meaning,
    }
}
