//! Every server can read every Secret, at each step of a change of their key.

use std::collections::{BTreeMap, BTreeSet};

use super::facts::{Facts, Findings, Rule};
use crate::plan::{Action, Kind};
use crate::types::keyring::{Keyring, SecretsKey};

pub fn check(facts: &Facts<'_>, found: &mut Findings) {
    let steps =
        facts.select(|operation| matches!(operation.action, Action::ChangeKeys { .. } | Action::RewriteSecrets { .. }));
    let Some(&first) = steps.first() else { return };
    for pair in steps.windows(2) {
        facts.require_order(&pair[..1], &pair[1..], Rule::Encryption, "keys change one step at a time", found);
    }
    let mut refuse = |index, why: &str| found.add(Rule::Encryption, format!("{} {why}", facts.operation(index).id));
    if !facts.select(|operation| operation.kind() == Kind::Snapshot).iter().any(|&at| facts.order.precedes(at, first)) {
        refuse(first, "follows no snapshot");
    }
    if !facts.select(|operation| operation.kind() == Kind::JoinServer).is_empty() {
        refuse(first, "would miss a server that joins");
    }

    let mut keyrings = BTreeMap::new();
    for member in facts.view().into_iter().flat_map(|view| &view.members) {
        let mut servers = facts.observed.installations(&facts.desired.cluster.name).map(|(_, server)| server);
        let server = servers.find(|server| Some(&server.identity.kube_name) == member.node.as_ref());
        let Some((server, keyring)) = server.and_then(|server| Some((server, server.secrets_keys().known()?.clone())))
        else {
            return refuse(first, &format!("would miss {}, whose keys are unknown", member.name()));
        };
        let restarts_before =
            |&at: &usize| facts.operation(at).kind() == Kind::Restart && facts.order.precedes(at, first);
        if !server.encrypts_secrets()
            && !facts.steps.get(&server.identity.name).into_iter().flatten().any(restarts_before)
        {
            refuse(first, &format!("comes before {} runs with encryption", member.name()));
        }
        keyrings.insert(&server.identity.name, keyring);
    }

    // A key that some server has dropped was in no Secret by then.
    let is_shared = |key: &&SecretsKey| keyrings.values().all(|keyring| keyring.reads_with.contains(key));
    let mut stored: BTreeSet<_> =
        keyrings.values().flat_map(|keyring| &keyring.reads_with).filter(is_shared).copied().collect();
    for index in steps {
        let operation = facts.operation(index);
        let own = operation.node.as_ref().and_then(|node| keyrings.get_mut(&node.name));
        match (&operation.action, own) {
            (&Action::ChangeKeys { step, key }, Some(keyring)) => *keyring = keyring.after(step, key),
            (Action::ChangeKeys { .. }, None) => return refuse(index, "is for no server"),
            _ => stored.clear(),
        }
        stored.extend(keyrings.values().map(|keyring| keyring.writes_with));
        if keyrings.values().any(|keyring: &Keyring| !stored.is_subset(&keyring.reads_with)) {
            return refuse(index, "could leave a Secret that some server cannot read");
        }
    }
}
