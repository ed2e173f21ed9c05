//! The flags of Kubernetes's components, as K3s's `*-arg` lists.

use std::collections::BTreeMap;

use clusterplan_engine::config::tuning::Component;
use clusterplan_engine::config::{Cluster, Node, Setting, SettingError, Settings};
use clusterplan_engine::types::names::Role;

use super::settings::entries_of;
use super::{files, layout};
use crate::linux::api_flags;

pub fn list_of(component: Component) -> &'static str {
    match component {
        Component::Apiserver => "kube-apiserver-arg",
        Component::ControllerManager => "kube-controller-manager-arg",
        Component::Scheduler => "kube-scheduler-arg",
        Component::Etcd => "etcd-arg",
        Component::KubeProxy => "kube-proxy-arg",
        Component::Kubelet => "kubelet-arg",
    }
}

pub fn flag_in(entry: &Setting) -> Option<&str> {
    let Setting::Text(text) = entry else { return None };
    Some(text.trim_start_matches('-').split('=').next()?.trim_end_matches(['+', '-']))
}

/// The node's `k3s` table, with its `args` and what `[api]` implies.
pub fn settings_with_arguments(cluster: &Cluster, node: &Node) -> Result<Settings, SettingError> {
    let mut settings = node.settings.clone();
    for component in Component::ALL {
        let key = list_of(component);
        let mut entries = settings.get(key).map(|setting| entries_of(setting).to_vec()).unwrap_or_default();
        let mut flags = node.tuning.args.get(&component).cloned().unwrap_or_default();
        let is_passed = |flag: &str| entries.iter().any(|entry| flag_in(entry) == Some(flag));
        if component == Component::Apiserver && node.identity.role == Role::Server {
            add_api_flags(cluster, node, &mut flags, is_passed);
        }
        if let Some(flag) = flags.keys().find(|flag| is_passed(flag)) {
            let message = format!("`k3s.{key}` sets `{flag}`, which `args` or [api] sets too");
            return Err(SettingError { key: key.into(), message, hint: "keep one of them".into() });
        }
        if !flags.is_empty() {
            entries.extend(flags.iter().map(|(flag, value)| Setting::Text(format!("{flag}={value}"))));
            settings.insert(key.into(), Setting::List(entries));
        }
    }
    Ok(settings)
}

fn add_api_flags(
    cluster: &Cluster,
    node: &Node,
    flags: &mut BTreeMap<String, String>,
    is_passed: impl Fn(&str) -> bool,
) {
    if cluster.api.audit_policy.is_some() {
        flags.insert("audit-policy-file".into(), files::AUDIT_POLICY.into());
        let log = format!("{}/server/logs/audit.log", layout::data(node));
        for (flag, default) in api_flags::audit_log_defaults(&log).into_iter().filter(|(flag, _)| !is_passed(flag)) {
            flags.entry(flag.into()).or_insert(default.into());
        }
    }
    if !cluster.api.admission_plugins.is_empty() {
        flags.insert("admission-control-config-file".into(), files::ADMISSION.into());
    }
    api_flags::keep_node_restriction(flags);
}
