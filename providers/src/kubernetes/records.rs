//! The cluster's record: a ConfigMap in `kube-system` for each node and each stack, one for the last commit, and
//! one while reboots or new certificates are unfinished.

use std::collections::BTreeMap;

use clusterplan_engine::observed::{ClusterView, Inventory, KubeNode, Member, Progress, Record, Revision};
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::names::{ClusterId, KubeName, NodeName, StackName};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{Api, DeleteParams, ListParams, Patch, PatchParams};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::objects::MANAGER;
use super::{Kubernetes, failure, list_all, unless_gone};

const FORMAT: &str = "1";
/// After this, a run starts afresh: a daily job must not take up that of the day before.
const PROGRESS_LIFETIME: jiff::SignedDuration = jiff::SignedDuration::from_hours(12);
const LABEL: &str = "clusterplan/record";

#[derive(Debug, Default)]
pub struct Records {
    pub nodes: BTreeMap<NodeName, Record>,
    pub stacks: BTreeMap<StackName, Inventory>,
    pub revision: Option<Revision>,
    progress: Option<ProgressRecord>,
}

#[derive(Debug, Serialize, Deserialize)]
struct ProgressRecord {
    written_at: jiff::Timestamp,
    #[serde(flatten)]
    progress: Progress,
}

#[derive(Serialize, Deserialize)]
struct StackRecord {
    name: StackName,
    #[serde(flatten)]
    inventory: Inventory,
}

fn name_of_node(node: &NodeName) -> String {
    format!("clusterplan-node-{node}")
}

fn name_of_stack(stack: &StackName) -> String {
    format!("clusterplan-stack-{stack}")
}

impl Records {
    pub fn into_view(
        self,
        id: ClusterId,
        nodes: BTreeMap<KubeName, KubeNode>,
        members: Vec<Member>,
        components: BTreeMap<String, bool>,
    ) -> ClusterView {
        ClusterView {
            id,
            nodes,
            members,
            records: self.nodes,
            revision: self.revision,
            stacks: self.stacks,
            components,
            progress: self
                .progress
                .filter(|record| jiff::Timestamp::now().duration_since(record.written_at) < PROGRESS_LIFETIME)
                .map(|record| record.progress),
        }
    }

    /// One record that cannot be read fails them all, or its node would look absent.
    fn read(maps: Vec<ConfigMap>) -> Result<Self, Failure> {
        let mut records = Records::default();
        for map in maps {
            let (name, data) = (map.metadata.name.unwrap_or_default(), map.data.unwrap_or_default());
            if data.get("format").is_none_or(|format| format != FORMAT) {
                return Err(Failure::new(format!(
                    "a newer clusterplan wrote the ConfigMap kube-system/{name}; upgrade this one"
                )));
            }
            let damaged = |_| {
                Failure::new(format!(
                    "the ConfigMap kube-system/{name} is damaged; delete it, and apply to write it again"
                ))
            };
            if let Some(text) = data.get("node") {
                let record: Record = serde_json::from_str(text).map_err(damaged)?;
                records.nodes.insert(record.identity.name.clone(), record);
            }
            if let Some(text) = data.get("stack") {
                let StackRecord { name, inventory } = serde_json::from_str(text).map_err(damaged)?;
                records.stacks.insert(name, inventory);
            }
            if let Some(text) = data.get("revision") {
                records.revision = Some(serde_json::from_str(text).map_err(damaged)?);
            }
            if let Some(text) = data.get("progress") {
                records.progress = Some(serde_json::from_str(text).map_err(damaged)?);
            }
        }
        Ok(records)
    }
}

impl Kubernetes {
    fn config_maps(&self) -> Api<ConfigMap> {
        Api::namespaced(self.client.clone(), "kube-system")
    }

    pub async fn records(&self) -> Result<Records, Failure> {
        let maps = list_all(&self.config_maps(), ListParams::default().labels(LABEL)).await;
        Records::read(maps.map_err(failure("read the cluster's record"))?)
    }

    pub async fn record(&self, node: &NodeName) -> Result<Option<Record>, Failure> {
        let map = self.config_maps().get_opt(&name_of_node(node)).await.map_err(failure("read the node's record"))?;
        Ok(Records::read(map.into_iter().collect())?.nodes.remove(node))
    }

    async fn write_config_map(&self, name: &str, kind: &str, content: &impl Serialize) -> Result<(), Failure> {
        let map = json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": { "name": name, "labels": { LABEL: kind } },
            "data": { "format": FORMAT, kind: json!(content).to_string() },
        });
        let written = self.config_maps().patch(name, &PatchParams::apply(MANAGER).force(), &Patch::Apply(map)).await;
        written.map(drop).map_err(failure("write the cluster's record"))
    }

    async fn delete_config_map(&self, name: &str, doing: &str) -> Result<(), Failure> {
        unless_gone(self.config_maps().delete(name, &DeleteParams::default()).await).map_err(failure(doing))
    }

    pub async fn write_record(&self, record: &Record) -> Result<(), Failure> {
        self.write_config_map(&name_of_node(&record.identity.name), "node", record).await
    }

    /// The new record is written before a former one goes, so the node always has one.
    pub async fn rename_record(&self, former: &[NodeName], name: &NodeName) -> Result<(), Failure> {
        for former in former {
            if let (Some(mut record), None) = (self.record(former).await?, self.record(name).await?) {
                record.identity.name = name.clone();
                self.write_record(&record).await?;
            }
            self.delete_record(former).await?;
        }
        Ok(())
    }

    pub async fn inventory(&self, stack: &StackName) -> Result<Option<Inventory>, Failure> {
        let map =
            self.config_maps().get_opt(&name_of_stack(stack)).await.map_err(failure("read the stack's record"))?;
        Ok(Records::read(map.into_iter().collect())?.stacks.remove(stack))
    }

    pub async fn write_inventory(&self, stack: &StackName, inventory: &Inventory) -> Result<(), Failure> {
        let record = StackRecord { name: stack.clone(), inventory: inventory.clone() };
        self.write_config_map(&name_of_stack(stack), "stack", &record).await
    }

    pub async fn delete_inventory(&self, stack: &StackName) -> Result<(), Failure> {
        self.delete_config_map(&name_of_stack(stack), "delete the stack's record").await
    }

    pub async fn write_revision(&self, revision: &Revision) -> Result<(), Failure> {
        self.write_config_map("clusterplan-revision", "revision", revision).await
    }

    /// `None` deletes it.
    pub async fn write_progress(&self, progress: Option<&Progress>) -> Result<(), Failure> {
        const NAME: &str = "clusterplan-progress";
        match progress.cloned() {
            Some(progress) => {
                let record = ProgressRecord { written_at: jiff::Timestamp::now(), progress };
                self.write_config_map(NAME, "progress", &record).await
            }
            None => self.delete_config_map(NAME, "delete the record of progress").await,
        }
    }

    pub async fn delete_records(&self) -> Result<(), Failure> {
        let deleted =
            self.config_maps().delete_collection(&DeleteParams::default(), &ListParams::default().labels(LABEL)).await;
        deleted.map(drop).map_err(failure("delete the cluster's record"))
    }

    pub async fn delete_record(&self, node: &NodeName) -> Result<(), Failure> {
        self.delete_config_map(&name_of_node(node), "delete the node's record").await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_a_revision_with_its_inputs_and_progress_until_it_expires() {
        let sample = std::fs::read_to_string("../fixtures/formats/3/records.json").unwrap();
        let view_at = |time: jiff::Timestamp| {
            let maps = serde_json::from_str(&sample.replace("2026-01-01T00:00:00Z", &time.to_string())).unwrap();
            Records::read(maps).unwrap().into_view(ClusterId::new("c"), BTreeMap::new(), Vec::new(), BTreeMap::new())
        };
        let view = view_at(jiff::Timestamp::now());
        assert!(view.revision.is_some_and(|revision| revision.inputs.is_some() && revision.serial == Some(7)));
        assert_eq!(view.progress.unwrap().done.len(), 2);
        assert_eq!(view_at(jiff::Timestamp::now() - jiff::SignedDuration::from_hours(25)).progress, None);
    }

    #[test]
    fn reads_the_record_of_a_split_server() {
        let sample = std::fs::read_to_string("../fixtures/formats/6/records.json").unwrap();
        let record = Records::read(serde_json::from_str(&sample).unwrap()).unwrap().nodes.pop_first().unwrap().1;
        assert!(record.identity.serves_api() && !record.identity.runs_etcd());
    }

    #[test]
    fn reads_each_format_and_refuses_a_newer_one() {
        let sample = std::fs::read_to_string("../fixtures/formats/1/records.json").unwrap();
        let read = |text: &str| Records::read(serde_json::from_str(text).unwrap());
        let Records { nodes, stacks, revision, .. } = read(&sample).unwrap();
        let stack = &stacks[&"web".parse::<StackName>().unwrap()];
        let objects: Vec<_> =
            stack.objects.iter().map(|object| (&*object.group, object.namespace.as_deref(), &*object.name)).collect();
        assert_eq!(objects, [("", None, "shop"), ("apps", Some("shop"), "web")]);
        assert!(stack.is_settled && stack.depends_on.len() == 1 && stack.fleeting.len() == 1 && revision.is_some());
        assert!(read(&sample.replace("is_settled", "is_")).unwrap_err().cause.contains("stack-web is damaged"));
        let records: Vec<Record> = nodes.into_values().collect();
        assert_eq!(
            records.iter().map(|record| record.place.key().to_string()).collect::<Vec<_>>(),
            ["10.77.0.11", "lima:sample-vm-1"]
        );
        assert!(records[0].protect && records[0].taints.len() == 1 && records[1].instance_id.is_some());
        assert!(read(&sample.replace(r#""format": "1""#, r#""format": "2""#)).unwrap_err().cause.contains("newer"));
    }
}
