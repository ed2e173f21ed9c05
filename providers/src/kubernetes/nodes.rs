//! Node objects: their health, labels, taints and cordons.

use std::collections::BTreeMap;

use clusterplan_engine::backend::Step;
use clusterplan_engine::observed::{KubeNode, Outage, Record};
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::names::KubeName;
use clusterplan_engine::types::taint::Taint;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Node, NodeCondition};
use kube::ResourceExt;
use kube::api::{Api, DeleteParams, ListParams, Patch, PatchParams};
use serde_json::{Value, json};

use super::{Kubernetes, failure, has_code, list_all, unless_gone};

/// Set in the same patch as the cordon, so that ours is never mistaken for the user's.
const CORDON_MARK: &str = "clusterplan/cordoned";

pub(super) fn taints(node: &Node) -> impl Iterator<Item = (Value, Option<Taint>)> {
    let written = node.spec.iter().flat_map(|spec| spec.taints.iter().flatten()).map(|taint| json!(taint));
    written.map(|taint| (taint.clone(), serde_json::from_value(taint).ok()))
}

pub(super) fn ready_condition(node: &Node) -> Option<&NodeCondition> {
    node.status.as_ref()?.conditions.as_ref()?.iter().find(|condition| condition.type_ == "Ready")
}

impl Kubernetes {
    fn node_api(&self) -> Api<Node> {
        Api::all(self.client.clone())
    }

    pub(super) async fn node_object(&self, name: &KubeName) -> Result<Option<Node>, Failure> {
        self.node_api().get_opt(name.as_str()).await.map_err(failure("read the Node"))
    }

    pub(super) async fn node_objects(&self) -> Result<Vec<Node>, Failure> {
        list_all(&self.node_api(), ListParams::default()).await.map_err(failure("list the nodes"))
    }

    pub(super) fn summarise(&self, node: &Node) -> KubeNode {
        let (status, condition) = (node.status.as_ref(), ready_condition(node));
        if condition.is_some_and(|condition| condition.status == "True") {
            self.pod_network.note_ready(node);
        }
        let lacks_only_network =
            |message: &String| message.contains("NetworkPluginNotReady") && !self.pod_network.is_required_on(node);
        let ready = condition.is_some_and(|condition| {
            condition.status == "True"
                || (condition.status == "False" && condition.message.as_ref().is_some_and(lacks_only_network))
        });
        let failing = condition.filter(|_| !ready);
        let seconds =
            |from: jiff::Timestamp, to: jiff::Timestamp| to.duration_since(from).as_secs().try_into().unwrap_or(0);
        let times = failing
            .and_then(|condition| Some((node.creation_timestamp()?.0, condition.last_transition_time.as_ref()?.0)));
        KubeNode {
            ready,
            trouble: failing.and_then(|condition| condition.message.clone()),
            outage: times.map(|(made, failed)| Outage {
                seconds: seconds(failed, jiff::Timestamp::now()),
                after_seconds: seconds(made, failed),
            }),
            version: status.and_then(|status| status.node_info.as_ref()?.kubelet_version.parse().ok()),
            cordoned_by_us: node.annotations().contains_key(CORDON_MARK),
            annotations: self
                .annotations
                .iter()
                .filter_map(|key| Some((key.clone(), node.annotations().get(key)?.clone())))
                .collect(),
            labels: node.labels().clone(),
            taints: taints(node).filter_map(|(_, taint)| taint).collect(),
        }
    }

    pub async fn nodes(&self) -> Result<BTreeMap<KubeName, KubeNode>, Failure> {
        let nodes = self.node_objects().await?;
        Ok(nodes.iter().filter_map(|node| Some((node.name_any().parse().ok()?, self.summarise(node)))).collect())
    }

    pub async fn node(&self, name: &KubeName) -> Result<Option<KubeNode>, Failure> {
        let node = self.node_object(name).await?;
        Ok(node.map(|node| self.summarise(&node)))
    }

    /// Each node's addresses, the external ones first.
    pub async fn addresses(&self) -> Result<BTreeMap<KubeName, Vec<std::net::IpAddr>>, Failure> {
        let nodes = self.node_objects().await?;
        let of = |node: Node| {
            let name = node.name_any().parse().ok()?;
            let mut addresses = node.status?.addresses?;
            addresses.sort_by_key(|address| address.type_ != "ExternalIP");
            Some((name, addresses.iter().filter_map(|address| address.address.parse().ok()).collect()))
        };
        Ok(nodes.into_iter().filter_map(of).collect())
    }

    /// Leaves every cordon in place, as if the user had set it.
    pub async fn disown_cordons(&self) -> Result<(), Failure> {
        for (name, _) in self.nodes().await?.into_iter().filter(|(_, node)| node.cordoned_by_us) {
            self.amend(&name, "release the Node", |_| {
                Some(json!({ "metadata": { "annotations": { CORDON_MARK: null } } }))
            })
            .await?;
        }
        Ok(())
    }

    /// Joined by commas. Absent until the node has been given any.
    pub async fn pod_networks(&self, name: &KubeName) -> Result<Option<String>, Failure> {
        let node = self.node_object(name).await?;
        Ok(node.and_then(|node| Some(node.spec?.pod_cidrs?.join(","))))
    }

    /// The boot from which the Node last reported.
    pub async fn boot_id(&self, name: &KubeName) -> Result<Option<String>, Failure> {
        let node = self.node_object(name).await?;
        Ok(node.and_then(|node| Some(node.status?.node_info?.boot_id)))
    }

    /// If the Node is Ready, when its kubelet last said so.
    pub(super) async fn reported_ready_at(&self, name: &KubeName) -> Result<Option<jiff::Timestamp>, Failure> {
        let node = self.node_object(name).await?;
        let ready = node.filter(|node| self.summarise(node).ready);
        Ok(ready.and_then(|node| Some(ready_condition(&node)?.last_heartbeat_time.as_ref()?.0)))
    }

    /// When the kubelet last renewed its lease.
    pub async fn last_heartbeat(&self, name: &KubeName) -> Result<Option<jiff::Timestamp>, Failure> {
        let leases: Api<Lease> = Api::namespaced(self.client.clone(), "kube-node-lease");
        let lease = leases.get_opt(name.as_str()).await.map_err(failure("read the node's heartbeat"))?;
        Ok(lease.and_then(|lease| Some(lease.spec?.renew_time?.0)))
    }

    /// Applies the merge patch that `change` makes, to the very version of the Node that it saw.
    async fn amend(
        &self,
        name: &KubeName,
        doing: &str,
        change: impl Fn(&Node) -> Option<Value>,
    ) -> Result<(), Failure> {
        let mut conflicts = 0;
        loop {
            let Some(node) = self.node_api().get_opt(name.as_str()).await.map_err(failure(doing))? else {
                return Ok(());
            };
            let Some(mut patch) = change(&node) else { return Ok(()) };
            patch["metadata"]["resourceVersion"] = json!(node.resource_version());
            match self.node_api().patch(name.as_str(), &PatchParams::default(), &Patch::Merge(patch)).await {
                Err(error) if has_code(&error, 409) && conflicts < 20 => conflicts += 1,
                result => return unless_gone(result).map_err(failure(doing)),
            }
        }
    }

    /// Sets the record's labels, annotations and taints, and takes off only those that `former` lists.
    pub async fn set_metadata(&self, record: &Record, former: Option<&Record>) -> Result<(), Failure> {
        self.amend(&record.identity.kube_name, "label the Node", |node| {
            let patch = |field: fn(&Record) -> &BTreeMap<String, String>| {
                let dropped = former.into_iter().flat_map(|record| field(record).keys()).map(|key| (key, None));
                dropped.chain(field(record).iter().map(|(key, value)| (key, Some(value)))).collect::<BTreeMap<_, _>>()
            };
            let (labels, annotations) = (patch(|record| &record.labels), patch(|record| &record.annotations));
            let is_ours = |taint: &Taint| {
                let mut ours = record.taints.iter().chain(former.iter().flat_map(|record| &record.taints));
                ours.any(|own| own.key == taint.key && own.effect == taint.effect)
            };
            let others =
                taints(node).filter(|(_, taint)| !taint.as_ref().is_some_and(is_ours)).map(|(written, _)| written);
            let taints: Vec<Value> = others.chain(record.taints.iter().map(|taint| json!(taint))).collect();
            Some(json!({ "metadata": { "labels": labels, "annotations": annotations }, "spec": { "taints": taints } }))
        })
        .await
    }

    /// A node that the user has cordoned is not marked, and so stays cordoned afterwards.
    pub async fn cordon(&self, name: &KubeName) -> Result<(), Failure> {
        self.amend(name, "cordon the Node", |node| {
            let is_cordoned = node.spec.as_ref().and_then(|spec| spec.unschedulable) == Some(true);
            (!is_cordoned).then(
                || json!({ "metadata": { "annotations": { CORDON_MARK: "true" } }, "spec": { "unschedulable": true } }),
            )
        })
        .await
    }

    pub async fn uncordon(&self, name: &KubeName) -> Result<(), Failure> {
        self.amend(name, "uncordon the Node", |node| {
            let is_ours = node.annotations().contains_key(CORDON_MARK);
            is_ours.then(
                || json!({ "metadata": { "annotations": { CORDON_MARK: null } }, "spec": { "unschedulable": null } }),
            )
        })
        .await
    }

    /// For a Node whose kubelet has stopped, which Kubernetes would notice only a minute later.
    pub async fn mark_not_ready(&self, name: &KubeName) -> Result<(), Failure> {
        let condition = json!({ "type": "Ready", "status": "Unknown", "reason": "Rejoining", "message": "The node is joining again." });
        let patch = Patch::Strategic(json!({ "status": { "conditions": [condition] } }));
        unless_gone(self.node_api().patch_status(name.as_str(), &PatchParams::default(), &patch).await)
            .map_err(failure("update the Node's status"))
    }

    /// The record is written last, so that it lists a label for as long as the Node may have it.
    pub async fn update_node(&self, record: &Record) -> Result<(), Failure> {
        let former = self.record(&record.identity.name).await?;
        self.set_metadata(record, former.as_ref()).await?;
        self.write_record(record).await
    }

    /// Records only what the Node has. What the file adds to it is for the next plan to show.
    pub async fn adopt_node(&self, record: &Record) -> Result<(), Failure> {
        let node = self.node(&record.identity.kube_name).await?.unwrap_or_default();
        let mut record = record.clone();
        record.labels.retain(|key, value| node.labels.get(key) == Some(value));
        record.annotations.retain(|key, value| node.annotations.get(key) == Some(value));
        record.taints.retain(|taint| node.taints.contains(taint));
        self.write_record(&record).await
    }

    pub async fn delete_node(&self, name: &KubeName, step: &Step<'_>) -> Result<(), Failure> {
        unless_gone(self.node_api().delete(name.as_str(), &DeleteParams::default()).await)
            .map_err(failure("delete the Node"))?;
        crate::util::wait::until(step, "the Node's finalizers", || async {
            Ok(self.node(name).await?.is_none().then_some(()))
        })
        .await
    }
}
