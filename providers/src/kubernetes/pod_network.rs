//! Whether a Node must have its pod network to count as Ready.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use clusterplan_engine::config::Cni;
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;

/// A Node's uid and its machine's id. A node that is made anew differs in one, and starts without a network again.
type NodeInstance = (Option<String>, Option<String>);

#[derive(Clone)]
pub enum PodNetwork {
    /// It comes up with the node.
    BuiltIn,
    /// It comes after the nodes, so it is awaited only on those that this run has seen with it.
    AddOn { seen_ready: Arc<Mutex<BTreeSet<NodeInstance>>> },
}

fn instance(node: &Node) -> NodeInstance {
    (node.uid(), node.status.as_ref().and_then(|status| Some(status.node_info.as_ref()?.machine_id.clone())))
}

impl PodNetwork {
    pub fn of(cni: &Cni) -> Self {
        match cni {
            Cni::Flannel => PodNetwork::BuiltIn,
            Cni::Cilium { .. } | Cni::None => PodNetwork::AddOn { seen_ready: Arc::default() },
        }
    }

    pub fn note_ready(&self, node: &Node) {
        if let PodNetwork::AddOn { seen_ready } = self {
            crate::util::lock(seen_ready).insert(instance(node));
        }
    }

    pub fn is_required_on(&self, node: &Node) -> bool {
        match self {
            PodNetwork::BuiltIn => true,
            PodNetwork::AddOn { seen_ready } => crate::util::lock(seen_ready).contains(&instance(node)),
        }
    }
}
