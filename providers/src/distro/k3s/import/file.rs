//! The cluster file for what was found.

use std::collections::BTreeMap;

use clusterplan_engine::config::Setting;
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::names::{Role, ServerPart};
use serde_json::{Map, Value, json};

use super::found::{Found, shared};
use crate::distro::k3s::mask;
use crate::distro::k3s::probe::Details;
use crate::live::Import;
use crate::live::linux::import::Discovered;

type Member = Discovered<Details>;

/// K3s gives a server a label for each half that it runs. One on SQLite lacks etcd's too, but is alone, and so was reached.
fn labelled_part(labels: &BTreeMap<String, String>) -> Option<ServerPart> {
    match ["etcd", "control-plane"].map(|role| labels.contains_key(&format!("node-role.kubernetes.io/{role}"))) {
        [true, false] => Some(ServerPart::Etcd),
        [false, true] => Some(ServerPart::ControlPlane),
        [true, true] | [false, false] => None,
    }
}

fn found_on(member: &Member) -> Option<&Found> {
    member.findings.as_ref().ok()?.details.found.as_ref()
}

impl Import {
    /// The first of the `members` is a server that was found.
    pub(crate) fn of_k3s(members: &[Member]) -> Result<Self, Failure> {
        let all = || members.iter().filter_map(found_on);
        let first = all().next().ok_or_else(|| Failure::new("no node was found"))?;
        let version_of = |member: &Member| found_on(member).and_then(|found| found.version).or(member.node.version);
        let newest =
            members.iter().filter_map(version_of).max().ok_or_else(|| Failure::new("K3s does not tell its version"))?;
        let mut import = Import::default();

        let mut nodes = Map::new();
        for member in members {
            let mut node = import.node(member);
            if let Some(version) = version_of(member).filter(|version| *version < newest) {
                node["version"] = json!(version);
            }
            nodes.insert(member.name.to_string(), node);
        }
        let defaults: Map<String, Value> = [Role::Server, Role::Agent]
            .into_iter()
            .map(|role| (role.to_string(), json!({ "k3s": hoist(&mut nodes, role) })))
            .collect();
        import.tables = json!({
            "cluster": {
                "version": newest,
                "imported": first.foreign.cluster_id,
                "api_port": first.api_port,
                "tls_sans": shared(all(), |found| &found.tls_sans),
                "disable": shared(all(), |found| &found.disable),
            },
            "network": {
                "pod_cidr": first.pod_cidrs,
                "service_cidr": first.service_cidrs,
                "cni": if first.has_flannel { "flannel" } else { "none" },
            },
            "defaults": defaults,
            "nodes": nodes,
        });
        Ok(import)
    }

    fn node(&mut self, member: &Member) -> Value {
        let mut node = member.table(&mut self.notes);
        node["only"] = json!(member.foreign().map_or(labelled_part(&member.node.labels), |foreign| foreign.only));
        let Some(found) = found_on(member) else { return node };
        (node["data_dir"], node["bind_address"]) = (json!(found.data_dir), json!(found.bind_address));
        node["runtime"] = json!(found.uses_docker.then_some("docker"));
        // They apply only at registration, so those that were taken off since stay off.
        let labels = found.labels.iter().filter_map(|label| member.node.labels.get_key_value(label.split('=').next()?));
        node["labels"] = json!(labels.collect::<BTreeMap<_, _>>());
        let is_given = |key: &str| found.taints.iter().any(|taint| taint.split(['=', ':']).next() == Some(key));
        node["taints"] =
            member.node.taints.iter().filter(|taint| is_given(&taint.key)).map(ToString::to_string).collect();
        node["k3s"] = found.settings.iter().map(|(key, setting)| (key.clone(), self.value(key, setting))).collect();
        node
    }

    fn value(&mut self, key: &str, setting: &Setting) -> Value {
        match setting {
            Setting::Text(text) if mask::is_shown(key, text) => json!(text),
            Setting::Text(secret) => {
                let mut paths = (1..).map(|number| format!("secrets/{key}-{number}"));
                let path =
                    paths.find(|path| self.secrets.get(path).is_none_or(|stored| stored == secret)).unwrap_or_default();
                self.secrets.insert(path.clone(), secret.clone());
                json!({ "file": path })
            }
            Setting::Integer(number) => json!(number),
            Setting::Boolean(flag) => json!(flag),
            Setting::List(entries) => entries.iter().map(|entry| self.value(key, entry)).collect(),
            Setting::Secret(_) => Value::Null,
        }
    }
}

/// Takes out the settings that all nodes of a role share, so that a node that is added gets them too.
fn hoist(nodes: &mut Map<String, Value>, role: Role) -> Map<String, Value> {
    let of_role = nodes.values_mut().filter(|node| node["role"] == role.as_str());
    let mut tables: Vec<_> = of_role.filter_map(|node| node.get_mut("k3s")?.as_object_mut()).collect();
    let mut common = tables.first().map(|first| (**first).clone()).unwrap_or_default();
    common.retain(|key, value| {
        !key.starts_with("node-")
            && key != "advertise-address"
            && tables.iter().all(|table| table.get(key) == Some(value))
    });
    tables.iter_mut().for_each(|table| table.retain(|key, _| !common.contains_key(key)));
    common
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_tell_which_half_an_unreachable_server_runs() {
        let part = |roles: &[&str]| {
            labelled_part(
                &roles.iter().map(|role| (format!("node-role.kubernetes.io/{role}"), "true".into())).collect(),
            )
        };
        assert_eq!(part(&["control-plane", "master"]), Some(ServerPart::ControlPlane));
        assert_eq!(part(&["etcd"]), Some(ServerPart::Etcd));
        assert_eq!([part(&["control-plane", "etcd"]), part(&[])], [None; 2]);
    }
}
