//! Warns of the nodes' certificates.

use super::builder::Builder;
use super::groups::NodeGroups;
use crate::types::words;

/// K3s renews a certificate at any start within 120 days of its end, so a restart is always a cure.
const WARNING_DAYS: i64 = 90;

pub fn warn(groups: &NodeGroups<'_>, builder: &mut Builder) {
    if groups.desired.options.rotate_certs {
        builder.warn(
            "new certificates revoke nothing: the old ones, and kubeconfigs made from them, work until they expire",
        );
    }
    let staying = groups.current_nodes.iter().filter(|current| !current.must_restart());
    let mut ending: Vec<_> = staying
        .filter_map(|current| Some((current.installation.certificates?, &current.node.identity.name)))
        .filter(|(expiry, _)| expiry.days_left < WARNING_DAYS)
        .collect();
    ending.sort_by_key(|(expiry, _)| expiry.at);
    if let Some((first, _)) = ending.first() {
        builder.warn(format!(
            "certificates on {} {} from {}; renew them with `apply --rotate-certs`",
            words::list(ending.iter().map(|(_, name)| name), 5),
            if first.days_left < 0 { "have expired" } else { "expire" },
            first.at.strftime("%F"),
        ));
    }
}
