//! Fills in the names and addresses that the file leaves to the machines.

use std::sync::Arc;

use crate::config::{Config, Naming, Node, Nodes};
use crate::observed::Observed;
use crate::types::names::KubeName;

impl Config {
    pub(super) fn with_identities(&self, mut nodes: Nodes, observed: &Observed) -> Nodes {
        let open = nodes.values().filter(|node| node.naming != Naming::AsWritten || node.addressing.is_some());
        for node in open.map(|node| self.identify(node.clone(), observed)).collect::<Vec<_>>() {
            Arc::make_mut(&mut nodes).insert(node.identity.name.clone(), node);
        }
        nodes
    }

    fn identify(&self, mut node: Node, observed: &Observed) -> Node {
        let machine = observed.machine(&node.host).ok();
        if node.naming != Naming::AsWritten {
            // A node keeps its name, whatever its host is called later.
            let installed = machine
                .and_then(|machine| machine.installation_of(&self.cluster.name))
                .map(|installation| &installation.identity);
            let recorded = observed.cluster.known().and_then(|view| view.records.get(&node.identity.name));
            let known =
                installed.or(recorded.map(|record| &record.identity)).map(|identity| identity.kube_name.clone());
            let hostname = machine.and_then(|machine| machine.hostname.as_deref());
            let hostname = hostname
                .and_then(|full| if node.naming == Naming::Hostname { full.split('.').next() } else { Some(full) });
            node.identity.kube_name =
                known.or_else(|| KubeName::normalised(hostname?).ok()).unwrap_or(node.identity.kube_name);
        }
        let chosen =
            machine.and_then(|machine| machine.attachment.as_ref()?.known()).filter(|_| node.addressing.is_some());
        node.attachment = chosen.cloned().or(node.attachment);
        self.render(node)
    }

    pub(crate) fn render(&self, mut node: Node) -> Node {
        match self.distribution.render(&self.cluster, &node, &self.server_settings) {
            Ok(rendered) => node.rendered = rendered,
            Err(error) => node.render_error = Some(format!("{}; {}", error.message, error.hint)),
        }
        node
    }
}
