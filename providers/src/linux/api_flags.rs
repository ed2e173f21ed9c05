//! Flags that K3s's and kubeadm's API servers get alike.

use std::collections::BTreeMap;

/// They apply where the file sets no other value.
pub fn audit_log_defaults(path: &str) -> [(&'static str, &str); 4] {
    [("audit-log-path", path), ("audit-log-maxage", "30"), ("audit-log-maxbackup", "10"), ("audit-log-maxsize", "100")]
}

/// A list of plugins replaces the distribution's own, which keeps each kubelet to its own node.
pub fn keep_node_restriction(flags: &mut BTreeMap<String, String>) {
    if let Some(plugins) =
        flags.get_mut("enable-admission-plugins").filter(|plugins| !plugins.contains("NodeRestriction"))
    {
        plugins.insert_str(0, "NodeRestriction,");
    }
}
